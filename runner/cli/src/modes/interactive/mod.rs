//! Interactive mode: the terminal interface over a run.

mod allow;
mod changes;
mod llama;
mod login;
mod mcp;
mod overview;
mod welcome;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use picket_agent::session::{Session, SessionError};
use picket_agent::settings::SettingsStore;
use picket_agent::{Agent, Prompt};
use picket_changes::Direction;
use picket_policy::Level;
use picket_run::{Front, Run};
use picket_trust::paths::Paths;
use picket_trust::user::Topic;
use picket_trust::view::View;
use picket_tui::{CommandError, Interface, Posture, StationCommand};

use self::welcome::{Builder, Welcome};
use crate::arguments::RunFlags;
use crate::commands::trust;
use crate::ending::End;
use crate::input::current_folder;
use crate::invocation::{Invocation, sessions};
use crate::output;

/// How long extensions may take over `session_shutdown` once the user has quit.
const FAREWELL: Duration = Duration::from_secs(5);

pub async fn run(flags: RunFlags, paths: &Paths) -> anyhow::Result<ExitCode> {
    let settings = SettingsStore::load(paths, None)?;
    flags.display.lay_over(&settings)?;
    picket_tui::learn_background(&settings.get());
    let ui = Interface::start(paths).context("cannot take over the terminal")?;
    ui.apply(settings.get()).await;
    let front = Front { user: Arc::new(ui.clone()), ui: Arc::new(ui.clone()), images: Arc::new(Builder::new(&ui)) };
    let invocation = Invocation::new(paths, flags, front);
    let welcome = Welcome::new(&ui, &invocation);
    invocation
        .conclude(async {
            let opened = tokio::select! {
                biased;
                () = ui.quit_requested() => Ok(None),
                opened = open(&ui, &invocation, &welcome) => opened,
            };
            let (agent, prompts) = match opened {
                Ok(Some(opened)) => opened,
                other => {
                    let code = ui.close().await;
                    return other.map(|_| end_of(code));
                }
            };
            let station = Arc::new(Station { run: invocation.run.clone(), ui: ui.clone() });
            let served = tokio::select! {
                served = ui.run(&agent, station, Box::pin(welcome.after_start(&agent)), prompts) => served,
                never = keep_to_time(&invocation.run, &agent) => match never {},
            };
            let code = ui.close().await;
            if tokio::time::timeout(FAREWELL, agent.shutdown()).await.is_err() {
                output::warning("An extension did not finish in time, and was stopped.");
            }
            let session = agent.session();
            if session.file().is_some_and(|file| file.exists()) {
                output::note(format!("To go on with this session: pi --session {}", session.id()));
            }
            Ok(served.map(|()| end_of(code))?)
        })
        .await
}

fn end_of(code: u8) -> End {
    if code > 128 { End::Signal(code) } else { End::Exit(code) }
}

/// Here each prompt has the whole budget. The other limits show as the error of the request that they refuse.
async fn keep_to_time(run: &Run, agent: &Agent) -> Infallible {
    loop {
        let spent = run.ledger.exhausted().await;
        if spent.is_time() && agent.activity().is_idle() {
            run.ledger.renew();
        } else if spent.is_time() {
            agent.activity().interrupt();
            run.front.user.warn(Topic::General, spent.to_string());
        }
        run.ledger.renewed().await;
    }
}

/// `None` when the user chose no session to resume.
async fn open(
    ui: &Interface,
    invocation: &Arc<Invocation>,
    welcome: &Welcome<'_>,
) -> anyhow::Result<Option<(Agent, Vec<Prompt>)>> {
    Box::pin(welcome.before_start()).await;
    let Some(session) = session(ui, invocation).await? else { return Ok(None) };
    let _progress = ui.progress("Starting");
    let (agent, site) = invocation.open(session).await?;
    Ok(Some((agent, invocation.prompts(&site, None).await?)))
}

async fn session(ui: &Interface, invocation: &Invocation) -> anyhow::Result<Option<Session>> {
    let cwd = current_folder()?;
    let store = sessions(&invocation.flags.session, &invocation.run.paths, &cwd)?;
    let session = if invocation.flags.session.resume {
        let Some(path) = ui.pick_session(&store, &cwd, None).await else { return Ok(None) };
        store.open(&path, &cwd)?
    } else {
        invocation.chosen_session()?
    };
    match session.require_folder() {
        Err(SessionError::FolderGone { folder, file }) if ui.agrees_to_move(&folder, &cwd).await => {
            Ok(Some(store.fork_file(&file, &cwd, None)?))
        }
        outcome => Ok(outcome.map(|()| Some(session))?),
    }
}

struct Station {
    run: Arc<Run>,
    ui: Interface,
}

#[async_trait]
impl picket_tui::Station for Station {
    fn posture(&self) -> Posture {
        let site = self.run.site();
        Posture {
            trust: site.as_ref().map_or(Level::Denied, |site| *site.parts.trust.get()),
            stage: site.as_ref().and_then(|site| site.stage()),
            network: site.map_or_else(|| "off".to_owned(), |site| overview::network(site.plan().policy())),
        }
    }

    fn workspace(&self) -> Option<View> {
        Some(self.run.site()?.plan().view().clone())
    }

    async fn run(&self, command: StationCommand, argument: &str, agent: &Agent) -> Result<(), CommandError> {
        let Self { run, ui } = self;
        let site = run.site().ok_or("the run is over")?;
        let outcome = match command {
            StationCommand::Login => login::log_in(argument, ui, agent, &run.paths).await,
            StationCommand::Logout => login::log_out(argument, ui, agent).await,
            StationCommand::Trust => trust::review_current(ui, run, agent).await,
            StationCommand::Sandbox => {
                ui.page("Sandbox", &overview::sandbox(&site).await).await;
                Ok(())
            }
            StationCommand::Mcp => mcp::manage(argument, ui, agent, &run.paths).await,
            StationCommand::Llama => llama::manage(ui, agent).await,
            StationCommand::Allow => allow::allow(argument, ui, run, &site, agent).await,
            StationCommand::Changes => changes::review(argument, ui, &site, agent, &run.paths).await,
            StationCommand::Undo => changes::turn(Direction::Undo, ui, &site, agent, &run.paths),
            StationCommand::Redo => changes::turn(Direction::Redo, ui, &site, agent, &run.paths),
            StationCommand::Changelog => {
                welcome::changelog::show_all(ui);
                Ok(())
            }
            StationCommand::Audit => overview::audit(argument, ui, run).await,
        };
        Ok(outcome.map_err(|error| format!("{error:#}"))?)
    }
}
