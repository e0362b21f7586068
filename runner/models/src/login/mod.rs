//! Account logins, made on the host: OAuth's browser flow with PKCE, its device flow, and OpenRouter's own.
//!
//! Picket has no client id and borrows none. A flow runs where the provider lets any client in, or with the id that the
//! user or the team gives in `models.json`.

mod browser;
mod tokens;

use async_trait::async_trait;
use futures::future::BoxFuture;
use oauth2::basic::BasicClient;
use oauth2::{
    AsyncHttpClient, AuthUrl, ClientId, CsrfToken, DeviceAuthorizationUrl, ErrorResponse, PkceCodeChallenge,
    RedirectUrl, RequestTokenError, Scope, StandardDeviceAuthorizationResponse, TokenUrl,
};
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::transport::is_loopback;
use crate::{Direct, Failure};
pub use browser::Callback;
pub use tokens::Tokens;

#[derive(Debug, thiserror::Error)]
pub enum FlowError {
    #[error("its `login` in models.json needs `clientId`, `tokenUrl`, and `authorizationUrl` or `deviceUrl`")]
    Incomplete,
    #[error("an address in its `login` is not https. Correct it in models.json")]
    Insecure,
    #[error("the browser's answer cannot be received: {0}")]
    Listen(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Network(#[from] Failure),
    #[error("it was given up")]
    Abandoned,
}

/// The user's side of a login.
#[async_trait]
pub trait LoginUi: Send + Sync {
    /// Shows an address to open, a code to enter, or progress.
    fn tell(&self, text: String);

    /// One of `choices`, or free text when there are none. `None` when the user gives up. Dropping the future
    /// withdraws the question.
    async fn ask(&self, text: String, choices: Vec<String>) -> Option<String>;
}

/// A provider's `login`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a login's settings")]
pub struct LoginConfig {
    client_id: Option<String>,
    authorization_url: Option<Url>,
    device_url: Option<Url>,
    token_url: Option<Url>,
    /// In place of `tokenUrl`: where a code is exchanged for an API key, as at OpenRouter.
    key_url: Option<Url>,
    scopes: Option<Vec<String>>,
    /// For a client that is registered with one port.
    redirect_port: Option<u16>,
}

pub enum Grant {
    Key(SecretString),
    Tokens(Tokens),
}

impl LoginConfig {
    /// With what it leaves out taken from `below`.
    pub(crate) fn or(self, below: &Self) -> Self {
        let below = below.clone();
        Self {
            client_id: self.client_id.or(below.client_id),
            authorization_url: self.authorization_url.or(below.authorization_url),
            device_url: self.device_url.or(below.device_url),
            token_url: self.token_url.or(below.token_url),
            key_url: self.key_url.or(below.key_url),
            scopes: self.scopes.or(below.scopes),
            redirect_port: self.redirect_port.or(below.redirect_port),
        }
    }

    pub fn is_offered(&self) -> bool {
        self.client_id.is_some() || self.key_url.is_some()
    }

    pub async fn run(&self, direct: &Direct, ui: &dyn LoginUi) -> Result<Grant, FlowError> {
        let urls = [&self.authorization_url, &self.device_url, &self.token_url, &self.key_url];
        if urls.into_iter().flatten().any(|url| url.scheme() != "https" && !is_loopback(url)) {
            return Err(FlowError::Insecure);
        }
        let Some((client_id, token_url)) = self.client_id.as_ref().zip(self.token_url.as_ref()) else {
            let (page, key_url) =
                self.authorization_url.as_ref().zip(self.key_url.as_ref()).ok_or(FlowError::Incomplete)?;
            return obtain_key(page, key_url, direct, ui).await.map(Grant::Key);
        };
        let client =
            BasicClient::new(ClientId::new(client_id.clone())).set_token_uri(TokenUrl::from_url(token_url.clone()));
        let (scopes, http) = (Vec::from_iter(self.scopes.iter().flatten().cloned().map(Scope::new)), Through(direct));
        let answer = match (&self.authorization_url, &self.device_url) {
            (Some(page), _) => {
                let callback = Callback::listen(self.redirect_port.unwrap_or(0), "/callback").await?;
                let client = client.set_auth_uri(AuthUrl::from_url(page.clone()));
                let client = client.set_redirect_uri(RedirectUrl::from_url(callback.url.clone()));
                let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
                let asking = client.authorize_url(CsrfToken::new_random).add_scopes(scopes);
                let (page, state) = asking.set_pkce_challenge(challenge).url();
                let code = oauth2::AuthorizationCode::new(callback.code(&page, Some(state.secret()), ui).await?);
                client.exchange_code(code).set_pkce_verifier(verifier).request_async(&http).await.map_err(refused)?
            }
            (None, Some(device_url)) => {
                let client = client.set_device_authorization_url(DeviceAuthorizationUrl::from_url(device_url.clone()));
                let device: StandardDeviceAuthorizationResponse =
                    client.exchange_device_code().add_scopes(scopes).request_async(&http).await.map_err(refused)?;
                let (page, code) = (device.verification_uri().url(), device.user_code().secret());
                ui.tell(format!("Open {page} and enter the code {code}"));
                let polling = client.exchange_device_access_token(&device);
                polling.request_async(&http, tokio::time::sleep, None).await.map_err(refused)?
            }
            (None, None) => return Err(FlowError::Incomplete),
        };
        Ok(Grant::Tokens(Tokens::new(&answer, client_id, token_url)))
    }
}

async fn obtain_key(page: &Url, key_url: &Url, direct: &Direct, ui: &dyn LoginUi) -> Result<SecretString, FlowError> {
    // This flow has no `state`, so the path is what nobody else can guess.
    let callback = Callback::listen(0, &format!("/callback/{}", CsrfToken::new_random().secret())).await?;
    let ((challenge, verifier), mut page) = (PkceCodeChallenge::new_random_sha256(), page.clone());
    page.query_pairs_mut().extend_pairs([
        ("callback_url", callback.url.as_str()),
        ("code_challenge", challenge.as_str()),
        ("code_challenge_method", "S256"),
    ]);
    let code = callback.code(&page, None, ui).await?;
    let body = json!({"code": code, "code_verifier": verifier.secret(), "code_challenge_method": "S256"});
    let request = http::Request::post(key_url.as_str()).header("content-type", "application/json");
    let request = request.body(body.to_string().into()).map_err(|error| Failure::fatal(error.to_string()))?;
    let response = direct.fetch(request).await?;
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    body["key"].as_str().filter(|_| response.status().is_success()).map(Into::into).ok_or_else(|| {
        let reason = body["error"]["message"].as_str().unwrap_or("no key came");
        FlowError::Refused(format!("{}: {reason}", response.status()))
    })
}

/// Gives `oauth2` the host's proxy and certificate authorities.
pub(crate) struct Through<'a>(pub &'a Direct);

impl<'c> AsyncHttpClient<'c> for Through<'_> {
    type Error = Failure;
    type Future = BoxFuture<'c, Result<oauth2::HttpResponse, Failure>>;

    fn call(&'c self, request: oauth2::HttpRequest) -> Self::Future {
        Box::pin(self.0.fetch(request))
    }
}

/// It never quotes a body, which may hold a token.
pub(crate) fn describe<T: ErrorResponse + 'static>(error: RequestTokenError<Failure, T>) -> String {
    match error {
        RequestTokenError::ServerResponse(said) => said.to_string(),
        RequestTokenError::Request(failure) => failure.message,
        RequestTokenError::Parse(..) => "the server's answer is not OAuth's".into(),
        RequestTokenError::Other(text) => text,
    }
}

fn refused<T: ErrorResponse + 'static>(error: RequestTokenError<Failure, T>) -> FlowError {
    match error {
        RequestTokenError::Request(failure) => failure.into(),
        other => FlowError::Refused(describe(other)),
    }
}
