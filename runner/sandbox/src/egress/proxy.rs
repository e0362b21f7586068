//! The HTTP server that a zone talks to: on the proxy's port, and again inside a tunnel whose requests are read.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use picket_policy::Endpoint;

use super::dial::Connection;
use super::error::EgressError;
use super::exchange::{Body, Exchanges};
use super::gate::Gate;
use super::tunnel::{self, Tunnel};

/// How many requests one HTTP/2 connection may have under way.
const STREAMS: u32 = 100;

/// What a connection turns into after its last response.
enum Sequel {
    Tunnel(Tunnel),
    WebSocket(OnUpgrade),
}

struct Conversation {
    gate: Arc<Gate>,
    takes_connect: bool,
    exchanges: tokio::sync::Mutex<Exchanges>,
    sequel: Mutex<Option<(OnUpgrade, Sequel)>>,
}

/// Serves one connection to the proxy's port, to its end.
pub(super) async fn serve(gate: Arc<Gate>, client: Connection) {
    let Some((client, tunnel)) = converse(&gate, client, Exchanges::new(gate.clone()), true).await else { return };
    match tunnel.carry(&gate, client).await {
        Ok(Some((client, exchanges))) => drop(converse(&gate, client, exchanges, false).await),
        Ok(None) => {}
        Err(error) => gate.note_failure(&error),
    }
}

/// Answers requests until the connection ends, or until it becomes the tunnel that is returned.
async fn converse(
    gate: &Arc<Gate>,
    client: Connection,
    exchanges: Exchanges,
    takes_connect: bool,
) -> Option<(Connection, Tunnel)> {
    let version = exchanges.version;
    let conversation = Arc::new(Conversation {
        gate: gate.clone(),
        takes_connect,
        exchanges: exchanges.into(),
        sequel: Mutex::default(),
    });
    let service = service_fn(|request| {
        let conversation = conversation.clone();
        async move { Ok::<_, Infallible>(conversation.answer(request).await) }
    });
    if version == Version::HTTP_2 {
        let mut server = http2::Builder::new(TokioExecutor::new());
        server.max_concurrent_streams(STREAMS).auto_date_header(false);
        return server.serve_connection(TokioIo::new(client), service).await.ok().and(None);
    }
    let mut server = http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false);
    server.serve_connection(TokioIo::new(client), service).with_upgrades().await.ok()?;

    let (client, sequel) = conversation.sequel.lock().take()?;
    let mut client = TokioIo::new(client.await.ok()?);
    match sequel {
        Sequel::Tunnel(tunnel) => Some((Box::new(client), tunnel)),
        Sequel::WebSocket(server) => {
            tunnel::splice(&mut client, &mut TokioIo::new(server.await.ok()?)).await;
            None
        }
    }
}

impl Conversation {
    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        self.try_answer(request).await.unwrap_or_else(|error| {
            self.gate.note_failure(&error);
            let mut response = Response::new(text(format!("{error}\n")));
            *response.status_mut() = error.status();
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
            response
        })
    }

    async fn try_answer(&self, mut request: Request<Incoming>) -> Result<Response<Body>, EgressError> {
        let client = upgrade::on(&mut request);
        if self.takes_connect && request.method() == Method::CONNECT {
            let authority = request.uri().authority().ok_or(EgressError::NotForProxy)?;
            let tunnel = Tunnel::open(&self.gate, &Endpoint::parse(authority.as_str(), 443)?).await?;
            *self.sequel.lock() = Some((client, Sequel::Tunnel(tunnel)));
            return Ok(Response::new(text(String::new())));
        }
        let sent = self.exchanges.lock().await.send(request.map(BodyExt::boxed_unsync)).await?;
        let mut response = sent.await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *self.sequel.lock() = Some((client, Sequel::WebSocket(upgrade::on(&mut response))));
        }
        Ok(response)
    }
}

fn text(text: String) -> Body {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}
