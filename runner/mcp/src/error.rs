use picket_image::ZoneUnavailable;
use picket_models::login::FlowError;
use picket_trust::keyring::KeyringError;
use picket_trust::network::NetworkError;
use picket_trust::value::ValueError;
use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::auth::AuthError;

#[derive(Debug, thiserror::Error)]
pub enum McpError {
    #[error("there is no MCP server {0}. See `pi mcp list`")]
    Unknown(String),
    #[error("it is disabled")]
    Disabled,
    #[error("it wants a sign-in. Run on the host: pi mcp login {0}")]
    NeedsLogin(String),
    #[error("it has no sign-in: only an HTTP server with no `auth` and no Authorization header does")]
    NoLogin,
    #[error(
        "`cimd` needs a document of your own in `oauth.clientMetadataUrl`. The one on pi.dev names Pi, and Picket does \
         not pose as another product"
    )]
    NoDocument,
    #[error("its authorization server takes no client ID metadata documents. Set `oauth.clientRegistration` to auto")]
    DocumentNotTaken,
    #[error("its `{key}` cannot be used: {cause}")]
    Value { key: String, cause: Box<McpError> },
    /// A value of the host's that this server may not have, and why.
    #[error("{0}")]
    Withheld(String),
    #[error("it did not answer within {0} seconds")]
    Slow(u64),
    #[error("its program ended with {code}{}", if *code == 127 { ": the sandbox has no such program" } else { "" })]
    Exited { code: i32 },
    #[error("it answered with HTTP status {0}")]
    Status(http::StatusCode),
    #[error("it sent more than {0} MiB in one message")]
    TooLarge(usize),
    #[error("it asks for input, which Picket does not give")]
    WantsInput,
    #[error("aborted")]
    Aborted,
    #[error("it broke the protocol: {0}")]
    Json(#[from] serde_json::Error),
    #[error("a header's name or value is not valid")]
    Header(#[from] http::Error),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Flow(#[from] FlowError),
    #[error(transparent)]
    Handshake(#[from] Box<ClientInitializeError>),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Keyring(#[from] KeyringError),
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Service(#[from] Box<ServiceError>),
    #[error(transparent)]
    Unavailable(#[from] ZoneUnavailable),
    #[error(transparent)]
    Unresolved(#[from] ValueError),
    #[error(transparent)]
    Url(#[from] url::ParseError),
}

impl From<ServiceError> for McpError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Timeout { timeout } => Self::Slow(timeout.as_secs()),
            error => Self::Service(error.into()),
        }
    }
}
