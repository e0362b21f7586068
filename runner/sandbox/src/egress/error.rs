//! Why a connection or a request went nowhere.

use std::io;

use hyper::StatusCode;
use picket_policy::{Endpoint, Invalid};
use picket_trust::approval::Denial;
use picket_trust::audit::AuditError;
use picket_trust::network::NetworkError;

use super::secrets::SecretError;

#[derive(Debug, thiserror::Error)]
pub(super) enum EgressError {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("The proxy cannot use this request: {0}.")]
    BadTarget(#[from] Invalid),
    #[error("This is Picket's proxy. It takes CONNECT, or a request with a whole http:// or https:// URL.")]
    NotForProxy,
    #[error("Policy allows {endpoint}, but the host cannot reach it: {cause}.")]
    Unreachable { endpoint: Endpoint, cause: io::Error },
    #[error(
        "The host's TLS connection to {endpoint} failed: {cause}. For a private CA, set NODE_EXTRA_CA_CERTS on the host."
    )]
    ServerTls { endpoint: Endpoint, cause: io::Error },
    #[error(
        "A program broke off TLS with Picket, which intercepts {endpoint} for a secret or a rule: {cause}. It must \
         trust the certificates in $SSL_CERT_FILE, and speak HTTP."
    )]
    ClientTls { endpoint: Endpoint, cause: io::Error },
    #[error("The request to {endpoint} failed: {cause}.")]
    Http { endpoint: Endpoint, cause: hyper::Error },
    #[error("Picket cannot make a certificate: {0}.")]
    Certificate(#[from] rcgen::Error),
    #[error("Picket cannot set up TLS: {0}.")]
    TlsSetup(#[from] rustls::Error),
}

impl EgressError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Denied(_) | Self::Audit(_) | Self::Secret(_) => StatusCode::FORBIDDEN,
            Self::BadTarget(_) | Self::NotForProxy => StatusCode::BAD_REQUEST,
            _ => StatusCode::BAD_GATEWAY,
        }
    }
}

impl From<EgressError> for NetworkError {
    fn from(error: EgressError) -> Self {
        if error.status().is_client_error() {
            Self::Denied(error.to_string())
        } else {
            Self::Unreachable(error.to_string())
        }
    }
}
