//! An engine that is reached over TCP.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, UnixStream};
use tokio::runtime::Runtime;

use super::isolation::isolation_holds;
use crate::support::engine::docker;
use crate::support::world::World;

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(by: &CertifiedIssuer<'static, KeyPair>) -> (rcgen::Certificate, KeyPair) {
    let key = KeyPair::generate().unwrap();
    (CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, by).unwrap(), key)
}

/// Serves the real engine on a loopback port, to clients whose certificates `trusted` has signed.
#[expect(deprecated, reason = "ring is the provider that the product has")]
fn behind_tls(world: &World, runtime: &Runtime, trusted: &CertifiedIssuer<'static, KeyPair>) -> String {
    let host = docker(world, &["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
    let socket = host.trim().trim_start_matches("unix://").to_owned();
    let ((certificate, key), mut roots) = (issue(trusted), RootCertStore::empty());
    roots.add(trusted.der().clone()).unwrap();
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap())
        .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = format!("tcp://localhost:{}", listener.local_addr().unwrap().port());
    runtime.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (acceptor, socket) = (acceptor.clone(), socket.clone());
            tokio::spawn(async move {
                let mut client = acceptor.accept(client).await?;
                tokio::io::copy_bidirectional(&mut client, &mut UnixStream::connect(socket).await?).await
            });
        }
    });
    address
}

#[test]
fn an_engine_is_reached_over_tls_with_a_client_certificate() {
    let (mut world, runtime) = (World::new(), Runtime::new().unwrap());
    let (ours, strangers) = (authority("ours"), authority("a stranger's"));
    let host = behind_tls(&world, &runtime, &ours);
    let key = hex::encode(Sha256::digest("far"));
    let folder = world.home.join(".docker/contexts/tls").join(&key).join("docker");
    let outfit = |world: &World, trusting: &CertifiedIssuer<KeyPair>, signed_by| {
        let (certificate, key) = issue(signed_by);
        world.write(folder.join("ca.pem"), trusting.pem());
        world.write(folder.join("cert.pem"), certificate.pem());
        world.write(folder.join("key.pem"), key.serialize_pem());
    };
    world.set_env("DOCKER_HOST", &host);
    world.set_env("DOCKER_TLS_VERIFY", "1");
    world.set_env("DOCKER_CERT_PATH", &folder);
    world.pi(&["image", "status"]).fails("over TLS").says("ca.pem");
    outfit(&world, &strangers, &ours);
    world.pi(&["image", "status"]).fails("over TLS").says("UnknownIssuer");
    outfit(&world, &ours, &strangers);
    world.pi(&["image", "status"]).fails("over TLS");
    outfit(&world, &ours, &ours);
    isolation_holds(&mut world, World::pi);

    world.env.retain(|(name, _)| !name.to_string_lossy().starts_with("DOCKER_"));
    let context = json!({ "Name": "far", "Endpoints": { "docker": { "Host": host } } });
    world.write(world.home.join(".docker/contexts/meta").join(key).join("meta.json"), context.to_string());
    world.set_env("DOCKER_CONTEXT", "far");
    world.pi(&["image", "status"]).ok();
}

#[test]
fn plain_text_beyond_loopback_is_refused_before_any_connection() {
    let mut world = World::without_image();
    for host in
        ["tcp://engine.invalid:2375", "http://192.0.2.1:2375", "tcp://localhost.invalid", "tcp://[2001:db8::1]:1"]
    {
        world.set_env("DOCKER_HOST", host);
        let mut isolated = world.program("unshare");
        crate::support::world::run(isolated.args(["-rn", crate::support::world::PI, "image", "status"]))
            .fails("plain text")
            .says("DOCKER_TLS_VERIFY=1");
    }
}

#[test]
fn no_cpu_limit_is_sent_unless_policy_sets_one() {
    let world = World::new();
    let _model = world.script([]);
    let mut rpc = crate::support::rpc::Rpc::start(&world, &[]);
    rpc.call(json!({"type": "bash", "command": "true"}));
    let container = crate::support::engine::container_of(&world, "tools");
    assert_eq!(docker(&world, &["inspect", "--format", "{{.HostConfig.NanoCpus}}", &container]).trim(), "0");
}
