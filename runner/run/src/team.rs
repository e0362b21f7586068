//! A run keeps up with its team's profile: before it starts, and for as long as it lasts.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use picket_agent::extensions::Occasion;
use picket_agent::settings::SettingsStore;
use picket_policy::Tier;
use picket_sandbox::workspace::Workspace;
use picket_trust::audit::Audit;
use picket_trust::profile::Profiles;
use picket_trust::user::{Notice, Severity, Topic};
use picket_trust::value::host_path;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Result, RunError};
use crate::inputs::Inputs;
use crate::layers::system_layer;
use crate::plan::{Depth, Plan};
use crate::run::{Run, Setting};
use crate::site::Site;

/// A run reads the pin no more often than this, to see whether another revision has been adopted.
const PACE: Duration = Duration::from_secs(1);
/// A timer stands still while the machine sleeps, and a profile expires by the calendar.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

impl Run {
    /// Does nothing unless a profile is in use. The result follows that profile until it is dropped.
    pub(crate) async fn follow_team(&self, cwd: &Path) -> Result<Option<AbortOnDropHandle<()>>> {
        if Profiles::new(&self.paths, None).pin()?.is_none() {
            return Ok(None);
        }
        let mut said = Vec::new();
        self.keep_up(cwd, &mut said).await?;
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(follow(self.this.clone(), said)))))
    }

    /// Looks at the profile's source when that is due, and says what has not been `said`.
    async fn keep_up(&self, cwd: &Path, said: &mut Vec<String>) -> Result<()> {
        let profiles = Profiles::new(&self.paths, system_layer()?.as_ref());
        if !self.is_offline() {
            let git_path = host_path(&self.paths, Workspace::of(cwd, &self.paths)?.root.root());
            // A revision that is refused is no denial of this run's.
            if let Some(revision) = profiles.keep_up(&git_path, &Audit::new(&self.paths)).await? {
                self.inform(format!("The team profile has updated itself to revision {revision}."));
            }
        }
        for notice in profiles.notices()? {
            if !said.contains(&notice) {
                self.front.user.warn(Topic::General, said.push_mut(notice).clone());
            }
        }
        Ok(())
    }

    /// Puts the adopted revision in force: its policy, settings and extensions. No other extension is loaded again.
    async fn take_revision(&self, site: &Arc<Site>) -> Result<()> {
        let place = self.place(site.plan().cwd())?;
        let Some(profile) = place.profile.clone() else { return Ok(()) };
        let moved = |inputs: &Inputs| {
            let cap = place.base.max_trust.value;
            let decisions =
                inputs.decisions.iter().map(|it| if it.level() > cap { it.withdrawn() } else { it.clone() });
            inputs.at_least(self, inputs.carry_into(place.clone())?, decisions.collect())
        };
        let fetched = async {
            let inputs = with_team(self, moved(&site.plan().inputs)?)?;
            inputs.fetch_missing(self, None).await
        };
        // No call gets past the old gates while the packages of the new ones are fetched.
        let _waiting = site.parts.extensions.begin_change();
        self.audit.record(profile.event())?;
        fetched.await.unwrap_or_else(|error: RunError| self.front.user.warn(Topic::General, error.to_string()));
        let next = |current: Arc<Plan>| {
            let inputs = moved(&current.inputs)?;
            // Without the team's new code, the plan says so and calls are blocked.
            let inputs = with_team(self, inputs.clone()).unwrap_or(inputs);
            Ok(Arc::new(Plan::of(self, inputs, Depth::WhateverLoads)?))
        };
        // Its mounts may be the same, though other files of them are to load.
        for (_, slot) in site.applied.lock().await.zones.iter_mut().filter(|(zone, _)| zone.tier == Tier::Team) {
            slot.reading = None;
        }
        self.reconcile(site, next, Occasion::Reload).await?;
        let manifest = &profile.manifest;
        self.inform(format!("This session is now under revision {} of {}.", manifest.revision, manifest.name));
        Ok(())
    }

    fn inform(&self, text: String) {
        self.front.user.tell(Notice { topic: Topic::General, severity: Severity::Info, text });
    }
}

/// `inputs` with the settings and the code of the profile that their place has.
fn with_team(setting: &Setting, mut inputs: Inputs) -> Result<Inputs> {
    inputs.settings = SettingsStore::load(&setting.paths, inputs.place.team())?;
    inputs.team_code = inputs.load(setting, None, |loader| Ok(loader.team_code()?))?;
    inputs.team_revision = crate::inputs::revision(&inputs.place);
    Ok(inputs)
}

async fn follow(run: Weak<Run>, mut said: Vec<String>) {
    let (mut tried, mut next) = (None, None);
    loop {
        if let Some((wait, Some(change))) = next.take() {
            tokio::time::timeout(wait, change).await.ok();
        }
        tokio::time::sleep(PACE).await;
        let Some(run) = run.upgrade() else { return };
        let Some(site) = run.site() else { continue };
        let profiles = Profiles::new(&run.paths, None);
        let change = profiles.next_change();
        // What keeps a look from happening stops the next start, and is reported there.
        run.keep_up(&site.parts.cwd, &mut said).await.ok();
        let pin = profiles.pin();
        let due = pin.iter().flatten().find(|_| !run.is_offline()).map(|pin| profiles.until_look(pin));
        next = Some((due.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT), change));
        let Ok(Some(pin)) = pin else { continue };
        let is_in_force = site.plan().inputs.place.profile.as_ref().is_some_and(|it| it.digest() == pin.digest);
        if is_in_force || tried.replace(pin.digest.clone()) == Some(pin.digest) {
            continue;
        }
        // In a task of its own, so that the end of the run cannot cut a change in half.
        let change = async move {
            match run.take_revision(&site).await {
                Ok(()) | Err(RunError::Over) => {}
                Err(error) => {
                    let missing =
                        format!("the team's new revision is not in force: {error}. Mend it, then run /reload");
                    run.front.user.warn(Topic::General, format!("Every call is blocked: {missing}"));
                    site.parts.extensions.begin_change().end(Some(missing));
                }
            }
        };
        tokio::spawn(change).await.ok();
    }
}
