//! Requests that the host reads: each is checked, gets its secrets, is sent on, and has its response scrubbed.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use picket_outbound::Scrubber;
use picket_policy::{Endpoint, RequestPath};
use picket_trust::audit::Event;

use super::dial::{Connection, Plain};
use super::error::EgressError;
use super::gate::{Gate, Route};
use super::secrets::{Carrier, SecretError};

pub(super) type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// The requests of one connection from a zone, and the connection to a server that they share.
pub(super) struct Exchanges {
    gate: Arc<Gate>,
    server: Option<Server>,
    /// Whether the requests come out of a tunnel, and so can go to its endpoint alone.
    is_tunnel: bool,
    /// Spoken on both sides.
    pub version: Version,
}

struct Server {
    route: Route,
    is_secure: bool,
    /// The connection that was opened for the tunnel, until the first request takes it.
    dialled: Option<Connection>,
    sender: Option<Sender>,
}

struct Sender {
    requests: Requests,
    /// Set when the other end is the host's proxy: the credentials that it takes.
    proxy: Option<Option<HeaderValue>>,
}

enum Requests {
    InTurn(http1::SendRequest<Body>),
    AtOnce(http2::SendRequest<Body>),
}

impl Exchanges {
    /// For requests that name a whole URL.
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, server: None, is_tunnel: false, version: Version::HTTP_11 }
    }

    pub fn in_tunnel(gate: Arc<Gate>, route: Route, dialled: Connection, is_secure: bool, version: Version) -> Self {
        Self {
            gate,
            server: Some(Server { route, is_secure, dialled: Some(dialled), sender: None }),
            is_tunnel: true,
            version,
        }
    }

    /// Returns once the request is on its way, so that the next need not wait for its response.
    pub async fn send(
        &mut self,
        request: Request<Body>,
    ) -> Result<impl Future<Output = Result<Response<Body>, EgressError>> + use<>, EgressError> {
        let (mut head, body) = request.into_parts();
        let (gate, version) = (self.gate.clone(), self.version);
        let server = self.server_for(&head.uri).await?;
        let endpoint = server.route.endpoint().clone();

        settle_host(&gate, &mut head, &endpoint, server.is_secure)?;
        if head.method == Method::CONNECT || !head.uri.path().starts_with('/') {
            return Err(gate.refuse(&endpoint, "a request", "it must name a path"));
        }
        let path = RequestPath::new(head.uri.path());
        gate.admit_request(&server.route, head.method.as_str(), &path)?;
        // What follows an upgrade cannot be read, so it would escape a method or path rule.
        let may_upgrade = !gate.policy().inspects(&endpoint) && is_websocket(&head.headers);
        let takes_trailers = version == Version::HTTP_2 && head.headers.contains_key(header::TE);
        drop_hop_headers(&mut head.headers, may_upgrade);
        head.headers.extend(takes_trailers.then(|| (header::TE, HeaderValue::from_static("trailers"))));
        let mut scrubber = add_secrets(&gate, &mut head.headers, &endpoint, server.is_secure).await?;

        let is_secure = server.is_secure;
        let sender = server.sender(&gate, version).await?;
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let origin = format!("{}://{}", if is_secure { "https" } else { "http" }, authority(&endpoint, is_secure));
        let origin = if sender.proxy.is_some() || version == Version::HTTP_2 { origin.as_str() } else { "" };
        head.uri = format!("{origin}{}{query}", path.as_str()).parse().map_err(|_| EgressError::NotForProxy)?;
        head.version = version;
        head.headers
            .extend(sender.proxy.clone().flatten().map(|credentials| (header::PROXY_AUTHORIZATION, credentials)));
        let sent = match &mut sender.requests {
            Requests::InTurn(requests) => requests.send_request(Request::from_parts(head, body)).boxed(),
            Requests::AtOnce(requests) => {
                head.headers.remove(header::HOST);
                requests.send_request(Request::from_parts(head, body)).boxed()
            }
        };
        Ok(async move {
            let mut response = sent.await.map_err(|cause| EgressError::Http { endpoint: endpoint.clone(), cause })?;
            let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
            if is_upgraded && !may_upgrade {
                let rule = "a method or path rule needs readable requests";
                return Err(gate.refuse(&endpoint, "a change of protocol", rule));
            }
            drop_hop_headers(response.headers_mut(), is_upgraded);
            if let Some(scrubber) = &mut scrubber {
                gate.shared.vault.add_to(scrubber);
            }
            Ok(match scrubber.filter(|scrubber| !scrubber.is_empty()) {
                Some(scrubber) => scrubbed(response, scrubber),
                None => response.map(BodyExt::boxed_unsync),
            })
        })
    }

    async fn server_for(&mut self, uri: &Uri) -> Result<&mut Server, EgressError> {
        if !self.is_tunnel {
            let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or(EgressError::NotForProxy)?;
            let is_secure = match scheme {
                "https" => true,
                "http" => false,
                _ => return Err(EgressError::NotForProxy),
            };
            let endpoint = Endpoint::parse(authority.as_str(), default_port(is_secure))?;
            let is_same = |server: &Server| *server.route.endpoint() == endpoint && server.is_secure == is_secure;
            if !self.server.as_ref().is_some_and(is_same) {
                let route = self.gate.admit(&endpoint, scheme).await?;
                self.server = Some(Server { route, is_secure, dialled: None, sender: None });
            }
        }
        self.server.as_mut().ok_or(EgressError::NotForProxy)
    }
}

