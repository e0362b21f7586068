//! The egress proxy. Containers have no network: the guest relays connections over the link, and they end here.
//!
//! `relay` takes a zone's streams, `proxy` reads what they ask for, and `tunnel` and `exchange` carry them. None of
//! those can dial: only `gate` makes the `Route` that `dial` takes, after policy, the user and the audit log agree.

mod dial;
mod error;
mod exchange;
mod gate;
mod meter;
mod proxy;
mod relay;
mod secrets;
mod tls;
mod tunnel;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response};
use parking_lot::Mutex;
use picket_image::link::Link;
use picket_policy::{HostPattern, Level, Policy, ZoneId};
use picket_trust::approval::Approvals;
use picket_trust::audit::Audit;
use picket_trust::live::Live;
use picket_trust::network::{NetworkError, PrivatePath, ResponseBody, ZoneNetwork};
use picket_trust::paths::Paths;
use tokio_util::sync::CancellationToken;

use crate::{HookError, ZoneHook};
use exchange::Exchanges;
use gate::{Gate, Reach};
pub use relay::{CONNECTIONS, Outfit, PROXY_PORT};
pub use secrets::placeholder;
pub(crate) use tls::pem;

/// One run's way out, for all of its zones.
#[derive(Clone)]
pub struct Egress {
    shared: Arc<Shared>,
    /// The newest gate of each zone, for the requests that the host makes in its name.
    gates: Arc<Mutex<HashMap<ZoneId, Arc<Gate>>>>,
}

struct Shared {
    policy: Live<Policy>,
    /// Ends the connections that were made under earlier rules.
    rules_changed: Mutex<CancellationToken>,
    /// The guests whose relays are running.
    links: Mutex<Vec<(Weak<Gate>, Link)>>,
    audit: Audit,
    approvals: Approvals,
    dialer: dial::Dialer,
    tls: tls::Tls,
    vault: secrets::Vault,
}

impl Egress {
    /// Reads no certificate and no secret: each is loaded when a zone first needs it.
    pub fn new(paths: &Paths, workspace: &Path, policy: Live<Policy>, audit: &Audit, approvals: &Approvals) -> Self {
        let shared = Shared {
            policy,
            rules_changed: Mutex::default(),
            links: Mutex::default(),
            audit: audit.clone(),
            approvals: approvals.clone(),
            dialer: dial::Dialer::from_env(),
            tls: tls::Tls::default(),
            vault: secrets::Vault::new(paths, workspace),
        };
        Self { shared: Arc::new(shared), gates: Arc::default() }
    }

    /// Ends every open connection, so that none outlasts the rule that allowed it.
    pub fn hang_up(&self) {
        std::mem::take(&mut *self.shared.rules_changed.lock()).cancel();
    }

    /// Gives running zones what new rules need there: a forward's port, and the host's certificates.
    pub async fn refit(&self) -> Result<(), HookError> {
        let links = self.shared.links.lock().clone();
        for (gate, link) in links.iter().filter_map(|(gate, link)| Some((gate.upgrade()?, link))) {
            relay::set_up(&gate, link, relay::read_bundle(&gate)).await?;
        }
        Ok(())
    }

    /// The hook that gives a zone its network. Below `Level::Trusted`, everything is denied.
    pub fn for_zone(&self, zone: ZoneId, level: Level, outfit: &Outfit) -> Arc<dyn ZoneHook> {
        let reach = if level == Level::Trusted { Reach::Policy } else { Reach::Nothing };
        let gate = Arc::new(Gate::new(self.shared.clone(), zone, reach, outfit.intercepts));
        self.gates.lock().insert(zone, gate.clone());
        Arc::new(relay::Relay::new(gate))
    }

    /// Lets the zone make GET requests to the user's package registries.
    pub async fn allow_downloads(&self, zone: ZoneId, hosts: Vec<HostPattern>) -> Result<(), HookError> {
        let gate = self.gates.lock().get(&zone).cloned();
        gate.inspect(|gate| gate.allow_downloads(hosts));
        self.refit().await
    }

    /// The endpoints that the zone was denied.
    pub fn tried(&self, zone: ZoneId) -> Vec<String> {
        self.gates.lock().get(&zone).map(|gate| gate.tried.lock().iter().cloned().collect()).unwrap_or_default()
    }

    /// The hook for a container that installs a package for `zone`, and reaches nothing but its `sources`.
    ///
    /// A source of the user zone's was named by the user, so it needs no rule unless `network` is locked.
    pub fn for_install(&self, zone: ZoneId, sources: Vec<HostPattern>) -> Arc<dyn ZoneHook> {
        let policy = Policy::clone(&self.shared.policy.get());
        let policy = if zone == ZoneId::USER { policy.with_named_hosts(&sources) } else { policy };
        let reach = Reach::Sources { sources, policy: Arc::new(policy) };
        Arc::new(relay::Relay::new(Arc::new(Gate::new(self.shared.clone(), zone, reach, false))))
    }
}

#[async_trait]
impl ZoneNetwork for Egress {
    async fn send(&self, zone: ZoneId, request: Request<Bytes>) -> Result<Response<ResponseBody>, NetworkError> {
        let gate = self.gates.lock().get(&zone).cloned();
        let gate = gate.ok_or_else(|| NetworkError::Denied(format!("The {zone} zone has no network.")))?;
        gate.has_private_paths.fetch_or(request.extensions().get::<PrivatePath>().is_some(), Ordering::Relaxed);
        let request = request.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync());
        let response = Exchanges::new(gate).send(request).await?.await?;
        Ok(response.map(|body| Box::pin(body.into_data_stream().map_err(io::Error::other)) as ResponseBody))
    }
}
