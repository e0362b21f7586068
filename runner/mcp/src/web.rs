//! Streamable HTTP, sent by the host under the policy of the server's zone. No zone sees a header or a token.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use picket_outbound::Scrubber;
use picket_trust::network::{NetworkError, PrivatePath, ResponseBody};
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::auth::AuthorizationManager;
use rmcp::transport::streamable_http_client::{StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse};
use secrecy::ExposeSecret;
use sse_stream::{Sse, SseStream};
use url::Url;

use crate::{McpError, Seat};

/// The largest message, over either transport.
pub(crate) const MESSAGE_LIMIT: usize = 32 << 20;
const SESSION: &str = "mcp-session-id";
const RETRY_AFTER: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

type Failure = StreamableHttpError<McpError>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub(crate) struct Web {
    pub seat: Seat,
    pub headers: Arc<BTreeMap<String, String>>,
    pub login: Option<Arc<AuthorizationManager>>,
    /// The provider whose key is the bearer token, and the address that it is for.
    pub provider: Option<Arc<(String, Url)>>,
    /// The last refusal, which rmcp would bury in its own errors.
    pub refusal: Arc<Mutex<Option<Refusal>>>,
}

#[derive(Clone)]
pub(crate) enum Refusal {
    /// With the server's `WWW-Authenticate`.
    Login(Option<String>),
    Network(NetworkError),
}

impl Seat {
    /// A credential that the server echoes is taken out of its answer.
    pub(crate) async fn send(&self, mut request: Request<Bytes>) -> Result<Response<ResponseBody>, NetworkError> {
        let (mut scrubber, words) = (Scrubber::default(), ["auth", "key", "token", "secret", "cookie"]);
        for (_, value) in request.headers().iter().filter(|(name, _)| words.iter().any(|it| name.as_str().contains(it)))
        {
            let credential = value.to_str().ok().and_then(|value| value.rsplit(' ').next()).unwrap_or_default();
            if picket_models::looks_random(credential.as_bytes()) {
                scrubber.add(credential.into(), "[credential]".to_owned());
            }
        }
        request.extensions_mut().insert(PrivatePath);
        let response = self.network.send(self.zone, request).await?;
        let scrub = move |part: Option<io::Result<Bytes>>| match part {
            Some(part) => part.map(|part| scrubber.push(part)),
            None => Ok(scrubber.finish()),
        };
        Ok(response.map(|body| body.map(Some).chain(futures::stream::iter([None])).map(scrub).boxed()))
    }
}

impl Web {
    async fn send(&self, request: Request<Bytes>, is_repeatable: bool) -> Result<Response<ResponseBody>, McpError> {
        let (mut waits, mut has_refreshed) = (RETRY_AFTER.iter().filter(|_| is_repeatable), false);
        loop {
            let mut request = request.clone();
            let token = match (self.provider.as_deref(), &self.login) {
                (Some((provider, url)), _) => {
                    Some(self.seat.steward.provider_key(provider, url).await?.expose_secret().to_owned())
                }
                (None, Some(login)) => login.get_access_token().await.ok(),
                (None, None) => None,
            };
            if let Some(token) = token {
                request
                    .headers_mut()
                    .insert(AUTHORIZATION, format!("Bearer {token}").parse().map_err(http::Error::from)?);
            }
            let response = self.seat.send(request).await;
            let status = response.as_ref().map(Response::status);
            if matches!(status, Ok(StatusCode::UNAUTHORIZED))
                && let Some(login) = self.login.as_ref().filter(|_| !std::mem::replace(&mut has_refreshed, true))
                && login.refresh_token().await.is_ok()
            {
                continue;
            }
            let is_passing = match status {
                Ok(status) => status.is_server_error() || matches!(status.as_u16(), 408 | 429),
                Err(error) => matches!(error, NetworkError::Unreachable(_)),
            };
            match waits.next().filter(|_| is_passing) {
                Some(wait) => tokio::time::sleep(*wait).await,
                None => return self.noting(response),
            }
        }
    }