impl Server {
    /// The open connection, or a new one to the same checked addresses when the server has closed it.
    async fn sender(&mut self, gate: &Gate, version: Version) -> Result<&mut Sender, EgressError> {
        if let Some(mut sender) = self.sender.take()
            && match &mut sender.requests {
                Requests::InTurn(requests) => requests.ready().await.is_ok(),
                Requests::AtOnce(requests) => requests.ready().await.is_ok(),
            }
        {
            return Ok(self.sender.insert(sender));
        }
        let (dialer, tls) = (&gate.shared.dialer, &gate.shared.tls);
        let endpoint = || self.route.endpoint().clone();
        let metered = |connection| gate.metered(&self.route, connection);
        let dialled = match self.dialled.take() {
            Some(connection) => Ok(Plain::Direct(connection)),
            None if self.is_secure || version == Version::HTTP_2 => {
                dialer.tunnel(&self.route, tls).await.map(metered).map(Plain::Direct)
            }
            None => dialer.plain(&self.route, tls).await.map(|plain| match plain {
                Plain::Direct(connection) => Plain::Direct(metered(connection)),
                Plain::Proxied(connection, credentials) => Plain::Proxied(metered(connection), credentials),
            }),
        };
        let (connection, proxy) =
            match dialled.map_err(|cause| EgressError::Unreachable { endpoint: endpoint(), cause })? {
                Plain::Direct(connection) if self.is_secure => {
                    let secured = tls.connect(&self.route.endpoint().host, connection, version).await;
                    (secured.map_err(|cause| EgressError::ServerTls { endpoint: endpoint(), cause })?, None)
                }
                Plain::Direct(connection) => (connection, None),
                Plain::Proxied(connection, credentials) => (connection, Some(credentials)),
            };
        let (connection, failed) =
            (TokioIo::new(connection), |cause| EgressError::Http { endpoint: endpoint(), cause });
        let requests = if version == Version::HTTP_2 {
            let (requests, driver) = http2::handshake(TokioExecutor::new(), connection).await.map_err(failed)?;
            tokio::spawn(driver);
            Requests::AtOnce(requests)
        } else {
            let handshake = http1::Builder::new().preserve_header_case(true).handshake(connection);
            let (requests, driver) = handshake.await.map_err(failed)?;
            tokio::spawn(driver.with_upgrades());
            Requests::InTurn(requests)
        };
        Ok(self.sender.insert(Sender { requests, proxy }))
    }
}

fn default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

fn authority(endpoint: &Endpoint, is_secure: bool) -> String {
    if endpoint.port == default_port(is_secure) { endpoint.host.to_string() } else { endpoint.to_string() }
}

