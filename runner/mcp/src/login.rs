//! OAuth for an HTTP server. The host runs it under the zone's network policy, and keeps the tokens in the keyring.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Request, Response};
use picket_models::login::{Callback, LoginUi};
use picket_policy::Tier;
use picket_trust::keyring::{Credential, Item, Keyring};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession,
    CredentialRefreshGuard, CredentialStore, OAuthClientConfig, OAuthHttpClient, OAuthHttpClientFuture,
    OAuthHttpRedirectPolicy, OAuthHttpRequest, StoredCredentials,
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::config::{Definition, OAuth, Registration};
use crate::web::{header, whole};
use crate::{McpError, Seat};

const MOST_REDIRECTS: usize = 5;

pub(crate) struct Login<'a> {
    seat: &'a Seat,
    url: &'a Url,
    oauth: &'a OAuth,
    tokens: Tokens,
}

#[derive(Clone)]
struct Tokens {
    keyring: Keyring,
    item: Item,
    /// What a registration in this sign-in has given.
    new_secret: Option<String>,
}

/// As the keyring has it. rmcp's own record has no place for a registered client's secret, which a refresh needs.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    credentials: StoredCredentials,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    client_secret: Option<String>,
}

impl<'a> Login<'a> {
    pub fn of(Definition { name, config, tier, source, .. }: &'a Definition, seat: &'a Seat) -> Option<Self> {
        let (url, keyring) = (config.url.as_ref().filter(|_| config.uses_oauth())?, seat.keyring.clone()?);
        let project = source.ancestors().nth(2).filter(|_| *tier == Tier::Project).map(Into::into);
        let item = Item::Mcp { server: name.clone(), url: config.target(), project };
        let tokens = Tokens { keyring, item, new_secret: None };
        Some(Self { seat, url, oauth: &config.oauth, tokens })
    }

    /// `None` while the user has not signed in.
    pub async fn resume(&self) -> Result<Option<AuthorizationManager>, McpError> {
        if !self.tokens.keyring.has(&self.tokens.item)? {
            return Ok(None);
        }
        let (mut manager, _) = self.manager(None).await?;
        if !manager.initialize_from_store().await? {
            return Ok(None);
        }
        let registered = self.tokens.stored().await?.and_then(|it| Some((it.credentials.client_id, it.client_secret?)));
        if let Some((id, secret)) = self.oauth.client_id.clone().zip(self.client_secret().await?).or(registered) {
            manager.configure_client(OAuthClientConfig::new(id, self.url.as_str()).with_client_secret(secret))?;
        }
        Ok(Some(manager))
    }

    /// `challenge` is the `WWW-Authenticate` with which the server has turned a request down.
    pub async fn sign_in(&self, challenge: Option<&str>, ui: &dyn LoginUi) -> Result<(), McpError> {
        let OAuth { client_id, client_name, callback_port, callback_url, scope, .. } = self.oauth;
        self.tokens.keyring.check().await?;
        let port = callback_url.as_ref().and_then(Url::port).or(*callback_port).unwrap_or(0);
        let callback = Callback::listen(port, callback_url.as_ref().map_or("/callback", Url::path)).await?;
        let mut back = callback.url.clone();
        back.set_host(callback_url.as_ref().unwrap_or(&callback.url).host_str())?;

        let mut request = AuthorizationRequest::new(back).with_client_name(client_name.as_deref().unwrap_or("pi"));
        request.scopes = scope.iter().flat_map(|scope| scope.split_whitespace()).map(str::to_owned).collect();
        (request.client_id, request.client_secret) = (client_id.clone(), self.client_secret().await?);
        let (mut manager, metadata) = self.manager(challenge).await?;
        if request.client_id.is_none() {
            self.introduce(&mut manager, &metadata, &mut request).await?;
        }
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        let page = Url::parse(session.get_authorization_url())?;
        let state = page.query_pairs().find(|(key, _)| key == "state").map(|(_, state)| state.into_owned());
        let answer = callback.answer(&page, state.as_deref(), ui).await?;
        Ok(session.handle_callback_url(answer.as_str()).await.map(drop)?)
    }

    /// Whether there was a sign-in.
    pub async fn sign_out(&self) -> Result<bool, McpError> {
        Ok(self.tokens.keyring.remove(&self.tokens.item).await?)
    }

