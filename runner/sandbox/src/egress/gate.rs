//! One zone's decisions. Each is recorded before it takes effect, and each failure is kept for the model.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use picket_policy::{Decision, Endpoint, HostPattern, Policy, Remedy, RequestPath, Secret, Variable, Verdict, ZoneId};
use picket_trust::approval::{self, Denial};
use picket_trust::audit::{self, Event};
use picket_trust::network::without_keys;
use picket_trust::user::Topic;

use super::Shared;
use super::error::EgressError;

/// How many different failures are kept for the model, and how much of a path is quoted or recorded.
const NOTES: usize = 8;
const QUOTED_CHARS: usize = 2000;
const MOST_TRIED: usize = 64;

pub(super) enum Reach {
    /// What the run's policy grants.
    Policy,
    /// Nothing: the zone of a restricted project.
    Nothing,
    /// Only these hosts, and only as far as `policy` grants them: a package's installation.
    Sources { sources: Vec<HostPattern>, policy: Arc<Policy> },
}

/// An endpoint that may be dialled, at these addresses alone. Only [`Gate::admit`] makes one.
pub(super) struct Route {
    endpoint: Endpoint,
    addresses: Vec<IpAddr>,
}

impl Route {
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn addresses(&self) -> &[IpAddr] {
        &self.addresses
    }
}

pub(super) struct Gate {
    pub shared: Arc<Shared>,
    pub zone: ZoneId,
    reach: Reach,
    notes: Mutex<VecDeque<(Instant, String)>>,
    /// The run's policy as it was last seen, and what holds in this zone under it.
    inside: Mutex<Option<(Arc<Policy>, Arc<Policy>)>>,
    /// The registries from which it may download.
    downloads: Mutex<Vec<HostPattern>>,
    /// The first endpoints that were denied.
    pub tried: Mutex<BTreeSet<String>>,
    pub has_private_paths: AtomicBool,
    pub expects_interception: bool,
}

impl Gate {
    pub fn new(shared: Arc<Shared>, zone: ZoneId, reach: Reach, expects_interception: bool) -> Self {
        let (notes, inside, downloads, tried, has_private_paths) = Default::default();
        Self { shared, zone, reach, notes, inside, downloads, tried, has_private_paths, expects_interception }
    }

    pub fn allow_downloads(&self, hosts: Vec<HostPattern>) {
        let mut inside = self.inside.lock();
        let known = &mut *self.downloads.lock();
        known.extend(hosts.into_iter().filter(|host| !known.contains(host)).collect::<Vec<_>>());
        *inside = None;
    }

    pub fn policy(&self) -> Arc<Policy> {
        let whole = match &self.reach {
            Reach::Policy => self.shared.policy.get(),
            Reach::Nothing => return Arc::default(),
            Reach::Sources { policy, .. } => policy.clone(),
        };
        let known = &mut *self.inside.lock();
        known.take_if(|(seen, _)| !Arc::ptr_eq(seen, &whole));
        known
            .get_or_insert_with(|| {
                (whole.clone(), Arc::new(whole.inside(self.zone).with_downloads(&self.downloads.lock())))
            })
            .1
            .clone()
    }

    pub fn forwards(&self) -> Vec<u16> {
        match self.reach {
            Reach::Policy => self.policy().network.forward.iter().map(|port| port.value).collect(),
            Reach::Nothing | Reach::Sources { .. } => Vec::new(),
        }
    }

    /// The secrets whose placeholders this zone gets.
    pub fn secrets(&self) -> Vec<(Variable, Secret)> {
        self.policy().secrets.iter().map(|(name, secret)| (name.clone(), secret.value.clone())).collect()
    }

    pub fn secrets_for(&self, endpoint: &Endpoint) -> Vec<(Variable, Secret)> {
        let mut secrets = self.secrets();
        secrets.retain(|(_, secret)| secret.hosts.iter().any(|host| host.grants_access_to(endpoint)));
        secrets
    }

