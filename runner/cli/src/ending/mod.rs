//! A run's first and last word: its two records in the log, its result, and its exit code.

mod file;
mod upkeep;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::anyhow;
use parking_lot::Mutex;
use picket_agent::events::Event;
use picket_agent::inference::Spent;
use picket_agent::{Agent, Subscription};
use picket_policy::AuditPolicy;
use picket_run::Run;
use picket_sandbox::workspace::Workspace;
use picket_trust::audit::{self, Outcome};
use serde_json::json;

use self::file::ResultFile;
use crate::arguments::{RunFlags, Usage};
use crate::output;

/// How a mode ended, if not with an error.
#[derive(Clone, Debug)]
pub enum End {
    Exit(u8),
    /// With the exit code that the signal stands for.
    Signal(u8),
    Spent(Spent),
}

pub struct Ending {
    pub run: Arc<Run>,
    began: Instant,
    /// `None` once the end has been told.
    known: Mutex<Option<Known>>,
}

#[derive(Default)]
struct Known {
    file: Option<ResultFile>,
    has_started: bool,
    /// The last text that the model wrote.
    answer: Option<String>,
    failure: Option<String>,
    session: Option<(String, Option<std::path::PathBuf>)>,
    audit: Option<AuditPolicy>,
    subscription: Option<Subscription>,
}

impl Ending {
    pub fn new(run: &Arc<Run>) -> Arc<Self> {
        Arc::new(Self { run: run.clone(), began: Instant::now(), known: Mutex::new(Some(Known::default())) })
    }

    /// Records who runs what, and where.
    pub fn start(&self, cwd: &Path) -> anyhow::Result<()> {
        let workspace = Workspace::of(cwd, &self.run.paths)?;
        self.run.audit.set_project(&workspace.cwd);
        self.run.audit.record(audit::Event::RunStarted {
            user: user(),
            machine: machine(),
            picket: env!("CARGO_PKG_VERSION").to_owned(),
            commit: workspace.commit(),
        })?;
        self.learn(|known| known.has_started = true);
        Ok(())
    }

    /// Keeps what the result says about the conversation.
    pub fn listen(self: &Arc<Self>, agent: &Agent) {
        let (ending, weak) = (Arc::downgrade(self), agent.downgrade());
        let hear = move |event: &Event| {
            let Some(ending) = ending.upgrade() else { return };
            match event {
                Event::MessageEnd { message } => {
                    let text = message.as_assistant().filter(|answer| !answer.failed()).map(|answer| answer.text());
                    if let Some(text) = text.filter(|text| !text.is_empty()) {
                        ending.learn(|known| known.answer = Some(text));
                    }
                }
                Event::Failed { error } => ending.learn(|known| known.failure = Some(error.clone())),
                Event::SessionReplaced => weak.upgrade().iter().for_each(|agent| ending.learn_session(agent)),
                _ => {}
            }
        };
        let subscription = agent.subscribe(hear);
        self.learn(|known| known.subscription = Some(subscription));
        self.learn_session(agent);
    }

    /// Runs the mode, closes the run, and then counts denials: the last check of the workspace can add some.
    pub async fn conclude(
        &self,
        flags: &RunFlags,
        mode: impl Future<Output = anyhow::Result<End>>,
    ) -> anyhow::Result<ExitCode> {
        let file =
            flags.unattended.result.as_ref().map(|path| ResultFile::reserve(path, &self.run.paths)).transpose()?;
        self.learn(|known| known.file = file);
        let mode = async {
            let end = tokio::select! {
                end = mode => end,
                never = upkeep::meanwhile(&self.run) => match never {},
            };
            self.learn(|known| known.audit = upkeep::in_force(&self.run));
            end
        };
        let (outcome, code, error) = match (self.run.closing_after(mode).await, self.run.audit.denials()) {
            (Ok(End::Exit(_)), count @ 1..) if flags.sandbox.fail_on_denial => {
                let error =
                    anyhow!("--fail-on-denial is set, and the run had {count} of them. See `pi audit --denied`");
                (Outcome::Denied, 1, error)
            }
            (Ok(end), _) => return self.end(&end).map(ExitCode::from),
            (Err(error), _) => (Outcome::Failed, if error.is::<Usage>() { 2 } else { 1 }, error),
        };
        self.tell(outcome, code, Some(format!("{error:#}")), None)
            .unwrap_or_else(|it| output::error(format!("{it:#}")));
        Err(error)
    }

    /// Tells the end, unless that has been done. Gives the exit code.
    pub fn end(&self, end: &End) -> anyhow::Result<u8> {
        let (outcome, code, spent) = match end {
            End::Exit(0) => (Outcome::Completed, 0, None),
            End::Exit(code) => (Outcome::Failed, *code, None),
            End::Signal(code) => (Outcome::Aborted, *code, None),
            End::Spent(spent) => (Outcome::Budget, 3, Some(spent)),
        };
        self.tell(outcome, code, spent.map(Spent::to_string), spent.map(|spent| spent.limit))?;
        spent.inspect(|spent| output::error(spent.to_string()));
        Ok(code)
    }

    fn tell(&self, outcome: Outcome, exit_code: u8, error: Option<String>, limit: Option<&str>) -> anyhow::Result<()> {
        // Held to the end, so that a forced exit waits for a result that is being written.
        let mut slot = self.known.lock();
        let Some(Known { file, has_started, answer, failure, session, audit, .. }) = slot.take() else { return Ok(()) };
        let (run, used) = (&self.run, self.run.ledger.used());
        let result = || {
            let session = session.map(|(id, file)| json!({ "id": id, "file": file.filter(|it| it.exists()).map(|it| it.display().to_string()) }));
            json!({
                "version": 1,
                "outcome": outcome,
                "exit_code": exit_code,
                "error": error.or(failure.filter(|_| outcome == Outcome::Failed)),
                "limit": limit,
                "answer": answer,
                "usage": used,
                "cost": used.cost,
                "duration_ms": self.began.elapsed().as_millis() as u64,
                "denials": run.audit.first_denials(),
                "denial_count": run.audit.denials(),
                "changed": Vec::from_iter(run.changed_files().iter().map(|file| file.to_string_lossy())),
                "stage": run.stage_name(),
                "session": session,
                "run": run.audit.run_id(),
            })
        };
        let written = file.map_or(Ok(()), |file| file.write(&result()));
        if has_started {
            let (outcome, exit_code) = if written.is_ok() { (outcome, exit_code) } else { (Outcome::Failed, 1) };
            let ended =
                run.audit.record(audit::Event::RunEnded { outcome, exit_code, turns: used.turns, cost: used.cost });
            ended.unwrap_or_else(|error| output::warning(error.to_string()));
            upkeep::finally(run, audit);
        }
        written
    }

    fn learn_session(&self, agent: &Agent) {
        let session = {
            let session = agent.session();
            (session.id().to_owned(), session.file().map(Path::to_owned))
        };
        self.learn(|known| known.session = Some(session));
    }

    fn learn(&self, change: impl FnOnce(&mut Known)) {
        self.known.lock().as_mut().map(change);
    }
}

/// From the system's accounts, which no variable changes.
pub fn user() -> String {
    whoami::username().unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()))
}

pub fn machine() -> String {
    whoami::hostname().unwrap_or_default()
}
