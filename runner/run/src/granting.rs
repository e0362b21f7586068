//! What the user allows while a session is under way.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use picket_agent::extensions::Occasion;
use picket_policy::{Grant, Published, Remedy, Table, ZoneId};
use picket_sandbox::egress::PROXY_PORT;
use picket_trust::approval::save_grants;
use picket_trust::audit::Event;
use picket_trust::user::{Notice, Question, Severity, Topic};

use crate::error::{Result, RunError};
use crate::plan::{Depth, Plan};
use crate::warden::Uses;
use crate::{Run, Site};

/// From here on are the ports that the kernel picks, as for a test's own server.
const FIRST_RANDOM_PORT: u16 = 32768;
const MOST_OFFERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    Session,
    /// In the user's policy, for this project.
    ForGood,
}

impl Run {
    /// A grant of the network's is in force on return, and restarts nothing. Any other takes a reload.
    pub async fn grant(&self, grant: Grant, term: Term) -> Result<()> {
        let site = self.site().ok_or(RunError::Over)?;
        let plan = site.plan();
        if let locked @ Remedy::Locked(_) = plan.policy().remedy(grant.clone()) {
            return Err(RunError::Locked { grant: grant.to_string(), lock: locked.to_string() });
        }
        let with_grant = |plan: &Plan| {
            let mut place = plan.inputs.place.clone();
            place.base = place.base.with_session_grants(std::slice::from_ref(&grant), &self.paths.home);
            plan.inputs.with(self, place, plan.inputs.decisions.clone(), None)
        };
        // A mount that is refused, or a port that is taken, must not be kept.
        with_grant(&plan)?;
        if let Grant::Publish(port) = grant {
            site.here.ports.open(port, site.tools.clone())?;
        }
        self.audit.record(Event::Granted { grant: grant.to_string() })?;
        let root = plan.view().root().root();
        match term {
            Term::Session => self.grants.lock().push((root.to_owned(), grant.clone())),
            Term::ForGood => save_grants(&self.paths, std::slice::from_ref(&grant), Some(root))?,
        }
        if grant.table() == Table::Network {
            let next = |current: Arc<Plan>| {
                let plan = Plan::of(self, with_grant(&current)?, Depth::WhateverLoads)?;
                Ok(Arc::new(Plan { warnings: Vec::new(), ..plan }))
            };
            self.reconcile(&site, next, Occasion::Reload).await?;
        }
        Ok(())
    }
}

/// Offers to publish each port on which a server of the tools zone has begun to listen.
pub(crate) async fn offer_ports(run: Weak<Run>, site: Weak<Site>) -> Option<()> {
    let (mut seen, mut offered) = (Vec::new(), BTreeSet::new());
    // What to wait for, and whether nothing but a use of the zone can start a server.
    let mut next: Option<(Uses, bool)> = None;
    while offered.len() < MOST_OFFERS {
        match next.take() {
            Some((mut uses, true)) => uses.next().await,
            Some((mut uses, false)) => uses.next_or_later().await,
            None => {}
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (run, site) = (run.upgrade()?, site.upgrade()?);
        let Some(ground) = site.here.ground() else { continue };
        let (policy, published) = (site.plan().policy().clone(), site.here.ports.list());
        let is_new = |port: &u16| {
            ![0, PROXY_PORT].contains(port)
                && *port < FIRST_RANDOM_PORT
                && policy.network.forward.iter().all(|forward| forward.value != *port)
                && published.iter().all(|it| it.zone != *port)
                && !policy.locks.contains_key(&Table::Network)
        };
        let (uses, is_settled) = (ground.warden.uses(), ground.warden.is_settled());
        let census = ground.warden.census_of(ZoneId::TOOLS).await;
        let is_still = is_settled && census.as_ref().is_some_and(|census| census.processes.is_empty());
        let listening = census.unwrap_or_default().ports.into_iter().filter(is_new).collect();
        // One that is gone again within a second was no server for the user.
        let before = std::mem::replace(&mut seen, listening);
        let Some(port) = seen.iter().copied().find(|port| before.contains(port) && offered.insert(*port)) else {
            next = seen.iter().all(|port| offered.contains(port)).then_some((uses, is_still));
            continue;
        };
        let question = Question {
            topic: Topic::Network,
            asker: Some(ZoneId::TOOLS),
            title: format!("A server in the sandbox listens on port {port}. Publish it as localhost:{port}?"),
            detail: "Your browser and other programs of this machine could then reach it.".to_owned(),
            choices: ["No", "For this session", "Always, in this project"].map(str::to_owned).into(),
            safe_choice: 0,
        };
        let term = match run.front.user.choose(question).await {
            Some(1) => Term::Session,
            Some(2) => Term::ForGood,
            _ => continue,
        };
        let (severity, text) = match run.grant(Grant::Publish(Published { host: port, zone: port }), term).await {
            Ok(()) => (Severity::Info, format!("The server is at http://localhost:{port}")),
            Err(error) => (Severity::Warning, error.to_string()),
        };
        run.front.user.tell(Notice { topic: Topic::Network, severity, text });
    }
    Some(())
}
