//! Loads a project's extensions, and nothing else, to see what they register.

use picket_agent::extensions::{Occasion, Summary};
use picket_agent::settings::SettingsStore;
use picket_policy::Level;
use picket_trust::project::Project;

use crate::Run;
use crate::error::{Result, RunError};
use crate::inputs::Inputs;
use crate::plan::{Depth, Plan};
use crate::review::LINGER;
use crate::site::Purpose;

impl Run {
    /// Runs `project`'s extension factories in a restricted zone. Nothing is installed or stored.
    pub async fn probe(&self, project: &Project) -> Result<Vec<Summary>> {
        let (place, decision) = (self.place(project.path())?, self.trust.probe(project.clone())?);
        if decision.level() == Level::Denied {
            return Err(RunError::NoProbe);
        }
        if decision.resources().is_none() {
            return Ok(Vec::new());
        }
        let inputs =
            Inputs { decisions: vec![decision], ..Inputs::bare(self, place, SettingsStore::load(&self.paths, None)?)? };
        let plan = Plan::of(self, inputs, Depth::Whole)?;
        if plan.zones.values().all(|zone| zone.code.files.is_empty()) {
            plan.warnings.into_iter().for_each(|text| self.front.user.warn(picket_trust::user::Topic::General, text));
            return Ok(Vec::new());
        }
        let site = self.start(&mut None, plan, Occasion::Startup, Purpose::Probe).await?;
        tokio::time::sleep(LINGER).await;
        let mut summaries = site.parts.extensions.summary();
        for summary in &mut summaries {
            summary
                .refused
                .extend(site.egress.tried(summary.zone).iter().map(|endpoint| format!("connect({endpoint})")));
        }
        Ok(summaries)
    }
}