    fn noting(
        &self,
        response: Result<Response<ResponseBody>, NetworkError>,
    ) -> Result<Response<ResponseBody>, McpError> {
        let response = response.inspect_err(|error| *self.refusal.lock() = Some(Refusal::Network(error.clone())))?;
        let (status, challenge) = (response.status(), header(&response, WWW_AUTHENTICATE.as_str()));
        if status == StatusCode::UNAUTHORIZED || (status == StatusCode::FORBIDDEN && challenge.is_some()) {
            *self.refusal.lock() = Some(Refusal::Login(challenge));
            return Err(McpError::Status(status));
        }
        Ok(response)
    }

    fn request(&self, method: Method, uri: &str, session: Option<&str>, more: Headers) -> http::request::Builder {
        let mut request =
            Request::builder().method(method).uri(uri).header(ACCEPT, "application/json, text/event-stream");
        request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        request = more.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        session.into_iter().fold(request, |request, session| request.header(SESSION, session))
    }

    async fn exchange(
        &self,
        request: http::request::Builder,
        body: Bytes,
        is_repeatable: bool,
    ) -> Result<Response<ResponseBody>, Failure> {
        let request = request.body(body).map_err(|error| Failure::Client(error.into()))?;
        let has_session = request.headers().contains_key(SESSION);
        let response = self.send(request, is_repeatable).await.map_err(Failure::Client)?;
        if has_session && response.status() == StatusCode::NOT_FOUND {
            Err(Failure::SessionExpired)
        } else {
            Ok(response)
        }
    }
}

impl StreamableHttpClient for Web {
    type Error = McpError;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        more: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let body = serde_json::to_value(&message)?;
        let request =
            self.request(Method::POST, &uri, session.as_deref(), more).header(CONTENT_TYPE, "application/json");
        // The server may have carried a call out, whatever it answered.
        let response = self.exchange(request, body.to_string().into(), body["method"] != "tools/call").await?;
        let (status, session) = (response.status(), header(&response, SESSION));
        if status.is_success()
            && (status == StatusCode::ACCEPTED || !matches!(message, ClientJsonRpcMessage::Request(_)))
        {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        if status.is_success() && is_stream(&response) {
            return Ok(StreamableHttpPostResponse::Sse(events(response.into_body()), session));
        }
        let bytes = whole(response.into_body()).await.map_err(Failure::Client)?;
        match serde_json::from_slice::<ServerJsonRpcMessage>(&bytes) {
            Err(_) if !status.is_success() => Err(Failure::Client(McpError::Status(status))),
            message => Ok(StreamableHttpPostResponse::Json(message?, session)),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        more: Headers,
    ) -> Result<(), Failure> {
        self.exchange(self.request(Method::DELETE, &uri, Some(&session), more), Bytes::new(), false).await.map(drop)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        more: Headers,
    ) -> Result<Events, Failure> {
        let request = self.request(Method::GET, &uri, session.as_deref(), more);
        let request = last_event.into_iter().fold(request, |request, id| request.header("last-event-id", id));
        let response = self.exchange(request, Bytes::new(), false).await?;
        if response.status().is_success() && is_stream(&response) {
            Ok(events(response.into_body()))
        } else {
            Err(Failure::ServerDoesNotSupportSse)
        }
    }
}

pub(crate) fn header<B>(response: &Response<B>, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

fn is_stream<B>(response: &Response<B>) -> bool {
    header(response, CONTENT_TYPE.as_str()).is_some_and(|kind| kind.starts_with("text/event-stream"))
}

pub(crate) async fn whole(mut body: ResponseBody) -> Result<Vec<u8>, McpError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        bytes.extend(chunk);
        if bytes.len() > MESSAGE_LIMIT {
            return Err(McpError::TooLarge(MESSAGE_LIMIT >> 20));
        }
    }
    Ok(bytes)
}

/// Fails once too many bytes have come without an event.
fn events(body: ResponseBody) -> Events {
    let pending = Arc::new(Mutex::new(0));
    let counted = pending.clone();
    let bounded = body.map(move |chunk| {
        let (chunk, pending) = (chunk?, &mut *counted.lock());
        *pending += chunk.len();
        if *pending > MESSAGE_LIMIT {
            Err(io::Error::other(McpError::TooLarge(MESSAGE_LIMIT >> 20)))
        } else {
            Ok(chunk)
        }
    });
    SseStream::from_bytes_stream(bounded).inspect(move |_| *pending.lock() = 0).boxed()
}
