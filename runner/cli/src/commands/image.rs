//! `pi image`: builds the sandbox image and shows its state.

use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use picket_policy::Policy;
use picket_sandbox::workspace::Workspace;
use picket_sandbox::{Engine, Image, SandboxError};
use picket_trust::paths::Paths;
use picket_trust::user::{Question, Topic, User};
use picket_tui::text::Clean;
use serde_json::json;

use crate::launch::current_folder;
use crate::output::{self, Format};
use crate::wiring::policy::Layers;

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
    let workspace = Workspace::of(&current_folder()?, paths)?;
    let policy = Layers::read(paths)?.merge(paths, workspace.root.root());
    let base = base_of(&policy);
    let engine = Engine::connect(paths)?;
    let found = match engine.image(base).await {
        Err(missing @ SandboxError::ImageMissing { .. }) => Err(missing),
        other => Ok(other?),
    };
    let found = match args.action.unwrap_or(Action::Status) {
        Action::Status => found,
        Action::Build { tag } => {
            let mut image = match found {
                Ok(image) => image,
                Err(_) => build_with_progress(&engine, paths, base).await?,
            };
            if let Some(tag) = tag {
                engine.tag(&image, &tag).await?;
                image.name = tag;
            }
            Ok(image)
        }
    };
    let report = json!({ "ready": found.is_ok(), "base": base, "image": found.as_ref().ok() });
    args.format.report(&report, || match &found {
        Ok(image) => output::line(format!("The sandbox image is ready: {}", describe(image))),
        Err(missing) => output::error(missing.to_string()),
    })?;
    Ok(if found.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn base_of(policy: &Policy) -> Option<&str> {
    policy.sandbox.image.as_ref().map(|image| image.value.as_str())
}

pub fn describe(image: &Image) -> String {
    let id: String = image.id.trim_start_matches("sha256:").chars().take(12).collect();
    format!("{} ({id}, {} MB)", image.name, image.bytes / 1_000_000)
}

/// Asks whether to build a missing image now. False when the user declines or is not there.
pub async fn agrees_to_build(user: &dyn User) -> bool {
    let question = Question {
        topic: Topic::Sandbox,
        asker: None,
        title: "Build the sandbox image now?".to_owned(),
        detail: "Tools and extensions run in a container, and its image is not built yet. That takes a few minutes, \
                 about 1 GB of disk, and the network for apt and npm."
            .to_owned(),
        choices: vec!["Build it".to_owned(), "Not now".to_owned()],
        safe_choice: 1,
    };
    user.choose(question).await == Some(0)
}

/// Shows a spinner on a terminal, and the whole log elsewhere.
pub async fn build_with_progress(engine: &Engine, paths: &Paths, base: Option<&str>) -> anyhow::Result<Image> {
    let spinner = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} Building the sandbox image ({elapsed}) {wide_msg}")?);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let show = |line: &str| match spinner.is_hidden() {
        true => output::note(line),
        false => spinner.set_message(Clean::line(line).into_string()),
    };
    let built = engine.build_image(paths, base, &show).await;
    spinner.finish_and_clear();
    Ok(built?)
}
