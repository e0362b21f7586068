//! The checkpoint around each prompt in a live workspace, and the log's record of what a prompt changed. Prompts that
//! overlap share both.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use picket_changes::{Changes, Ended, Opened, Scope, Written};
use picket_policy::WorkspaceMode;
use picket_sandbox::workspace::quarantine::Quarantine;
use picket_sandbox::workspace::{Content, Form};
use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use picket_trust::user::{Topic, User};
use tokio::sync::Mutex;
use tokio::task::{block_in_place, spawn_blocking};

use crate::error::Result;
use crate::ground::Ground;
use crate::run::Setting;
use crate::stages::named;

/// A run that ends this soon after a prompt, with no extension, does not look again.
const JUST_NOW: Duration = Duration::from_secs(1);

/// What a run leaves behind.
#[derive(Default)]
pub(crate) struct Left {
    /// From the workspace's root.
    pub files: BTreeSet<PathBuf>,
    pub stage: Option<String>,
}

pub(crate) struct Checkpoints {
    /// How many prompts are under way.
    pub prompts: Arc<AtomicUsize>,
    /// Locked for the whole of a scan.
    state: Arc<Mutex<State>>,
}

struct State {
    /// The ground of the last scan, with its checkpoints.
    live: Option<(Arc<Ground>, Changes)>,
    opened: Option<Opened>,
    staged: Option<Arc<Ground>>,
    previous: Option<Ended>,
    session: String,
    /// When the last prompt ended, unless a zone has been used since.
    idle_since: Option<Instant>,
    unstored: Vec<PathBuf>,
    left: Arc<parking_lot::Mutex<Left>>,
    paths: Paths,
    audit: Audit,
    user: Arc<dyn User>,
    is_interactive: bool,
}

impl Checkpoints {
    pub fn new(setting: &Setting) -> Self {
        let state = State {
            live: None,
            opened: None,
            staged: None,
            previous: None,
            session: String::new(),
            idle_since: None,
            unstored: Vec::new(),
            left: setting.left.clone(),
            paths: setting.paths.clone(),
            audit: setting.audit.clone(),
            user: setting.front.user.clone(),
            is_interactive: setting.is_interactive(),
        };
        Self { prompts: Arc::default(), state: Arc::new(Mutex::new(state)) }
    }

    /// Starts the scan, and says whether it is a quick one. A workspace's first has to read every file.
    pub async fn begin(&self, ground: Option<Arc<Ground>>, prompt: &str, session: &str) -> bool {
        self.prompts.fetch_add(1, Ordering::Relaxed);
        let mut state = self.state.clone().lock_owned().await;
        let Some(is_quick) = state.take_up(ground) else { return true };
        let prompt = prompt.to_owned();
        state.session = session.to_owned();
        spawn_blocking(move || {
            let failure = |error| vec![format!("This prompt has no checkpoint, so it cannot be undone: {error}")];
            state.open(&prompt).unwrap_or_else(failure).into_iter().for_each(|text| state.warn(text));
            // The next sweep tries again.
            let _ = picket_changes::sweep(&state.paths);
        });
        is_quick
    }

    /// Before a zone can write outside any prompt. Otherwise like [`Self::begin`].
    pub async fn watch(&self, ground: Option<Arc<Ground>>) -> bool {
        let mut state = self.state.clone().lock_owned().await;
        state.idle_since = None;
        let is_needed = state.previous.is_none() && self.prompts.load(Ordering::Relaxed) == 0;
        let Some(is_quick) = state.take_up(ground).filter(|_| is_needed) else { return true };
        spawn_blocking(move || state.mark());
        is_quick
    }

    /// Returns once the checkpoint is made, or the user knows that there is none.
    pub async fn made(&self) {
        drop(self.state.lock().await);
    }

    pub async fn end(&self) {
        if self.prompts.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.state.lock().await.end().await;
        }
    }

    /// The zones have stopped. Ends the checkpoint that is open, or makes one of what has changed since the last.
    pub async fn close(&self, had_extensions: bool) {
        let state = &mut *self.state.lock().await;
        let is_idle = !had_extensions && state.idle_since.is_some_and(|since| since.elapsed() < JUST_NOW);
        if state.opened.is_none() && state.previous.is_some() && !is_idle {
            block_in_place(|| state.mark());
        }
        state.end().await;
        (state.live, state.staged) = (None, None);
    }
}

