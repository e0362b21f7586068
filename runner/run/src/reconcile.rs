//! The only way in which a site changes: its start, a reload, a revocation, and its end.
//!
//! Calls wait meanwhile. The new rules take effect first, so a tightening holds whatever fails later. Calls go ahead
//! again only once every gate that must be up is.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use picket_agent::extensions::{Occasion, ZoneCode};
use picket_image::ZoneHandle;
use picket_policy::{Level, Policy, Tier, ZoneId};
use picket_trust::audit::Event;
use picket_trust::user::{Notice, Severity, Topic};
use sha2::{Digest, Sha256};

use crate::error::{Result, RunError};
use crate::ground::Ground;
use crate::plan::{Plan, Role, ZonePlan};
use crate::run::Setting;
use crate::site::{Applied, Purpose, Site, Slot, team_models};
use crate::zones::Guarded;

const REFIT_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Change<'a> {
    pub setting: &'a Setting,
    pub site: &'a Site,
    pub applied: &'a mut Applied,
}

impl Change<'_> {
    /// Returns the gates that have left the plan without the user's word. Calls are blocked until they give it.
    pub async fn reconcile(&mut self, plan: Arc<Plan>, occasion: Occasion) -> Result<Vec<PathBuf>> {
        if self.applied.is_closed {
            return Err(RunError::Over);
        }
        let (site, extensions) = (self.site, &self.site.parts.extensions);
        let changing = extensions.begin_change();
        self.note_gates();
        let hosts = |policy: &Policy| ["network.", "zones."].map(|keys| policy.canonical_text_of(keys));
        let network = hosts(&site.policy.get());
        let rules = self.take_rules(&plan);
        self.publish(&plan).await;
        let ground = self.ground(&plan).await?;
        if network != hosts(plan.policy()) {
            ground.warden.wake().await?;
            // A zone that does not take this up only lacks what it was granted.
            let _ = tokio::time::timeout(REFIT_TIME, site.egress.refit()).await;
        }
        let failures = self.load_zones(&plan, &ground, occasion).await?;
        if plan.is_early {
            return rules.map(|()| Vec::new());
        }

        self.seat_servers(&plan).await;
        if site.purpose == Purpose::Agent
            && let Err(failure) = site.parts.inference.discover_llama_models().await
        {
            self.setting.front.user.warn(Topic::General, failure.message);
        }
        self.note_gates();
        let absent = site.gates.lock().absent(&plan, &extensions.loaded());
        let broken = absent.broken.iter().map(|gate| format!("the gate {} did not load", gate.display()));
        let vanished = absent.vanished.iter().map(|gate| format!("the gate {} is gone", gate.display()));
        let missing: Vec<_> = plan.missing.iter().cloned().chain(broken).chain(vanished).collect();
        let missing = (!missing.is_empty() && matches!(site.purpose, Purpose::Agent))
            .then(|| format!("{}. Mend or remove it on the host, then run /reload", missing.join("; ")));
        let blocked = missing.iter().map(|missing| format!("Every call is blocked: {missing}"));
        for text in failures.into_iter().chain(blocked) {
            self.setting.front.user.tell(Notice { topic: Topic::General, severity: Severity::Error, text });
        }
        changing.end(missing);
        rules.map(|()| absent.vanished)
    }

    /// Stops every zone, then checks what they left behind.
    pub async fn close(&mut self) -> Result<()> {
        let (site, plan) = (self.site, self.site.plan());
        self.note_gates();
        self.applied.is_closed = true;
        site.parts.extensions.close();
        let had_code = !site.parts.extensions.loaded().is_empty() || !site.parts.mcp.enabled().is_empty();
        site.parts.mcp.configure(None, false);
        self.applied.port_offers = None;
        site.here.ports.close();
        let ground = site.here.ground.lock().take();
        let Some(ground) = ground else { return Ok(()) };
        ground.close(self.setting).await?;
        site.here.checkpoints.close(had_code).await;
        for (folder, text) in std::mem::take(&mut self.applied.kept) {
            let now = plan.view().root().read_text(&folder.join(".pi/policy.toml"));
            self.setting.trust.keep_policy(&folder, &text, !now.is_ok_and(|now| now.as_ref() == Some(&text)))?;
        }
        for decision in &plan.inputs.decisions {
            self.setting.trust.report_changes(decision, &*self.setting.front.user)?;
        }
        ground.warden.sandbox.failure().map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Everything that needs no container. What narrows comes before what can fail.
    fn take_rules(&mut self, plan: &Arc<Plan>) -> Result<()> {
        let (site, parts, before) = (self.site, &self.site.parts, self.site.policy.get());
        site.policy.set(plan.policy().clone());
        self.setting.ledger.limit(&plan.policy().budget);
        if !only_adds_hosts(&before, plan.policy()) {
            site.egress.hang_up();
        }
        site.team_models.set(team_models(plan));
        let is_later = std::mem::replace(&mut self.applied.has_changed_before, true);
        if plan.is_early {
            return Ok(());
        }
        site.here.plan.set(plan.clone());
        parts.trust.set(plan.inputs.level());
        parts.resources.set(plan.resources.clone());
        let is_wanted = |zone: &ZoneId| plan.zones.get(zone).is_some_and(|it| self.wants(*zone, it));
        for zone in self.applied.zones.keys().copied().filter(|zone| !is_wanted(zone)).collect::<Vec<_>>() {
            parts.extensions.revoke(zone, "it is no longer a part of the run");
            self.applied.zones.remove(&zone).inspect(|slot| slot.zone.stop("it is no longer a part of the run"));
        }
        let has_same_grants = |zone| {
            self.applied.zones.get(&zone).zip(plan.zones.get(&zone)).is_some_and(|(slot, it)| slot.grants == it.grants)
        };
        parts.mcp.keep_to(has_same_grants);
        parts.settings.replace(&plan.settings)?;

        let (user, mut said) = (&self.setting.front.user, HashSet::new());
        let keys = plan.policy().sandbox.env.iter().filter(|name| parts.inference.is_key_variable(name.value.as_str()));
        let withheld = keys.map(|name| {
            format!("sandbox.env = {} ({}) is ignored: it holds a provider's key", name.value, name.source)
        });
        for warning in plan.warnings.iter().cloned().chain(withheld).filter(|text| said.insert(text.clone())) {
            user.warn(Topic::General, warning);
        }
        self.setting
            .audit
            .record(Event::Policy { digest: hex::encode(Sha256::digest(plan.policy().canonical_text())) })?;
        self.keep_policies(plan)?;
        Ok(if is_later { parts.inference.reload() } else { Ok(()) }?)
    }

    async fn publish(&self, plan: &Plan) {
        if !plan.is_early && matches!(self.site.purpose, Purpose::Agent | Purpose::Shell) {
            let wanted: Vec<_> = plan.policy().network.publish.iter().map(|port| port.value).collect();
            for error in self.site.here.ports.set(&wanted, self.site.tools.clone()).await {
                self.setting.front.user.warn(Topic::Network, error.to_string());
            }
        }
    }

    /// A zone could rewrite a policy that no grant has a copy of.
    fn keep_policies(&mut self, plan: &Plan) -> Result<()> {
        for folder in plan.inputs.place.folders.iter().filter(|_| !self.site.purpose.is_trial()) {
            let approved = folder.restrictions.approved.as_ref().and_then(|approved| approved.policy.as_ref());
            let present = folder.restrictions.present.as_ref().filter(|present| present.file.restricts_paths());
            let Some(present) = present.filter(|present| approved.is_none_or(|it| it.text != present.text)) else {
                continue;
            };
            let kept = (folder.path.clone(), present.text.clone());
            if !self.applied.kept.contains(&kept) {
                self.setting.trust.keep_policy(&kept.0, &kept.1, true)?;
                self.applied.kept.push(kept);
            }
        }
        Ok(())
    }

    /// The old ground's last check comes before the new one's baseline, so nothing planted counts as the user's.
    async fn ground(&mut self, plan: &Plan) -> Result<Arc<Ground>> {
        if let Some(old) = self.site.here.ground() {
            if old.view.is(plan.view()) {
                return Ok(old);
            }
            let ended = old.warden.census_of(ZoneId::TOOLS).await.unwrap_or_default().processes;
            old.warden.sandbox.renew("the sandbox's policy has changed");
            if !ended.is_empty() {
                self.setting
                    .front
                    .user
                    .warn(Topic::Sandbox, format!("The sandbox starts afresh. That ended: {}", ended.join("; ")));
            }
            self.site.tools.set(None);
            self.applied.zones.values_mut().for_each(|slot| slot.reading = None);
            old.close(self.setting).await?;
            *self.site.here.ground.lock() = None;
        }
        let ground = Arc::new(Ground::open(self.setting, self.site, plan).await?);
        *self.site.here.ground.lock() = Some(ground.clone());
        Ok(ground)
    }

    fn wants(&self, id: ZoneId, zone: &ZonePlan) -> bool {
        match self.site.purpose {
            Purpose::Probe | Purpose::Review => zone.role == Role::Whole && !zone.code.files.is_empty(),
            Purpose::Shell if id != ZoneId::TOOLS => false,
            Purpose::Servers => !zone.servers.is_empty(),
            Purpose::Agent if !zone.servers.is_empty() => true,
            Purpose::Listing if zone.role != Role::Whole => false,
            _ => id == ZoneId::TOOLS || !zone.code.files.is_empty(),
        }
    }

    /// Starts the zones side by side, and says what did not load. At the start, trusted code that fails is an error.
    async fn load_zones(&mut self, plan: &Plan, ground: &Ground, occasion: Occasion) -> Result<Vec<String>> {
        let (site, mut loads) = (self.site, Vec::new());
        for (&id, zone) in plan.zones.iter().rev() {
            let is_wanted = if plan.is_early { !zone.code.files.is_empty() } else { self.wants(id, zone) };
            if !is_wanted {
                continue;
            }
            let (handle, replaced, is_current) = self.slot(plan, ground, id, zone);
            // A zone with nothing but MCP servers starts when one of them does.
            let has_code = !zone.code.files.is_empty() && site.purpose != Purpose::Servers;
            if has_code || (id == ZoneId::TOOLS && site.purpose == Purpose::Agent) {
                handle.running();
            }
            if id == ZoneId::TOOLS {
                site.tools.set(Some(handle.clone()));
            }
            if !has_code {
                replaced.inspect(|replaced| replaced.stop("its grants have changed"));
            } else if !is_current {
                loads.push(load(site, id, zone, handle, replaced, occasion));
            }
        }
        let has_servers = plan.zones.values().any(|zone| !zone.servers.is_empty());
        let checkpoints = &site.here.checkpoints;
        if (has_servers || !loads.is_empty())
            && site.purpose == Purpose::Agent
            && checkpoints.watch(site.here.ground()).await
        {
            checkpoints.made().await;
        }
        let loaded: Result<Vec<_>> = join_all(loads).await.into_iter().collect();
        match &plan.inputs.team_code.gaps {
            gaps if occasion == Occasion::Startup && !gaps.is_empty() && site.purpose == Purpose::Agent => {
                Err(RunError::Extensions { problems: gaps.clone(), way_out: way_out(Tier::Team) })
            }
            _ => Ok(loaded?.concat()),
        }
    }

    /// The zone for these grants, the one that it replaces, and whether it has this reading's code already.
    fn slot(
        &mut self,
        plan: &Plan,
        ground: &Ground,
        id: ZoneId,
        zone: &ZonePlan,
    ) -> (Arc<Guarded>, Option<Arc<Guarded>>, bool) {
        let (grants, reading) = (&zone.grants, Some(plan.inputs.reading));
        if let Some(slot) =
            self.applied.zones.get_mut(&id).filter(|slot| slot.reading.is_some() && slot.grants == *grants)
        {
            return (slot.zone.clone(), None, std::mem::replace(&mut slot.reading, reading) == reading);
        }
        if id == ZoneId::USER && !self.setting.options.ephemeral {
            let advice = picket_sandbox::import::first_run_advice(&self.setting.paths);
            advice.into_iter().for_each(|text| {
                self.setting.front.user.tell(Notice { topic: Topic::Sandbox, severity: Severity::Info, text })
            });
        }
        let passed = grants.variables.iter().filter(|name| !self.site.parts.inference.is_key_variable(name));
        let env = passed.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        // As in Pi, extensions learn of `--offline` from the variable.
        let env = env.chain(self.setting.is_offline().then(|| ("PI_OFFLINE".to_owned(), "1".to_owned()))).collect();
        let zone =
            Arc::new(ground.zone(plan, id, grants, env, self.site.egress.for_zone(id, grants.level, &grants.network)));
        let replaced = self.applied.zones.insert(id, Slot { grants: grants.clone(), zone: zone.clone(), reading });
        (zone, replaced.map(|slot| slot.zone), false)
    }

    /// Gates may be registered late, so this comes before each change as well as after it.
    fn note_gates(&self) {
        let (plan, loaded) = (self.site.plan(), self.site.parts.extensions.loaded());
        self.site.gates.lock().note(&plan, &loaded);
        for (id, zone) in plan.zones.iter().filter(|_| !self.site.purpose.is_trial()) {
            let gates =
                loaded.iter().filter(|(zone, _, is_gate)| zone == id && *is_gate).map(|(_, path, _)| path.clone());
            if let Some(Err(error)) =
                zone.project.as_ref().map(|project| self.setting.trust.note_gates(project, gates.collect()))
            {
                self.setting.front.user.warn(Topic::Trust, error.to_string());
            }
        }
    }
}

