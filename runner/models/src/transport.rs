//! How a request reaches a provider.

use std::error::Error;
use std::time::Duration;
use std::{env, fs, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder};
use tokio::sync::OnceCell;
use url::{Host, Url};

use crate::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// For plain HTTP on loopback, which needs neither a proxy nor the time that loading the authorities takes.
    local: OnceCell<Client>,
    remote: OnceCell<Client>,
}

#[async_trait]
impl Transport for Direct {
    async fn post(&self, HttpRequest { url, headers, body }: HttpRequest) -> Result<HttpResponse, Failure> {
        let client = if url.scheme() == "http" && is_loopback(&url) {
            self.local.get_or_try_init(async || build(builder().no_proxy().tls_certs_only([]))).await?
        } else {
            self.remote.get_or_try_init(async || build(builder().tls_certs_merge(extra_authorities()?))).await?
        };
        let origin = url.origin().ascii_serialization();
        let response = client.post(url).headers(headers).body(body).send().await.map_err(|error| {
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

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
fn builder() -> ClientBuilder {
    // This fails only when a provider is installed already.
    rustls::crypto::ring::default_provider().install_default().ok();
    Client::builder().redirect(Policy::none()).connect_timeout(CONNECT_TIMEOUT)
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

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
