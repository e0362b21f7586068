//! The checkpoint around each prompt in a live workspace, and the log's record of what a prompt changed. Prompts that
//! overlap share both.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use picket_changes::{Changes, Ended, Opened, Scope, Written};
use picket_policy::WorkspaceMode;
use picket_sandbox::workspace::quarantine::Quarantine;
use picket_sandbox::workspace::{Content, Form};
use picket_trust::audit::{Audit, Event};
use picket_trust::paths::Paths;
use picket_trust::user::{Topic, User};
use tokio::sync::Mutex;
use tokio::task::{block_in_place, spawn_blocking};

use crate::error::Result;
use crate::ground::Ground;
use crate::run::Setting;
use crate::stages::named;

const FILES_IN_A_RECORD: usize = 1000;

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
    left: Arc<parking_lot::Mutex<Left>>,
    paths: Paths,
    audit: Audit,
    user: Arc<dyn User>,
    is_interactive: bool,
}

#[derive(Default)]
struct State {
    changes: Option<Changes>,
    opened: Option<(Opened, Arc<Ground>)>,
    /// In place of a checkpoint, while a prompt is under way in a stage.
    staged: Option<Arc<Ground>>,
    previous: Option<Ended>,
    unstored: Vec<PathBuf>,
}

impl Checkpoints {
    pub fn new(setting: &Setting) -> Self {
        Self {
            prompts: Arc::default(),
            state: Arc::default(),
            left: setting.left.clone(),
            paths: setting.paths.clone(),
            audit: setting.audit.clone(),
            user: setting.front.user.clone(),
            is_interactive: setting.is_interactive(),
        }
    }

    /// Starts the scan, and says whether it is a quick one. A workspace's first has to read every file.
    pub async fn begin(&self, ground: Option<Arc<Ground>>, prompt: &str, session: &str) -> bool {
        self.prompts.fetch_add(1, Ordering::Relaxed);
        let Some(ground) = ground else { return true };
        let mut state = self.state.clone().lock_owned().await;
        state.staged = ground.stage.as_ref().map(|_| ground.clone());
        if state.opened.is_some() || ground.view.policy().sandbox.workspace.value != WorkspaceMode::Write {
            return true;
        }
        let is_new = state.changes.get_or_insert_with(|| Changes::of(&self.paths, ground.view.root().root())).is_new();
        let (paths, user, prompt, session) =
            (self.paths.clone(), self.user.clone(), prompt.to_owned(), session.to_owned());
        spawn_blocking(move || {
            let warnings = state.open(ground, &paths, &prompt, &session);
            let failure = |error| vec![format!("This prompt has no checkpoint, so it cannot be undone: {error}")];
            warnings.unwrap_or_else(failure).into_iter().for_each(|text| user.warn(Topic::Sandbox, text));
            // The next sweep tries again.
            let _ = picket_changes::sweep(&paths);
        });
        !is_new
    }

    /// Returns once the checkpoint is made, or the user knows that there is none.
    pub async fn made(&self) {
        drop(self.state.lock().await);
    }

    pub async fn end(&self) {
        if self.prompts.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.close().await;
        }
    }

    /// Ends the checkpoint that is open, however many prompts are under way.
    pub async fn close(&self) {
        let state = &mut *self.state.lock().await;
        if let Some((open, ground)) = state.staged.take().and_then(|ground| Some((ground.staged.upgrade()?, ground))) {
            match block_in_place(|| open.take_changed(&self.paths)) {
                Ok(files) => self.log(&ground, &files),
                Err(error) => self.user.warn(Topic::Sandbox, format!("This prompt's changes are not recorded yet: {error}")),
            }
        }
        let (Some((opened, ground)), Some(changes)) = (state.opened.take(), &mut state.changes) else { return };
        // What the guard takes is no part of the prompt's work. If this fails, so does the next call.
        let _ = ground.warden.look().await;
        let vouches = |file: Written| {
            let (path, content) = content_of(&file);
            ground.warden.mounted.vouches_for(path, &content)
        };
        let ended = match block_in_place(|| changes.end(opened, &ground.view, &vouches)) {
            Ok(ended) => ended,
            Err(error) => {
                let text =
                    format!("This prompt's changes are not recorded yet: {error}. `pi changes list` tries again.");
                return self.user.warn(Topic::Sandbox, text);
            }
        };
        if let Some(number) = ended.number.filter(|_| !ended.losses.is_empty()) {
            let command = if self.is_interactive { "/undo".to_owned() } else { format!("pi changes undo {number}") };
            let text = format!("This prompt destroyed {}. To bring that back: {command}", ended.losses.join("; "));
            self.user.warn(Topic::Sandbox, text);
        }
        self.left.lock().files.extend(ended.files.iter().cloned());
        self.log(&ground, &ended.files);
        state.previous = Some(ended);
    }

    fn log(&self, ground: &Ground, files: &[PathBuf]) {
        let record = |files: &[PathBuf]| {
            self.audit.record(Event::FilesChanged {
                workspace: ground.view.root().root().to_string_lossy().into_owned(),
                files: files.iter().map(|file| file.to_string_lossy().into_owned()).collect(),
                stage: ground.stage.clone(),
            })
        };
        let recorded = files.chunks(FILES_IN_A_RECORD).try_for_each(record);
        recorded.unwrap_or_else(|error| self.user.warn(Topic::General, error.to_string()));
    }
}

impl State {
    /// Returns what the user must know before a tool runs. Blocks.
    fn open(&mut self, ground: Arc<Ground>, paths: &Paths, prompt: &str, session: &str) -> Result<Vec<String>> {
        let Some(changes) = &mut self.changes else { return Ok(Vec::new()) };
        let opened = changes.begin(Scope::of(&ground.view, paths)?, prompt, session, self.previous.take().as_ref())?;
        let mut warnings = changes.take_reports();
        let unstored: Vec<_> = opened.unstored.iter().map(|path| ground.view.relative(path).to_owned()).collect();
        if unstored != std::mem::replace(&mut self.unstored, unstored.clone()) && !unstored.is_empty() {
            warnings.push(format!("The checkpoint lacks {}, which undo cannot bring back.", named(&unstored)));
        }
        self.opened = Some((opened, ground));
        Ok(warnings)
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
