//! What a run needs of whatever faces the user, and the plain form of it that subcommands use.

use std::io::{self, IsTerminal};

use async_trait::async_trait;
use picket_agent::extensions::{Answer, Dialog, ExtensionError, ExtensionUi, Mode, Origin, UiUpdate};
use picket_sandbox::Engine;
use picket_trust::paths::Paths;
use picket_trust::user::{Notice, Question, User};
use picket_tui::text::Clean;

use crate::commands::image::{agrees_to_build, build_with_progress};
use crate::output;

#[async_trait]
pub trait Front: User + ExtensionUi {
    /// Offers to build the missing image, and returns whether it was built. By default, on the terminal if there is one.
    async fn offer_image(&self, engine: &Engine, paths: &Paths, base: Option<&str>) -> anyhow::Result<bool> {
        Console::asking().offer_image(engine, paths, base).await
    }
}

/// Notices on standard error, and numbered choices on a terminal. Extensions cannot ask through it.
pub struct Console {
    asks: bool,
}

impl Console {
    pub fn asking() -> Self {
        Self { asks: io::stdin().is_terminal() && io::stderr().is_terminal() }
    }

    /// For `--help` and the like, which must not stop for a question.
    pub fn never_asking() -> Self {
        Self { asks: false }
    }
}

#[async_trait]
impl Front for Console {
    async fn offer_image(&self, engine: &Engine, paths: &Paths, base: Option<&str>) -> anyhow::Result<bool> {
        let agreed = agrees_to_build(self).await;
        if agreed {
            build_with_progress(engine, paths, base).await?;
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
        output::note(format!("Type a number, or Enter for {}:", question.safe_choice + 1));
        // Keys typed before the question appeared cannot answer it.
        rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush).ok()?;
        let typed = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await.ok()??.ok()?;
        let chosen = typed.trim().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        Some(chosen.filter(|index| *index < question.choices.len()).unwrap_or(question.safe_choice))
    }

    fn tell(&self, notice: Notice) {
        output::note(notice.text);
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
        output::note(format!("Extension error ({}): {}", error.extension_path, error.error));
    }
}
