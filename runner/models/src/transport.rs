//! How a request reaches a provider.

use std::time::Duration;
use std::{env, fs, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use picket_outbound::{Proxies, root_cause};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Method, Proxy};
use tokio::sync::OnceCell;
use url::{Host, Url};

use crate::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const FETCH_LIMIT: usize = 16 << 20;
pub(crate) const USER_AGENT: &str = concat!("picket/", env!("CARGO_PKG_VERSION"));

/// A POST. Its headers may hold a key.
pub struct HttpRequest {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: BoxStream<'static, io::Result<Bytes>>,
}

/// Sends one request. It must not follow a redirect, which would take the key along.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn post(&self, request: HttpRequest) -> Result<HttpResponse, Failure>;
}

/// The host's own network, with its proxy variables and certificate authorities.
#[derive(Default)]
pub struct Direct {
    /// For plain HTTP on this machine or its link, which needs no proxy and need not wait for the authorities.
    local: OnceCell<Client>,
    remote: OnceCell<Client>,
}

#[async_trait]
impl Transport for Direct {
    async fn post(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        self.send(Method::POST, request).await
    }
}

impl Direct {
    /// A small exchange, such as one for a token.
    pub(crate) async fn fetch(&self, request: http::Request<Vec<u8>>) -> Result<http::Response<Vec<u8>>, Failure> {
        let (head, body) = request.into_parts();
        let url = Url::parse(&head.uri.to_string()).map_err(|error| Failure::fatal(format!("Bad address: {error}")))?;
        let origin = url.origin().ascii_serialization();
        let broken = |cause: &dyn std::fmt::Display| Failure::transient(format!("No answer from {origin}: {cause}"));
        let exchange = async {
            let mut answer =
                self.send(head.method, HttpRequest { url, headers: head.headers, body: body.into() }).await?;
            let mut body = Vec::new();
            while let Some(part) = answer.body.try_next().await.map_err(|error| broken(&error))? {
                body.extend(part);
                if body.len() > FETCH_LIMIT {
                    return Err(Failure::fatal(format!("{origin} sent more than {} MiB", FETCH_LIMIT >> 20)));
                }
            }
            let mut response = http::Response::builder().status(answer.status).body(body).map_err(|it| broken(&it))?;
            *response.headers_mut() = answer.headers;
            Ok(response)
        };
        tokio::time::timeout(FETCH_TIMEOUT, exchange).await.map_err(|error| broken(&error))?
    }

    async fn send(
        &self,
        method: Method,
        HttpRequest { url, headers, body }: HttpRequest,
    ) -> Result<HttpResponse, Failure> {
        let client = if url.scheme() == "http" && (is_loopback(&url) || is_link_local(&url)) {
            self.local.get_or_try_init(async || build(builder().no_proxy().tls_certs_only([]))).await?
        } else {
            let remote = async || build(builder().proxy(host_proxy()).tls_certs_merge(extra_authorities()?));
            self.remote.get_or_try_init(remote).await?
        };
        let origin = url.origin().ascii_serialization();
        let response = client.request(method, url).headers(headers).body(body).send().await.map_err(|error| {
            let cause = root_cause(&error);
            if cause.contains("certificate") {
                let advice = "If your network has its own authority, name its file in SSL_CERT_FILE";
                return Failure::fatal(format!("{origin} cannot be trusted: {cause}. {advice}"));
            }
            Failure::transient(format!("No answer from {origin}: {cause}. Check the network, proxy and `baseUrl`"))
        })?;
        Ok(HttpResponse {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes_stream().map_err(|error| io::Error::other(root_cause(&error))).boxed(),
        })
    }
}

fn host_proxy() -> Proxy {
    let proxies = Proxies::of_host();
    Proxy::custom(move |url| {
        let address = proxies.address(url.scheme(), url.host_str()?, url.port_or_known_default()?)?;
        Some(if address.contains("://") { address.to_owned() } else { format!("http://{address}") })
    })
}

/// Where a cloud hands a machine or a container its credentials.
fn is_link_local(url: &Url) -> bool {
    matches!(url.host(), Some(Host::Ipv4(address)) if address.is_link_local())
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
pub(crate) fn install_cryptography() {
    // This fails only when a provider is installed already.
    rustls::crypto::ring::default_provider().install_default().ok();
}

fn builder() -> ClientBuilder {
    install_cryptography();
    Client::builder().user_agent(USER_AGENT).redirect(Policy::none()).connect_timeout(CONNECT_TIMEOUT)
}

fn build(builder: ClientBuilder) -> Result<Client, Failure> {
    builder.build().map_err(|error| {
        Failure::fatal(format!("HTTPS cannot be set up: {}. Check the host's CA certificates", root_cause(&error)))
    })
}

/// The authorities that a user of Pi has given to Node.
fn extra_authorities() -> Result<Vec<Certificate>, Failure> {
    let Some(path) = env::var_os("NODE_EXTRA_CA_CERTS").filter(|path| !path.is_empty()) else { return Ok(Vec::new()) };
    fs::read(&path).and_then(|pem| Certificate::from_pem_bundle(&pem).map_err(io::Error::other)).map_err(|error| {
        Failure::fatal(format!("{} cannot be read: {error}. Correct NODE_EXTRA_CA_CERTS", path.display()))
    })
}