async fn load(
    site: &Site,
    id: ZoneId,
    zone: &ZonePlan,
    handle: Arc<Guarded>,
    replaced: Option<Arc<Guarded>>,
    occasion: Occasion,
) -> Result<Vec<String>> {
    let (level, files) = (zone.grants.level, zone.code.files.clone());
    let (gates_only, is_apart) = (zone.role != Role::Whole, site.policy.get().sets_apart(id).is_some());
    let attaching = site.parts.extensions.attach(ZoneCode { zone: id, level, handle, files, gates_only, is_apart });
    // The old container has grants that are gone, so it ends as soon as its extensions are detached.
    let stop = async { replaced.inspect(|replaced| replaced.stop("a reload brought other code")) };
    let (attached, _) = futures::join!(attaching, stop);
    // A gate that has never loaded is not known to be one, so a run does not start without any trusted extension.
    let is_vital = occasion == Occasion::Startup
        && site.purpose != Purpose::Review
        && level == Level::Trusted
        && zone.role != Role::Approved;
    let problems: Vec<_> = match attached {
        Err(cause) if is_vital => return Err(RunError::ZoneDown { zone: id, cause }),
        Err(cause) => vec![format!("The {id} zone's extensions did not load: {cause}")],
        Ok(failed) => {
            failed.iter().map(|it| format!("the extension {} did not load: {}", it.path.display(), it.error)).collect()
        }
    };
    if is_vital && !problems.is_empty() {
        return Err(RunError::Extensions { problems, way_out: way_out(id.tier) });
    }
    Ok(problems)
}

fn way_out(tier: Tier) -> &'static str {
    match tier {
        Tier::Team => "Ask the profile's author to fix it",
        Tier::Project => "Fix it, or start with --no-approve",
        Tier::User | Tier::Tools => "Fix it, or start without it: --no-extensions",
    }
}

/// Whether every connection that `before` allows is one that `after` allows in the same way.
fn only_adds_hosts(before: &Policy, after: &Policy) -> bool {
    let keeps = |key| {
        before.canonical_text_of(key).lines().all(|rule| after.canonical_text_of(key).lines().any(|kept| kept == rule))
    };
    let others = ["network.deny", "network.unlisted", "secrets."];
    ["network.allow", "network.forward", "zones."].into_iter().all(keeps)
        && others.iter().all(|key| before.canonical_text_of(key) == after.canonical_text_of(key))
}