    /// Gives `request` a client: the user's own document, or a new registration.
    async fn introduce(
        &self,
        manager: &mut AuthorizationManager,
        metadata: &AuthorizationMetadata,
        request: &mut AuthorizationRequest,
    ) -> Result<(), McpError> {
        let takes_documents =
            metadata.additional_fields.get("client_id_metadata_document_supported").is_some_and(|it| it == true);
        match (self.oauth.client_registration, &self.oauth.client_metadata_url) {
            (Registration::Auto | Registration::Cimd, Some(document)) if takes_documents => {
                request.client_metadata_url = Some(document.to_string());
                return Ok(());
            }
            (Registration::Cimd, Some(_)) => return Err(McpError::DocumentNotTaken),
            (Registration::Cimd, None) => return Err(McpError::NoDocument),
            (Registration::Auto | Registration::Dcr, _) => {}
        }
        // The client is registered for the scopes that rmcp will go on to ask for.
        let scopes = if request.scopes.is_empty() { manager.select_scopes(None, &[]) } else { request.scopes.clone() };
        let offline = metadata.scopes_supported.iter().flatten().filter(|it| *it == "offline_access");
        let offline = offline.filter(|it| !scopes.is_empty() && !scopes.contains(it));
        let scopes: Vec<_> = scopes.iter().chain(offline).map(String::as_str).collect();
        let name = request.client_name.as_deref().unwrap_or_default();
        let client = manager.register_client(name, &request.redirect_uri, &scopes).await?;
        manager.set_credential_store(Tokens { new_secret: client.client_secret.clone(), ..self.tokens.clone() });
        (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
        Ok(())
    }

    async fn client_secret(&self) -> Result<Option<String>, McpError> {
        let Some(written) = &self.oauth.client_secret else { return Ok(None) };
        Ok(Some(self.seat.steward.resolve(written).await?.expose_secret().to_owned()))
    }

    async fn manager(
        &self,
        challenge: Option<&str>,
    ) -> Result<(AuthorizationManager, AuthorizationMetadata), McpError> {
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.url.as_str(), Arc::new(self.seat.clone())).await?;
        manager.set_credential_store(self.tokens.clone());
        let metadata: AuthorizationMetadata = match &self.oauth.auth_server_metadata_url {
            Some(url) => {
                let response = self.seat.fetch(Request::get(url.as_str()).body(Bytes::new())?, true).await?;
                serde_json::from_slice(response.body())?
            }
            None => manager.resolve_metadata_from_challenge(challenge).await?.metadata,
        };
        manager.set_metadata(metadata.clone());
        Ok((manager, metadata))
    }
}

impl Seat {
    async fn fetch(&self, mut request: Request<Bytes>, follows: bool) -> Result<Response<Vec<u8>>, McpError> {
        let mut redirects = 0;
        loop {
            redirects += 1;
            let response = self.send(request.clone()).await?;
            let is_followed = follows && request.method() == Method::GET && response.status().is_redirection();
            match header(&response, "location").filter(|_| is_followed && redirects <= MOST_REDIRECTS) {
                Some(next) => {
                    let next = Url::parse(&request.uri().to_string())?.join(&next)?;
                    request = Request::get(next.as_str()).body(Bytes::new())?;
                }
                // A probe of the server itself may open a stream that never ends.
                None if header(&response, "content-type").is_some_and(|kind| kind.contains("event-stream")) => {
                    return Ok(response.map(|_| Vec::new()));
                }
                None => {
                    let (head, body) = response.into_parts();
                    return Ok(Response::from_parts(head, whole(body).await?));
                }
            }
        }
    }
}

impl OAuthHttpClient for Seat {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        let follows = matches!(request.redirect_policy, OAuthHttpRedirectPolicy::Follow);
        Box::pin(async move { Ok(self.fetch(request.request.map(Bytes::from), follows).await?) })
    }
}

impl Tokens {
    async fn stored(&self) -> Result<Option<Stored>, AuthError> {
        let stored = self.keyring.get(&self.item).await.map_err(unusable)?;
        Ok(stored.and_then(|stored| serde_json::from_str(stored.value.expose_secret()).ok()))
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.stored().await?.map(|stored| stored.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let earlier = self.stored().await?.filter(|it| it.credentials.client_id == credentials.client_id);
        let client_secret = self.new_secret.clone().or_else(|| earlier?.client_secret);
        let value = serde_json::to_string(&Stored { credentials, client_secret }).map_err(unusable)?.into();
        self.keyring.set(&self.item, &Credential { value, origin: None }).await.map_err(unusable)
    }

    /// rmcp asks for this when discovery fails once. Only the user ends a sign-in.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// A refresh token may be good for one use.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let Self { keyring, item, .. } = self.clone();
        let lock = tokio::task::spawn_blocking(move || keyring.lock_refresh(&item)).await.map_err(unusable)?;
        Ok(Some(CredentialRefreshGuard::new(lock.map_err(unusable)?)))
    }
}

fn unusable(error: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}