impl State {
    /// `None` when no scan is to start. Otherwise whether it is a quick one.
    fn take_up(&mut self, ground: Option<Arc<Ground>>) -> Option<bool> {
        let ground = ground.filter(|_| self.opened.is_none())?;
        self.staged = ground.stage.as_ref().map(|_| ground.clone());
        (ground.view.policy().sandbox.workspace.value == WorkspaceMode::Write).then_some(())?;
        let changes = self.live.take().map_or_else(|| Changes::of(&self.paths, ground.view.root().root()), |it| it.1);
        Some(!self.live.insert((ground, changes)).1.is_new())
    }

    /// Returns what the user must know before a tool runs. Blocks.
    fn open(&mut self, prompt: &str) -> Result<Vec<String>> {
        let Some((ground, changes)) = &mut self.live else { return Ok(Vec::new()) };
        let (ground, scope) = (ground.clone(), Scope::of(&ground.view, &self.paths)?);
        let opened = changes.begin(scope, prompt, &self.session, self.previous.take().as_ref())?;
        let mut warnings = changes.take_reports();
        let unstored: Vec<_> = opened.unstored.iter().map(|path| ground.view.relative(path).to_owned()).collect();
        if unstored != std::mem::replace(&mut self.unstored, unstored.clone()) && !unstored.is_empty() {
            warnings.push(format!("The checkpoint lacks {}, which undo cannot bring back.", named(&unstored)));
        }
        self.log(&ground, &opened.changed_before);
        self.opened = Some(opened);
        Ok(warnings)
    }

    /// What fails here fails again at the next prompt, which says so. Blocks.
    fn mark(&mut self) {
        let Some((ground, changes)) = &mut self.live else { return };
        let (ground, previous) = (ground.clone(), self.previous.take());
        let scope = Scope::of(&ground.view, &self.paths);
        self.previous = scope.and_then(|scope| changes.mark(&scope, &self.session, previous.as_ref())).ok();
        self.previous.iter().for_each(|ended| self.log(&ground, &ended.files));
    }

    async fn end(&mut self) {
        let unrecorded = "This prompt's changes are not recorded yet";
        if let Some((open, ground)) = self.staged.as_ref().and_then(|it| Some((it.staged.upgrade()?, it))) {
            if !ground.warden.sandbox.is_stopped()
                && let Err(error) = ground.warden.sandbox.backend().collect().await
            {
                self.warn(format!("{unrecorded}: {error}. The next prompt tries again."));
            }
            match block_in_place(|| open.take_changed(&self.paths)) {
                Ok(files) => self.log(ground, &files),
                Err(error) => self.warn(format!("{unrecorded}: {error}")),
            }
        }
        let (Some(opened), Some((ground, changes))) = (self.opened.take(), &mut self.live) else { return };
        let ground = ground.clone();
        // What the guard takes is no part of the prompt's work. If this fails, so does the next call.
        let _ = ground.warden.look().await;
        let vouches = |file: Written| {
            let (path, content) = content_of(&file);
            ground.warden.mounted.vouches_for(path, &content)
        };
        let ended = match block_in_place(|| changes.end(opened, &ground.view, &vouches)) {
            Ok(ended) => ended,
            Err(error) => return self.warn(format!("{unrecorded}: {error}. `pi changes list` tries again.")),
        };
        if let Some(number) = ended.number.filter(|_| !ended.losses.is_empty()) {
            let command = if self.is_interactive { "/undo".to_owned() } else { format!("pi changes undo {number}") };
            self.warn(format!("This prompt destroyed {}. To bring that back: {command}", ended.losses.join("; ")));
        }
        self.log(&ground, &ended.files);
        (self.previous, self.idle_since) = (Some(ended), Some(Instant::now()));
    }

    fn log(&self, ground: &Ground, files: &[PathBuf]) {
        self.left.lock().files.extend(files.iter().cloned());
        let recorded = self.audit.record_changes(ground.view.root().root(), files, ground.stage.as_deref());
        recorded.unwrap_or_else(|error| self.warn(error.to_string()));
    }

    fn warn(&self, text: String) {
        self.user.warn(Topic::Sandbox, text);
    }
}

fn content_of(file: &Written) -> (&std::path::Path, Content) {
    let form = match file {
        Written { is_link: true, .. } => Form::Link,
        Written { is_executable: true, .. } => Form::Executable,
        Written { .. } => Form::Plain,
    };
    (&file.path, Content { form, bytes: file.bytes.clone() })
}

/// Tells the guards of running sessions that these files, which the host runs, are the user's doing.
pub fn announce(paths: &Paths, files: &[Written]) -> Result<()> {
    let digests = files.iter().map(content_of).map(|(path, content)| (path, content.digest()));
    Ok(Quarantine::new(paths, Audit::new(paths)).approve(digests)?)
}
