//! The host's roots, and the run's own certificate authority, whose key never leaves this process's memory.

use std::sync::{Arc, OnceLock};
use std::{env, io};

use base64::prelude::*;
use hyper::Version;
use parking_lot::Mutex;
use picket_policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsConnector;

use super::dial::Connection;
use super::error::EgressError;

const HTTP_1: &[u8] = b"http/1.1";
pub(super) const HTTP_2: &[u8] = b"h2";

type Authority = CertifiedIssuer<'static, KeyPair>;

/// Each part is made on first use.
#[derive(Default)]
pub(super) struct Tls {
    roots: OnceLock<Vec<CertificateDer<'static>>>,
    client: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
    authority: Mutex<Option<Arc<Authority>>>,
}

impl Tls {
    /// What a zone should trust: the host's roots, and the run's authority if anything of the zone's is intercepted.
    pub fn bundle(&self, with_authority: bool) -> Result<String, EgressError> {
        let authority = with_authority.then(|| self.authority()).transpose()?;
        Ok(authority.iter().map(|authority| authority.der()).chain(self.roots()).map(pem).collect())
    }

    /// Starts TLS toward a server, whose certificate must be for `host`.
    pub async fn connect(&self, host: &Host, connection: Connection, version: Version) -> io::Result<Connection> {
        let config = self.client.get_or_init(|| self.client_config()).clone().map_err(io::Error::other)?;
        let mut config = ClientConfig::clone(&config);
        config.alpn_protocols = vec![if version == Version::HTTP_2 { HTTP_2 } else { HTTP_1 }.to_vec()];
        let name = ServerName::try_from(bare(host)).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, connection).await?))
    }

    /// What answers a zone in the name of `host`.
    pub fn impersonate(&self, host: &Host) -> Result<Arc<ServerConfig>, EgressError> {
        let mut params = CertificateParams::new([bare(host)])?;
        params.distinguished_name.push(DnType::CommonName, "Picket interception");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &*self.authority()?)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        // HTTP/2 is for clients that speak nothing else, as gRPC's. The server's own choice is not known yet.
        config.alpn_protocols = vec![HTTP_1.to_vec(), HTTP_2.to_vec()];
        Ok(Arc::new(config))
    }

    fn authority(&self) -> Result<Arc<Authority>, rcgen::Error> {
        let mut slot = self.authority.lock();
        if let Some(authority) = &*slot {
            return Ok(authority.clone());
        }
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Picket sandbox CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(slot.insert(Arc::new(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)).clone())
    }

    /// The system's store or `SSL_CERT_FILE`, and `NODE_EXTRA_CA_CERTS`, in which users of Pi have their company's CA.
    fn roots(&self) -> &[CertificateDer<'static>] {
        self.roots.get_or_init(|| {
            let mut roots = rustls_native_certs::load_native_certs().certs;
            let extra = env::var_os("NODE_EXTRA_CA_CERTS").and_then(|path| CertificateDer::pem_file_iter(path).ok());
            roots.extend(extra.into_iter().flatten().flatten());
            roots
        })
    }

    fn client_config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots().iter().cloned());
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        Ok(Arc::new(config))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds without CMake")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// The host as a certificate names it: an IPv6 address has no brackets.
fn bare(host: &Host) -> String {
    host.address().map_or_else(|| host.to_string(), |address| address.to_string())
}

pub(crate) fn pem(certificate: &CertificateDer<'_>) -> String {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
