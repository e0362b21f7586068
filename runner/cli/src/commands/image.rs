//! `pi image`: builds the sandbox image and shows its state.

use std::process::ExitCode;

use picket_policy::Policy;
use picket_run::layers::Layers;
use picket_sandbox::workspace::Workspace;
use picket_sandbox::{Engine, Image, ImageSpec, SandboxError};
use picket_trust::paths::Paths;
use serde_json::json;

use crate::console::build_with_progress;
use crate::input::current_folder;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Build the image for this folder's policy, unless it exists
    Build {
        /// Also give it this name, to share it with a team
        #[arg(long, short, value_name = "NAME")]
        tag: Option<String>,
    },
    /// Show which image this folder's policy uses. Exits with 1 when it is missing
    Status,
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let mut policy = policy_here(paths)?.sandbox;
    // A cluster builds nothing, so its image is made on this machine, under the name that policy gives it.
    let for_cluster =
        policy.engine.take_if(|engine| Engine::names_cluster(&engine.value)).and_then(|_| policy.image.take());
    let (wanted, engine) = (ImageSpec::of(&policy), Engine::connect(paths, &policy).await?);
    let found = match engine.image(&wanted).await {
        Err(missing @ SandboxError::ImageMissing { .. }) => Err(missing),
        other => Ok(other?),
    };
    let found = match args.action.unwrap_or(Action::Status) {
        Action::Status => found,
        Action::Build { tag } => {
            let mut image = match found {
                Ok(image) => image,
                Err(_) => build_with_progress(&engine, paths, &wanted).await?,
            };
            if let Some(tag) = tag.or(for_cluster.as_ref().map(|name| name.value.clone())) {
                engine.tag(&image, &tag).await?;
                if for_cluster.is_some() {
                    output::note(format!("Give it to the cluster with: docker push {tag}"));
                }
                image.name = tag;
            }
            Ok(image)
        }
    };
    let report = json!({ "ready": found.is_ok(), "base": wanted.base, "image": found.as_ref().ok() });
    args.format.report(&report, || match &found {
        Ok(image) => output::line(format!("The sandbox image is ready: {}", describe(image))),
        Err(missing) => output::error(missing.to_string()),
    })?;
    Ok(if found.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// This folder's policy, without any project's layer.
pub fn policy_here(paths: &Paths) -> anyhow::Result<Policy> {
    let workspace = Workspace::of(&current_folder()?, paths)?;
    Ok(Layers::read(paths)?.merge(paths, workspace.root.root()))
}

pub fn describe(image: &Image) -> String {
    if image.id == image.name {
        return image.name.clone();
    }
    let id: String = image.id.trim_start_matches("sha256:").chars().take(12).collect();
    format!("{} ({id}, {} MB)", image.name, image.bytes / 1_000_000)
}
