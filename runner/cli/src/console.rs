//! The plain way to the user, for subcommands: notices on standard error, and numbered choices.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use indicatif::{ProgressBar, ProgressStyle};
use picket_agent::extensions::{Answer, Dialog, ExtensionError, ExtensionUi, Mode, Origin, UiUpdate};
use picket_run::{Front, ImageOffer};
use picket_sandbox::{Engine, Image, ImageSpec, SandboxError};
use picket_trust::paths::Paths;
use picket_trust::user::{Notice, Question, Severity, Topic, User};
use picket_tui::text::Clean;

use crate::output;

/// Notices on standard error, and numbered choices on a terminal. Extensions cannot ask through it.
pub struct Console {
    asks: bool,
    informs: bool,
    is_silent: bool,
}

impl Console {
    pub fn asking() -> Self {
        Self { asks: io::stdin().is_terminal() && io::stderr().is_terminal(), informs: true, is_silent: false }
    }

    /// For `--help` and the like, which must not stop for a question.
    pub fn never_asking() -> Self {
        Self { asks: false, informs: true, is_silent: false }
    }

    /// For a run that is one step of a command. Only its warnings are of interest.
    pub fn quiet() -> Self {
        Self { informs: false, ..Self::asking() }
    }

    /// For a probe, whose denials and errors are a part of its result.
    pub fn silent() -> Self {
        Self { asks: false, informs: false, is_silent: true }
    }

    pub fn front(self) -> Front {
        let console = Arc::new(self);
        Front { user: console.clone(), ui: console.clone(), images: console }
    }
}

#[async_trait]
impl ImageOffer for Console {
    async fn offer(&self, engine: &Engine, paths: &Paths, image: &ImageSpec) -> Result<bool, SandboxError> {
        let agreed = agrees_to_build(self).await;
        if agreed {
            build_with_progress(engine, paths, image).await?;
        }
        Ok(agreed)
    }
}

#[async_trait]
impl User for Console {
    fn is_present(&self) -> bool {
        self.asks
    }

    async fn choose(&self, question: Question) -> Option<usize> {
        if !self.asks {
            return None;
        }
        output::note(format!("{}\n{}", Clean::review(&question.detail), Clean::review_line(&question.title)));
        for (number, choice) in (1..).zip(&question.choices) {
            output::note(format!("  {number}. {}", Clean::review_line(choice)));
        }
        // Keys typed before the question appeared cannot answer it.
        rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush).ok()?;
        output::note(format!("Type a number, or Enter for {}:", question.safe_choice + 1));
        let typed = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await.ok()??.ok()?;
        let chosen = typed.trim().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        Some(chosen.filter(|index| *index < question.choices.len()).unwrap_or(question.safe_choice))
    }

    fn tell(&self, notice: Notice) {
        if self.informs || (notice.severity != Severity::Info && !self.is_silent) {
            output::note(notice.text);
        }
    }
}

#[async_trait]
impl ExtensionUi for Console {
    fn mode(&self) -> Mode {
        Mode::Print
    }

    async fn ask(&self, _: &Origin, _: Dialog) -> Option<Answer> {
        None
    }

    fn show(&self, _: &Origin, _: UiUpdate) {}

    fn report(&self, error: ExtensionError) {
        self.warn(Topic::General, format!("Extension error ({}): {}", error.extension_path, error.error));
    }
}

/// Asks whether to build a missing image now. False when the user declines or is not there.
pub async fn agrees_to_build(user: &dyn User) -> bool {
    let question = Question {
        topic: Topic::Sandbox,
        asker: None,
        title: "Build the sandbox image now?".to_owned(),
        detail: "Tools and extensions run in a container, and its image is not built yet. That takes about 4 minutes, \
                 over 1 GB of disk, and the network for apt and npm."
            .to_owned(),
        choices: vec!["Build it".to_owned(), "Not now".to_owned()],
        safe_choice: 1,
    };
    user.choose(question).await == Some(0)
}

/// Tells from a build's log how far it is.
pub struct BuildClock(Instant);

impl BuildClock {
    pub const TITLE: &str = "Building the sandbox image";
    /// A guess for a step, which makes the whole image's about 4 minutes.
    const USUAL_STEP: Duration = Duration::from_secs(9);

    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// For a line that begins a step: Docker's `Step 3/26 : …`, or Podman's `[1/2] STEP 3/14: …`.
    pub fn title_at(&self, line: &str) -> Option<String> {
        let line = line.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or(line, |(_, rest)| rest);
        let count = line.strip_prefix("Step ").or_else(|| line.strip_prefix("STEP "))?.split([' ', ':']).next()?;
        let (step, steps) = count.split_once('/')?;
        let (step, steps): (u16, u16) = (step.parse().ok()?, steps.parse().ok()?);
        let to_go = u32::from(steps.checked_sub(step)?) + 1;
        // The guess counts for the steps to come, and the clock for those that are done.
        let whole = self.0.elapsed() + Self::USUAL_STEP * to_go;
        let minutes = (whole * to_go / u32::from(steps.max(1))).as_secs().div_ceil(60).max(1);
        Some(format!("Step {step} of {steps}, about {minutes} min left"))
    }
}

/// Shows a spinner on a terminal, and the whole log elsewhere.
pub async fn build_with_progress(engine: &Engine, paths: &Paths, image: &ImageSpec) -> Result<Image, SandboxError> {
    let spinner = ProgressBar::new_spinner().with_style(
        ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg}").expect("the template is valid"),
    );
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner.set_prefix(BuildClock::TITLE);
    let clock = BuildClock::start();
    let show = |line: &str| {
        clock.title_at(line).into_iter().for_each(|title| spinner.set_prefix(title));
        match spinner.is_hidden() {
            true => output::note(line),
            false => spinner.set_message(Clean::line(line).into_string()),
        }
    };
    let built = engine.build_image(paths, image, &show).await;
    spinner.finish_and_clear();
    built
}
