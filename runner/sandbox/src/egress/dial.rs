//! Looks names up and opens connections: directly, or through the proxy that the host's own environment names.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bytes::Bytes;
use futures::future::select_ok;
use http_body_util::Empty;
use hyper::Request;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use picket_outbound::Proxies;
use picket_policy::Endpoint;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::gate::Route;
use super::tls::Tls;

const PATIENCE: Duration = Duration::from_secs(30);
/// Behind a proxy, the host's own resolver may never answer for outside names.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// How long one address gets before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(super) type Connection = Box<dyn Io>;

/// A connection for plain HTTP requests.
pub(super) enum Plain {
    Direct(Connection),
    /// To the host's proxy, which takes whole URLs and these credentials.
    Proxied(Connection, Option<HeaderValue>),
}

pub(super) struct Dialer {
    proxies: Proxies,
}

impl Dialer {
    pub fn from_env() -> Self {
        Self { proxies: Proxies::of_host() }
    }

    /// The addresses to check. There are none when only the host's proxy can resolve the name.
    pub async fn resolve(&self, endpoint: &Endpoint, scheme: &str) -> io::Result<Vec<IpAddr>> {
        if self.proxy_for(endpoint, scheme).is_none() {
            return timeout(PATIENCE, lookup(endpoint)).await?;
        }
        Ok(timeout(LOOKUP_BEHIND_PROXY, lookup(endpoint)).await.ok().and_then(Result::ok).unwrap_or_default())
    }

    /// A connection whose bytes reach the route's endpoint as they are.
    pub async fn tunnel(&self, route: &Route, tls: &Tls) -> io::Result<Connection> {
        let endpoint = route.endpoint();
        let dial = async {
            match self.proxy_for(endpoint, "https") {
                None => connect(route.addresses(), endpoint.port).await,
                Some(proxy) => through(connect_to_proxy(&proxy, tls).await?, &proxy, endpoint).await,
            }
        };
        timeout(PATIENCE, dial).await?
    }

    pub async fn plain(&self, route: &Route, tls: &Tls) -> io::Result<Plain> {
        let dial = async {
            Ok(match self.proxy_for(route.endpoint(), "http") {
                None => Plain::Direct(connect(route.addresses(), route.endpoint().port).await?),
                Some(proxy) => Plain::Proxied(connect_to_proxy(&proxy, tls).await?, proxy.basic_auth().cloned()),
            })
        };
        timeout(PATIENCE, dial).await?
    }

    fn proxy_for(&self, endpoint: &Endpoint, scheme: &str) -> Option<Intercept> {
        if endpoint.host.is_loopback() {
            return None;
        }
        self.proxies.intercept(scheme, &endpoint.host.to_string(), endpoint.port)
    }
}

/// Names under `localhost` and `invalid` have fixed answers (RFC 6761), so no resolver is asked about them.
async fn lookup(Endpoint { host, port }: &Endpoint) -> io::Result<Vec<IpAddr>> {
    match host.address() {
        Some(address) => Ok(vec![address]),
        None if host.is_loopback() => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        None if host.is_below("localhost") => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
        None if host.is_below("invalid") => Err(no_address()),
        None => Ok(lookup_host((host.to_string(), *port)).await?.map(|found| found.ip()).collect()),
    }
}

fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the name has no address")
}

async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<Connection> {
    if addresses.is_empty() {
        return Err(no_address());
    }
    let attempts = addresses.iter().zip(0..).map(|(address, turn)| {
        Box::pin(async move {
            if turn > 0 {
                sleep(HEAD_START * turn).await;
            }
            TcpStream::connect((*address, port)).await
        })
    });
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

async fn connect_to_proxy(proxy: &Intercept, tls: &Tls) -> io::Result<Connection> {
    let dial = async {
        let (secure, default_port) = match proxy.uri().scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(io::Error::other("only http:// and https:// proxies are supported")),
        };
        let authority = proxy.uri().authority().map_or("", |authority| authority.as_str());
        let endpoint = Endpoint::parse(authority, default_port).map_err(io::Error::other)?;
        let connection = connect(&lookup(&endpoint).await?, endpoint.port).await?;
        if secure { tls.connect(&endpoint.host, connection, hyper::Version::HTTP_11).await } else { Ok(connection) }
    };
    dial.await.map_err(|cause| io::Error::new(cause.kind(), format!("its proxy {} fails: {cause}", proxy.uri())))
}

async fn through(connection: Connection, proxy: &Intercept, endpoint: &Endpoint) -> io::Result<Connection> {
    let mut request = Request::connect(endpoint.to_string()).header(HOST, endpoint.to_string());
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (mut sender, driver) =
        hyper::client::conn::http1::handshake(TokioIo::new(connection)).await.map_err(io::Error::other)?;
    tokio::spawn(driver.with_upgrades());
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("its proxy {} answers {}", proxy.uri(), response.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
}
