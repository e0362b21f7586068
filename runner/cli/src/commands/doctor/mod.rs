//! `pi doctor`: checks the configuration, the keyring, the engine and the image, then the isolation itself.

mod canaries;

use std::env;
use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use picket_agent::inference::{self, Inference};
use picket_agent::settings::SettingsStore;
use picket_policy::Policy;
use picket_run::layers::Layers;
use picket_sandbox::workspace::Workspace;
use picket_sandbox::{Engine, Finding, Sandbox, Settings, Sight};
use picket_trust::keyring::Keyring;
use picket_trust::live::Live;
use picket_trust::paths::Paths;
use serde::Serialize;
use serde_json::json;

use self::canaries::Reach;
use super::image;
use crate::console::Console;
use crate::input::current_folder;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// Picket runs, with something missing.
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    state: State,
    detail: String,
}

impl Check {
    fn new(name: &'static str, state: State, detail: impl Display) -> Self {
        Self { name, state, detail: detail.to_string() }
    }
}

#[derive(Default)]
struct Report(Vec<Check>);

impl Report {
    /// Records a step that gives a value and its description. An error is recorded as `bad`.
    fn note<T, E>(&mut self, name: &'static str, bad: State, step: Result<(T, String), E>) -> Option<T>
    where
        E: Into<anyhow::Error>,
    {
        let (value, state, detail) = match step {
            Ok((value, detail)) => (Some(value), State::Ok, detail),
            Err(error) => (None, bad, format!("{:#}", error.into())),
        };
        self.0.push(Check { name, state, detail });
        value
    }
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let canary = canaries::plant_variable()?;
    let workspace = Workspace::of(&current_folder()?, paths)?;
    let root = workspace.root.root();
    let mut report = Report::default();
    let usable =
        report.note("workspace", State::Warning, workspace.check(paths).map(|()| (root, root.display().to_string())));
    let policy = check_configuration(&mut report, paths, &workspace);
    let keyring = Keyring::new(paths).check().await;
    report.note("keyring", State::Warning, keyring.map(|()| ((), "it answers".to_owned())));

    let proved = async {
        let (sandbox, reach) = open_sandbox(&mut report, paths, &policy, root).await?;
        let checks = canaries::run(&sandbox, reach, &paths.state(), usable, &canary).await;
        let closed = sandbox.close().await;
        Some(checks.and_then(|checks| Ok(closed.map(|()| checks)?)))
    };
    match proved.await {
        Some(Ok(checks)) => report.0.extend(checks),
        Some(Err(error)) => report.0.push(Check::new("isolation", State::Failed, format!("{error:#}"))),
        None => report.0.push(Check::new("isolation", State::Failed, "not checked, since no zone can start")),
    }

    let is_healthy = report.0.iter().all(|check| check.state != State::Failed);
    args.format.report(&json!({ "ok": is_healthy, "checks": report.0 }), || {
        for Check { name, state, detail } in &report.0 {
            let state = match state {
                State::Ok => "ok",
                State::Warning => "warning",
                State::Failed => "FAILED",
            };
            output::line(format!("{state:8} {name:11} {detail}"));
        }
    })?;
    Ok(if is_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the policy for the remaining checks: the default one when the files are broken.
fn check_configuration(report: &mut Report, paths: &Paths, workspace: &Workspace) -> Arc<Policy> {
    let layers = Layers::read(paths).map(|layers| {
        let detail = format!("files read: {}", layers.files.len());
        (layers, detail)
    });
    let layers = report.note("policy", State::Failed, layers);
    let policy = layers.as_ref().map(|layers| layers.merge(paths, workspace.root.root()));
    let policy = Arc::new(policy.unwrap_or_default());
    let profile = layers.as_ref().and_then(|layers| layers.profile.as_ref());

    let settings = SettingsStore::load(paths, profile.map(|profile| profile.root()));
    let settings = report.note("settings", State::Failed, settings.map(|settings| (settings, "they parse".to_owned())));
    let warnings = settings.iter().flat_map(SettingsStore::warnings);
    report.0.extend(warnings.map(|warning| Check::new("settings", State::Warning, warning)));

    let team_models = profile.map(|profile| profile.root().join("models.json"));
    let setup = inference::Setup {
        team_models: Live::new(team_models),
        ..inference::Setup::without_zones(paths, policy.clone())
    };
    let inference = Inference::load(setup);
    let warnings = inference.iter().flat_map(Inference::new_warnings);
    report.0.extend(warnings.map(|warning| Check::new("models", State::Warning, warning)));
    report.0.push(match inference.map(|inference| (inference.available().len(), inference)) {
        Ok((0, inference)) => Check::new("models", State::Warning, inference.no_model()),
        Ok((count, _)) => Check::new("models", State::Ok, format!("{count} can be used")),
        Err(error) => Check::new("models", State::Failed, error),
    });
    policy
}

async fn open_sandbox(report: &mut Report, paths: &Paths, policy: &Policy, root: &Path) -> Option<(Sandbox, Reach)> {
    let engine = async {
        let engine = Engine::connect(paths, &policy.sandbox).await?;
        let (detail, findings) =
            (format!("{} at {}", engine.version().await?, engine.host()), engine.findings().await?);
        anyhow::Ok(((engine, findings), detail))
    };
    let (engine, findings) = report.note("engine", State::Failed, engine.await)?;
    for Finding { name, holds, is_vital, detail } in findings {
        let bad = if is_vital { State::Failed } else { State::Warning };
        report.0.push(Check::new(name, if holds { State::Ok } else { bad }, detail));
    }
    let sandbox = async {
        let (user, program, policy) = (Arc::new(Console::never_asking()), env::current_exe()?, &policy.sandbox);
        let sight = engine.sight(paths, policy, root).await?;
        let sandbox =
            Sandbox::new(engine.open(Settings { paths, policy, program, sight, is_ephemeral: false }).await?, user);
        let detail = image::describe(sandbox.backend().image());
        anyhow::Ok(((sandbox, Reach { sight, is_cluster: engine.is_cluster() }), detail))
    };
    let (sandbox, reach) = report.note("image", State::Failed, sandbox.await)?;
    if reach.sight == Sight::Far {
        report.0.push(Check::new("sight", State::Ok, "the engine cannot see your files, so runs are staged"));
    }
    Some((sandbox, reach))
}
