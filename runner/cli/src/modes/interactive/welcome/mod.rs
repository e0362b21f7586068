//! What leads from a new machine, a new project or a new release to the first answer. Each part is offered once.
//!
//! A project's trust and a provider's key are asked for where they are needed, at any start.

mod builder;
pub mod changelog;
mod moving;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Context;
use picket_agent::Agent;
use picket_policy::Level;
use picket_trust::paths::project_key;
use picket_trust::stored::{self, StoredError};
use picket_trust::user::{Topic, User};
use picket_tui::Interface;
use serde::{Deserialize, Serialize};

pub use self::builder::Builder;
use crate::commands::sandbox::setup::Setup;
use crate::invocation::Invocation;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What the user has been shown.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Shown {
    /// The one that last ran in a terminal.
    release: Option<String>,
    agent_folder: bool,
    /// The projects whose toolchain was proposed.
    projects: BTreeSet<String>,
}

pub struct Welcome<'a> {
    ui: &'a Interface,
    invocation: &'a Invocation,
    is_wanted: bool,
}

impl<'a> Welcome<'a> {
    pub fn new(ui: &'a Interface, invocation: &'a Invocation) -> Self {
        let is_off = std::env::var_os("PI_NO_WELCOME").is_some_and(|value| !value.is_empty());
        Self { ui, invocation, is_wanted: !is_off && !invocation.flags.sandbox.ephemeral }
    }

    /// Before any extension has loaded, so that each finds its data.
    pub async fn before_start(&self) {
        let offer = async {
            if self.is_wanted && !self.shown()?.agent_folder {
                moving::offer(self.ui, &self.invocation.run.paths).await;
                self.note(|shown| shown.agent_folder = true)?;
            }
            Ok(())
        };
        self.report(offer.await);
    }

    /// Once the project's trust is decided, and before the first prompt.
    pub async fn after_start(&self, agent: &Agent) {
        if self.is_wanted {
            self.report(self.tell_news(agent));
            self.report(self.offer_toolchain(agent).await);
        }
    }

    fn tell_news(&self, agent: &Agent) -> anyhow::Result<()> {
        let earlier = self.shown()?.release;
        if earlier.as_deref() != Some(RELEASE) {
            self.note(|shown| shown.release = Some(RELEASE.to_owned()))?;
            earlier.inspect(|earlier| changelog::show_since(earlier, agent.settings().collapse_changelog, self.ui));
        }
        Ok(())
    }

    async fn offer_toolchain(&self, agent: &Agent) -> anyhow::Result<()> {
        let (run, ui) = (&self.invocation.run, self.ui);
        let Some(site) = run.site().filter(|site| *site.parts.trust.get() == Level::Trusted) else { return Ok(()) };
        let root = site.plan().view().root().root().to_owned();
        let project = project_key(&root);
        if !Setup::applies_to(&root, &site.parts.cwd) || self.shown()?.projects.contains(&project) {
            return Ok(());
        }
        let setup = Setup::of(&site.parts.cwd, &run.paths).await;
        let is_taken = match &setup {
            Ok(setup) => !setup.is_empty() && setup.is_wanted_by(ui).await,
            Err(_) => false,
        };
        self.note(|shown| _ = shown.projects.insert(project))?;
        let setup = setup.context("no toolchain can be proposed")?;
        if is_taken {
            if let Some((engine, image)) = setup.missing_image().await? {
                builder::build(ui, &engine, &run.paths, &image).await.context("nothing was changed")?;
            }
            setup.save()?;
            agent.reload().await?;
            ui.say("The sandbox is set up for this project.");
        } else if !setup.is_empty() {
            ui.say("To take it later: pi sandbox setup");
        }
        setup.notes().iter().for_each(|note| ui.say(note));
        Ok(())
    }

    fn file(&self) -> PathBuf {
        self.invocation.run.paths.state().join("welcome.json")
    }

    fn shown(&self) -> Result<Shown, StoredError> {
        Ok(stored::load(&self.file())?.unwrap_or_default())
    }

    /// A question that went away because the user quit has not been answered.
    fn note(&self, change: impl FnOnce(&mut Shown)) -> Result<(), StoredError> {
        if !self.ui.is_present() {
            return Ok(());
        }
        stored::update(&self.file(), |shown| {
            change(shown);
            Ok(())
        })
    }

    /// Nothing here is worth the run.
    fn report(&self, outcome: anyhow::Result<()>) {
        outcome.unwrap_or_else(|error| self.ui.warn(Topic::General, format!("{error:#}")));
    }
}
