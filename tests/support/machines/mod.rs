//! Engines and clusters that a test starts for itself. Each has its own network, so the test reaches it through a relay.

pub mod cluster;
pub mod engine;
pub mod far;
pub mod relay;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub type Authority = CertifiedIssuer<'static, KeyPair>;

pub fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate for the loopback and for a cluster's API, and its key, both in PEM.
pub fn issue(by: &Authority) -> [String; 2] {
    let (key, names) = (KeyPair::generate().unwrap(), ["localhost", "127.0.0.1", "10.96.0.1"].map(str::to_owned));
    [CertificateParams::new(names).unwrap().signed_by(&key, by).unwrap().pem(), key.serialize_pem()]
}

fn script(name: &str) -> std::path::PathBuf {
    super::installed::repository().join("tests/support/machines").join(name)
}