    /// Policy and the user come first, then the lookup, then each address that it gave.
    pub async fn admit(&self, endpoint: &Endpoint, scheme: &str) -> Result<Route, EgressError> {
        let verdict = self.connection(endpoint);
        let request = approval::Request { verdict, topic: Topic::Network, zone: self.zone, detail: String::new() };
        let approval = match self.shared.approvals.check(request).await {
            Ok(approval) => approval,
            Err(denial) => return Err(self.record_denial(endpoint, None, denial)),
        };
        let resolved = self.shared.dialer.resolve(endpoint, scheme).await;
        let policy = self.policy();
        let addresses = resolved.as_deref().unwrap_or_default();
        // One bad address refuses the name: an upstream proxy would choose among them unseen.
        let mut verdicts = addresses.iter().map(|address| policy.address(endpoint, *address));
        if let Some(verdict) = verdicts.find(|verdict| !verdict.is_allowed()) {
            return Err(self.deny(endpoint, None, &verdict));
        }
        self.record(endpoint, None, audit::Verdict::allowed(approval.rule))?;
        let addresses = resolved.map_err(|cause| EgressError::Unreachable { endpoint: endpoint.clone(), cause })?;
        Ok(Route { endpoint: endpoint.clone(), addresses })
    }

    /// Judges one request on a route. Where policy asks, the user has answered for the whole route.
    pub fn admit_request(&self, route: &Route, method: &str, path: &RequestPath) -> Result<(), EgressError> {
        let verdict = self.policy().request(&route.endpoint, method, path);
        let request = format!("{method} {}", path.as_str());
        let request = Some(shortened(&if self.has_private_paths.load(Ordering::Relaxed) {
            without_keys(&request)
        } else {
            request
        }));
        let rule = match verdict.decision {
            Decision::Deny => return Err(self.deny(&route.endpoint, request, &verdict)),
            Decision::Ask => "the user approved the connection".to_owned(),
            Decision::Allow => verdict.reason(),
        };
        self.record(&route.endpoint, request, audit::Verdict::allowed(rule))
    }

    /// Denies what a zone did on a route, by a rule of Picket's own.
    pub fn refuse(&self, endpoint: &Endpoint, what: &str, rule: &str) -> EgressError {
        self.deny(endpoint, None, &Verdict::refusal(format!("{} to {endpoint}", shortened(what)), rule, None))
    }

    /// Keeps a failure for the model. The user hears of those that only they can mend.
    pub fn note_failure(&self, error: &EgressError) {
        let text = error.to_string();
        if matches!(error, EgressError::Audit(_) | EgressError::Secret(_) | EgressError::ServerTls { .. }) {
            self.shared.approvals.tell(Topic::Network, &text);
        }
        self.note(shortened(&text));
    }

    pub fn note(&self, text: String) {
        let mut notes = self.notes.lock();
        notes.retain(|(_, earlier)| *earlier != text);
        if notes.len() == NOTES {
            notes.pop_front();
        }
        notes.push_back((Instant::now(), text));
    }

    pub fn notes_since(&self, since: Instant) -> Vec<String> {
        self.notes.lock().iter().filter(|(when, _)| *when >= since).map(|(_, text)| text.clone()).collect()
    }

    fn connection(&self, endpoint: &Endpoint) -> Verdict {
        match &self.reach {
            Reach::Nothing => Verdict::refusal(
                endpoint.to_string(),
                "a restricted project's extensions have no network",
                Some(Remedy::Run("pi trust allow".to_owned())),
            ),
            Reach::Sources { sources, .. } if !sources.iter().any(|source| source.grants_access_to(endpoint)) => {
                Verdict::refusal(endpoint.to_string(), "an installation reaches only the package's source", None)
            }
            Reach::Policy | Reach::Sources { .. } => self.policy().connection(endpoint),
        }
    }

    fn deny(&self, endpoint: &Endpoint, request: Option<String>, verdict: &Verdict) -> EgressError {
        let denial = Denial::from(&Verdict { subject: shortened(&verdict.subject), ..verdict.clone() }).of(self.zone);
        self.shared.approvals.tell(Topic::Network, &denial.message);
        self.record_denial(endpoint, request, denial)
    }

    fn record_denial(&self, endpoint: &Endpoint, request: Option<String>, denial: Denial) -> EgressError {
        if let Some(mut tried) = Some(self.tried.lock()).filter(|tried| tried.len() < MOST_TRIED) {
            tried.insert(endpoint.to_string());
        }
        self.record(endpoint, request, audit::Verdict::denied(&denial.rule)).err().unwrap_or(denial.into())
    }

    fn record(&self, endpoint: &Endpoint, request: Option<String>, verdict: audit::Verdict) -> Result<(), EgressError> {
        let (zone, host, port) = (self.zone, endpoint.host.to_string(), endpoint.port);
        Ok(self.shared.audit.record(Event::Connection { zone, host, port, request, verdict })?)
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(QUOTED_CHARS).collect()
}
