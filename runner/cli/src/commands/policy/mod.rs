//! `pi policy`: write, check and question the policy.

pub mod allow;
mod explain;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use picket_policy::{Layer, Place, Policy, PolicyFile, Preset, Requests};
use picket_run::layers::{Layers, read};
use picket_sandbox::workspace::Workspace;
use picket_trust::approval::user_policy_path;
use picket_trust::audit::Audit;
use picket_trust::files;
use picket_trust::paths::Paths;
use picket_trust::project::Trust;
use serde_json::json;

use crate::input::current_folder;
use crate::output::{self, Format};

const PROJECT_FILE: &str = ".pi/policy.toml";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a policy file to start from
    Init {
        /// default, strict or ci
        #[arg(long, value_name = "NAME", default_value = "default")]
        preset: Preset,
        /// Where to write it [default: ~/.pi/agent/policy.toml]
        file: Option<PathBuf>,
    },
    /// Print the merged policy for this folder, with each value's source
    Show,
    /// Check one file, or every layer that applies to this folder
    Check {
        file: Option<PathBuf>,
        /// The layer that FILE is for [default: from its path, else team]
        #[arg(long, requires = "file", value_parser = ["system", "team", "user", "project"])]
        layer: Option<String>,
    },
    /// Say what policy decides about a URL, host, path, tool or model, and by which rule
    Explain(explain::Args),
    /// Add a grant to your own policy file
    Allow(allow::Args),
    /// Print the JSON Schema of a policy file, for editors
    Schema,
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Init { preset, file } => init(preset, &file.unwrap_or_else(|| user_policy_path(paths)), args.format)?,
        Command::Show => show(&InForce::here(paths)?, args.format)?,
        Command::Check { file: Some(file), layer } => check_file(&file, layer.as_deref(), paths, args.format)?,
        Command::Check { file: None, .. } => {
            let here = InForce::here(paths)?;
            here.check_projects()?;
            report_check("Every layer is valid.", &here.policy, args.format)?;
        }
        Command::Explain(explain) => explain::run(&explain, &InForce::here(paths)?, paths, args.format)?,
        Command::Allow(allow) => allow::run(allow, paths, args.format).await?,
        Command::Schema => output::json(&picket_policy::json_schema())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The policy that a run in the current folder would have, with no flag and no question.
pub struct InForce {
    pub policy: Policy,
    workspace: Workspace,
    /// The projects' policy files that no stored decision covers. The working folder's own comes last.
    unloaded: Vec<PathBuf>,
}

impl InForce {
    pub fn here(paths: &Paths) -> anyhow::Result<Self> {
        let trust = Trust::new(paths, &Audit::new(paths));
        let place = picket_run::Place::find(&current_folder()?, paths, &trust)?;
        let (policy, unloaded) = place.stored_policy(&trust)?;
        Ok(Self { policy, workspace: place.workspace, unloaded })
    }

    /// Fails when a project's file is broken, whether it loads or not.
    fn check_projects(&self) -> anyhow::Result<()> {
        let folders =
            self.workspace.cwd.ancestors().take_while(|folder| folder.starts_with(self.workspace.root.root()));
        for path in folders.map(|folder| folder.join(PROJECT_FILE)) {
            self.workspace
                .root
                .read_text(&path)?
                .map(|text| PolicyFile::parse(Layer::Project, &path, &text))
                .transpose()?;
        }
        Ok(())
    }
}

fn init(preset: Preset, file: &Path, format: Format) -> anyhow::Result<()> {
    let is_new = fs::symlink_metadata(file).is_err();
    ensure!(is_new, "{} exists already. Edit it, or remove it and run this again", file.display());
    files::write_atomic(file, preset.text().as_bytes())?;
    format.report(&json!({ "path": file }), || output::line(format!("Wrote {}", file.display())))
}

fn show(InForce { policy, unloaded, .. }: &InForce, format: Format) -> anyhow::Result<()> {
    let entries = policy.entries();
    format.report(&json!({ "values": entries, "ignored": policy.ignored, "notLoaded": unloaded.last() }), || {
        let rows = entries.iter().map(|entry| [entry.key.clone(), entry.value.clone(), entry.source.to_string()]);
        output::table(&["KEY", "VALUE", "SOURCE"], rows);
        policy.ignored.iter().for_each(|ignored| output::warning(ignored.to_string()));
        for path in unloaded {
            output::note(format!(
                "Beyond hide and protect, {} applies only once the project is trusted. See `pi trust`.",
                path.display()
            ));
        }
    })
}

fn check_file(path: &Path, layer: Option<&str>, paths: &Paths, format: Format) -> anyhow::Result<()> {
    let whole = std::path::absolute(path)?;
    let layer = match layer {
        Some("system") => Layer::System,
        Some("user") => Layer::User,
        Some("project") => Layer::Project,
        None if whole.starts_with("/etc") => Layer::System,
        None if whole == user_policy_path(paths) => Layer::User,
        None if whole.ends_with(PROJECT_FILE) => Layer::Project,
        _ => Layer::Team,
    };
    let file = read(layer, path)?.with_context(|| format!("{} does not exist", path.display()))?;
    let policy = match layer {
        Layer::Project => {
            let cwd = current_folder()?;
            Layers::read(paths)?.merge(paths, &cwd).with_project(&file, &paths.home, Requests::Granted)
        }
        _ => Policy::merge(&[file], Place::outside_projects(&paths.home)),
    };
    report_check(&format!("{} is valid as a {layer} policy.", path.display()), &policy, format)
}

/// What is valid may still have no effect.
fn report_check(summary: &str, policy: &Policy, format: Format) -> anyhow::Result<()> {
    let mut warnings: Vec<_> = policy.ignored.iter().map(ToString::to_string).collect();
    picket_trust::profile::trust_signers(policy)?;
    warnings.extend(policy.dead_rules(&picket_agent::tools::BUILT_IN));
    for (name, secret) in &policy.secrets {
        let verdicts = secret.value.hosts.iter().filter_map(|host| Some(policy.connection(&host.endpoint()?)));
        let closed = verdicts.filter(|verdict| verdict.decision == picket_policy::Decision::Deny);
        warnings.extend(closed.map(|verdict| format!("the secret {name} is for a host that is closed. {verdict}")));
    }
    format.report(&json!({ "valid": true, "warnings": warnings }), || {
        output::line(summary);
        warnings.iter().for_each(output::warning);
    })
}
