//! The connections to a Docker engine, and the API version that each request carries.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, BollardRequest};
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::rt::ReadBufCursor;
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use picket_outbound::root_cause;
use picket_trust::paths::Paths;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::address::{Address, Way};
use super::ssh::Ssh;
use crate::SandboxError;

const PATIENCE_SECONDS: u64 = 120;
const DIAL_PATIENCE: Duration = Duration::from_secs(20);
/// A connection that has been idle for longer may have been cut without a word.
const IDLE_TIME: Duration = Duration::from_secs(10);

type Cause = Box<dyn Error + Send + Sync>;

/// A request that got no answer.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unreached(String);

/// Why the engine was not reached. `None` for any other error.
pub(super) fn unreached(error: &ApiError) -> Option<String> {
    let ApiError::IOError { err } = error else { return None };
    Some(err.get_ref()?.downcast_ref::<Unreached>()?.0.clone())
}

pub(super) fn client(paths: &Paths, address: &Address) -> Result<bollard::Docker, SandboxError> {
    let route = match &address.way {
        Way::Socket(socket) => Route::Socket(socket.clone()),
        Way::Ssh(url) => Route::Ssh(Ssh::to(url, paths)),
        Way::Tcp { host, port, certificates } => {
            let tls = certificates.as_deref().map(tls).transpose();
            Route::Tcp(host.clone(), *port, tls.map_err(|cause| address.unreached(cause.to_string()))?)
        }
    };
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIME).pool_max_idle_per_host(4);
    let http = builder.build(Dialer(Arc::new(route)));
    let version = Arc::new(OnceCell::new());
    let transport = move |mut request: BollardRequest| {
        let (http, version) = (http.clone(), version.clone());
        async move {
            let ping = async || {
                let request = Request::get("http://engine/_ping").body(bollard::body_full(Default::default()))?;
                Ok::<_, ApiError>(agree(&http.request(request).await.map_err(lost)?))
            };
            let version = version.get_or_try_init(ping).await?;
            let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
            *request.uri_mut() = format!("http://engine/v{version}{target}").parse()?;
            http.request(request).await.map_err(lost)
        }
    };
    bollard::Docker::connect_with_custom_transport(
        transport,
        Some("http://engine"),
        PATIENCE_SECONDS,
        API_DEFAULT_VERSION,
    )
    .map_err(|error| address.unreached(error.to_string()))
}

/// The newest version that both sides speak.
fn agree(pong: &Response<Incoming>) -> String {
    let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    let theirs = || {
        let (major, minor) = pong.headers().get("api-version")?.to_str().ok()?.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    let (major, minor) = theirs().map_or(ours, |theirs| ours.min(theirs));
    format!("{major}.{minor}")
}

fn lost(error: hyper_util::client::legacy::Error) -> ApiError {
    io::Error::other(Unreached(root_cause(&error))).into()
}

/// Trusts `ca.pem` alone, as Docker's own client does.
fn tls(folder: &Path) -> Result<TlsConnector, Cause> {
    let certificates = |name| CertificateDer::pem_file_iter(folder.join(name))?.collect::<Result<Vec<_>, _>>();
    let mut roots = RootCertStore::empty();
    certificates("ca.pem")?.into_iter().try_for_each(|authority| roots.add(authority))?;
    #[expect(deprecated, reason = "ring is the provider that the rest of the program has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let key = PrivateKeyDer::from_pem_file(folder.join("key.pem"))?;
    Ok(Arc::new(config.with_root_certificates(roots).with_client_auth_cert(certificates("cert.pem")?, key)?).into())
}

enum Route {
    Socket(PathBuf),
    Tcp(String, u16, Option<TlsConnector>),
    Ssh(Ssh),
}

impl Route {
    async fn dial(&self) -> Result<Box<dyn Duplex>, Cause> {
        Ok(match self {
            Self::Socket(path) => Box::new(UnixStream::connect(path).await?),
            Self::Ssh(ssh) => Box::new(ssh.dial()?),
            Self::Tcp(host, port, tls) => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                // A zone may be silent for longer than a router remembers a connection.
                SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(DIAL_PATIENCE))?;
                match tls {
                    Some(tls) => Box::new(tls.connect(ServerName::try_from(host.clone())?, stream).await?),
                    None => Box::new(stream),
                }
            }
        })
    }
}

#[derive(Clone)]
struct Dialer(Arc<Route>);

impl tower_service::Service<Uri> for Dialer {
    type Response = Wire;
    type Error = Cause;
    type Future = BoxFuture<'static, Result<Wire, Cause>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let route = self.0.clone();
        async move { Ok(Wire(TokioIo::new(tokio::time::timeout(DIAL_PATIENCE, route.dial()).await??))) }.boxed()
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

struct Wire(TokioIo<Box<dyn Duplex>>);

impl Connection for Wire {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl hyper::rt::Read for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl hyper::rt::Write for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
