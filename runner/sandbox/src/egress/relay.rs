//! A zone's side of the proxy: the environment that points its programs at the relay, and the streams that come back.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use picket_image::link::{Link, Stream};
use picket_image::messages::network::{Relayed, Roots, StartRelay};
use picket_policy::{Policy, Variable};
use picket_trust::user::Topic;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_blocking};

use super::error::EgressError;
use super::gate::Gate;
use super::tunnel::Tunnel;
use super::{proxy, secrets};
use crate::{HookError, ZoneHook, ZoneSpec};

/// How many connections a zone may have open. It leaves a part of the link's streams to processes and files.
pub const CONNECTIONS: usize = 192;

/// Above the ports that Linux hands out, and far from those that development servers choose.
pub const PROXY_PORT: u16 = 61080;
/// Not under /tmp, which can be the workspace.
const BUNDLE: &str = "/dev/shm/picket-ca.pem";

const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"];
const BUNDLE_VARIABLES: [&str; 9] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// What a container must be given at its start for the network that policy grants. The rules themselves can change later.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outfit {
    secrets: Vec<Variable>,
    pub(super) intercepts: bool,
}

impl Outfit {
    /// `policy` is the one inside the zone.
    pub fn of(policy: &Policy) -> Self {
        let secrets: Vec<_> = policy.secrets.keys().cloned().collect();
        let mut rules = policy.network.allow.iter().chain(&policy.network.deny);
        Self { intercepts: !secrets.is_empty() || rules.any(|rule| rule.value.is_narrow()), secrets }
    }

    /// For a zone that starts before a project's requests are decided. Trusting the run's authority grants nothing.
    #[must_use]
    pub fn ready_for_requests(self, may_come: bool) -> Self {
        Self { intercepts: self.intercepts || may_come, ..self }
    }
}

type Bundle = JoinHandle<Result<String, EgressError>>;

pub(super) struct Relay {
    gate: Arc<Gate>,
    connections: Arc<Semaphore>,
    /// The certificates for the container that is starting. They are read while the engine works.
    bundle: Mutex<Option<Bundle>>,
}

impl Relay {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, connections: Arc::new(Semaphore::new(CONNECTIONS)), bundle: Default::default() }
    }
}

#[async_trait]
impl ZoneHook for Relay {
    async fn starting(&self, spec: &mut ZoneSpec) -> Result<(), HookError> {
        let mut set = |name: &str, value: &str| spec.env.push((name.to_owned(), value.to_owned()));
        for name in &Outfit::of(&self.gate.policy()).secrets {
            set(name.as_str(), &secrets::placeholder(name));
        }
        // A zone with no network gets the proxy too, so that it learns why, and what would allow it.
        for name in PROXY_VARIABLES {
            set(name, &format!("http://127.0.0.1:{PROXY_PORT}"));
        }
        for name in ["NO_PROXY", "no_proxy"] {
            set(name, "localhost,127.0.0.1,::1");
        }
        set("NODE_USE_ENV_PROXY", "1");
        let java =
            ["http", "https"].map(|it| format!("-D{it}.proxyHost=127.0.0.1 -D{it}.proxyPort={PROXY_PORT}")).join(" ");
        set("GRADLE_OPTS", &java);
        set("MAVEN_OPTS", &format!("{java} -Daether.connector.http.useSystemProperties=true"));
        for name in BUNDLE_VARIABLES {
            set(name, BUNDLE);
        }
        *self.bundle.lock() = read_bundle(&self.gate);
        Ok(())
    }

    async fn attached(&self, link: &Link) -> Result<(), HookError> {
        let (gate, connections, own_link) = (self.gate.clone(), self.connections.clone(), link.clone());
        link.add_acceptor(move |relayed, stream| accept(&gate, &connections, &own_link, relayed, stream));
        {
            let mut links = self.gate.shared.links.lock();
            links.retain(|(_, link)| link.why_closed().is_none());
            links.push((Arc::downgrade(&self.gate), link.clone()));
        }
        let bundle = self.bundle.lock().take().or_else(|| read_bundle(&self.gate));
        set_up(&self.gate, link, bundle).await
    }

    async fn explain(&self, since: Instant, _output: &str) -> Vec<String> {
        self.gate.notes_since(since)
    }
}

/// `None` for a zone with no network, which starts faster without.
pub(super) fn read_bundle(gate: &Arc<Gate>) -> Option<Bundle> {
    let (policy, gate) = (gate.policy(), gate.clone());
    let intercepts = gate.expects_interception || Outfit::of(&policy).intercepts;
    (intercepts || policy.has_network()).then(|| spawn_blocking(move || gate.shared.tls.bundle(intercepts)))
}

/// Gives the guest the ports and the certificates of the policy in force.
pub(super) async fn set_up(gate: &Arc<Gate>, link: &Link, bundle: Option<Bundle>) -> Result<(), HookError> {
    let pem = OptionFuture::from(bundle).await.transpose()?.transpose()?;
    let roots = Roots { path: BUNDLE.to_owned(), pem };
    // The guest keeps to the order of the link, so nobody has to wait for this answer.
    let started = link.call(StartRelay { proxy_port: PROXY_PORT, forwards: gate.forwards(), roots });
    let gate = gate.clone();
    tokio::spawn(async move {
        for problem in started.await.unwrap_or_default() {
            let text = format!("The {} zone's network lacks {problem:.200}", gate.zone);
            gate.shared.approvals.tell(Topic::Network, &text);
        }
    });
    Ok(())
}

fn accept(gate: &Arc<Gate>, connections: &Arc<Semaphore>, link: &Link, relayed: Relayed, stream: Stream) {
    let Ok(place) = connections.clone().try_acquire_owned() else {
        let text = format!("The {} zone has {CONNECTIONS} connections open, its limit. Close some.", gate.zone);
        gate.shared.approvals.tell(Topic::Network, &text);
        return gate.note(text);
    };
    let (gate, link, rules_changed) = (gate.clone(), link.clone(), gate.shared.rules_changed.lock().clone());
    tokio::spawn(async move {
        let serve = async {
            match relayed {
                Relayed::Proxy => proxy::serve(gate, Box::new(stream)).await,
                Relayed::Forward { port } => {
                    Tunnel::forward(&gate, port, Box::new(stream))
                        .await
                        .unwrap_or_else(|error| gate.note_failure(&error));
                }
            }
        };
        tokio::select! {
            () = serve => {}
            _ = link.closed() => {}
            () = rules_changed.cancelled() => {}
        }
        drop(place);
    });
}