/// Refuses a request that names any host but the admitted one, and leaves it with one normalised `Host`.
fn settle_host(gate: &Gate, head: &mut Parts, endpoint: &Endpoint, is_secure: bool) -> Result<(), EgressError> {
    let in_headers = head.headers.get_all(header::HOST).iter().map(|named| named.to_str().unwrap_or_default());
    let mut named = in_headers.chain(head.uri.authority().map(|authority| authority.as_str()));
    if let Some(other) = named.find(|named| Endpoint::parse(named, endpoint.port).ok().as_ref() != Some(endpoint)) {
        return Err(gate.refuse(endpoint, &format!("a request for {other:?}"), "its Host must be the allowed host"));
    }
    let host = HeaderValue::try_from(authority(endpoint, is_secure)).map_err(|_| EgressError::NotForProxy)?;
    head.headers.insert(header::HOST, host);
    Ok(())
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Removes what concerns one hop alone. hyper frames each body anew.
fn drop_hop_headers(headers: &mut HeaderMap, is_upgrade: bool) {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let hop = ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te"];
    for name in hop.into_iter().chain(["trailer", "transfer-encoding", "upgrade"]) {
        headers.remove(name);
    }
    if is_upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Swaps placeholders for values. The scrubber is for the response; there is none for a host with no secret.
async fn add_secrets(
    gate: &Gate,
    headers: &mut HeaderMap,
    endpoint: &Endpoint,
    is_secure: bool,
) -> Result<Option<Scrubber>, EgressError> {
    let secrets = gate.secrets_for(endpoint);
    if secrets.is_empty() {
        return Ok(None);
    }
    // An echo in a compressed response could not be found.
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let mut scrubber = Scrubber::default();
    for (name, secret) in secrets {
        let Some(carrier) = Carrier::find(headers, &name, &secret) else { continue };
        if !is_secure && !endpoint.host.is_loopback() {
            return Err(gate.refuse(
                endpoint,
                &format!("sending the secret {name}"),
                "a secret leaves the host by HTTPS only",
            ));
        }
        let value = gate.shared.vault.value(&name, &secret.from).await.map_err(|error| match error {
            SecretError::Keyring { name, cause } => SecretError::Keyring { name, cause: cause.under(&gate.policy()) },
            other => other,
        })?;
        let filled = HeaderName::try_from(&secret.header).ok().zip(carrier.fill(&value, &mut scrubber));
        let (header, filled) = filled.ok_or_else(|| SecretError::Unusable(name.clone()))?;
        let used = Event::SecretUsed { zone: gate.zone, name: name.to_string(), host: endpoint.to_string() };
        gate.shared.audit.record(used)?;
        headers.insert(header, filled);
    }
    Ok(Some(scrubber))
}

fn scrubbed(response: Response<Incoming>, scrubber: Scrubber) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    head.extensions.remove::<hyper::ext::ReasonPhrase>();
    scrub_headers(&mut head.headers, &scrubber);
    if body.is_end_stream() {
        return Response::from_parts(head, body.boxed_unsync());
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let frames = BodyStream::new(body).map_ok(Some).chain(stream::iter([Ok(None)]));
    let mut scrubber = scrubber;
    let clean = frames.map_ok(move |frame| {
        let (data, mut trailers) = match frame.map(Frame::into_data) {
            Some(Ok(data)) => (scrubber.push(data), None),
            Some(Err(other)) => (scrubber.finish(), other.into_trailers().ok()),
            None => (scrubber.finish(), None),
        };
        trailers.iter_mut().for_each(|trailers| scrub_headers(trailers, &scrubber));
        stream::iter(
            (!data.is_empty()).then(|| Frame::data(data)).into_iter().chain(trailers.map(Frame::trailers)).map(Ok),
        )
    });
    Response::from_parts(head, StreamBody::new(clean.try_flatten()).boxed_unsync())
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes())).unwrap_or(HeaderValue::from_static(""));
    }
}
