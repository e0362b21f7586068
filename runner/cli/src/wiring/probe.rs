//! Loads a project's extensions, and nothing else, to see what they register.

use std::sync::Arc;

use anyhow::bail;
use picket_agent::extensions::Summary;
use picket_agent::host_files::HostFiles;
use picket_agent::resources::Loader;
use picket_agent::settings::SettingsStore;
use picket_policy::{Level, Zone};
use picket_trust::paths::Paths;
use picket_trust::project::Project;
use picket_trust::user::Topic;

use super::{Occasion, Run};
use crate::arguments::SandboxFlags;

/// Runs `project`'s extension factories in a restricted zone with a throw-away home. Nothing is installed or stored.
pub async fn probe(project: &Project, paths: &Paths) -> anyhow::Result<Vec<Summary>> {
    let run = Run::for_command(paths, SandboxFlags { ephemeral: true, ..SandboxFlags::default() });
    run.closing_after(summarise(&run, project)).await
}

async fn summarise(run: &Run, project: &Project) -> anyhow::Result<Vec<Summary>> {
    let cwd = project.path();
    let (workspace, profile, policy) = run.before_trust(cwd)?;
    let decision = run.trust.probe(project.clone())?;
    if decision.level() == Level::Denied {
        bail!("policy's trust.max is denied, so no code of a project runs, not even in a probe");
    }
    let Some(resources) = decision.resources() else { return Ok(Vec::new()) };
    let settings = SettingsStore::load(&run.paths, None)?;
    settings.add_project(resources)?;
    let loader = Loader {
        paths: &run.paths,
        workspace: &workspace.root,
        files: &HostFiles::for_workspace(&workspace.root, &policy, &run.paths),
        cwd,
        policy: &policy,
        settings: &settings,
        flags: &run.resource_flags(),
        team: None,
    };
    let code = loader.project_code(resources)?;
    code.warnings.iter().for_each(|warning| run.front.warn(Topic::General, warning.clone()));
    if code.files.is_empty() {
        return Ok(Vec::new());
    }
    let ground = run.ground(&workspace, &Arc::new(policy), profile.as_ref()).await?;
    ground.load(Zone::Project, Level::Restricted, &code, Occasion::Startup).await?;
    let mut summaries = ground.extensions.summary();
    for summary in &mut summaries {
        summary.path = resources.original(&summary.path).unwrap_or_else(|| summary.path.clone());
    }
    Ok(summaries)
}
