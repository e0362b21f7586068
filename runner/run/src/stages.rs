//! Which of a run's workspaces are staged, and in which stage.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use picket_changes::{Changes, Scope, StageState, Staged};
use picket_policy::WorkspaceMode;
use picket_sandbox::workspace::{Workspace, crowding, is_in_use};
use picket_sandbox::{SandboxError, Sight};
use picket_trust::files::{Beneath, FileError};
use picket_trust::paths::Paths;
use picket_trust::tree::printable;
use picket_trust::user::{Notice, Question, Severity, Topic};
use picket_trust::view::View;

use crate::Place;
use crate::error::{Result, RunError};
use crate::plan::Plan;
use crate::run::Setting;

const MOST_NAMED: usize = 5;

#[derive(Default)]
pub(crate) struct Stages {
    /// By workspace. With no name, a new stage gets one.
    chosen: Mutex<BTreeMap<PathBuf, Option<String>>>,
    opened: Mutex<Vec<Arc<Opened>>>,
}

pub(crate) struct Opened {
    pub staged: Staged,
    /// The workspace as a live run has it.
    live: View,
    is_unnamed: bool,
    is_for_work: bool,
    /// As of the last prompt's end.
    state: Mutex<StageState>,
}

impl Opened {
    /// The files that have changed since this was last asked. Blocks.
    pub fn take_changed(&self, paths: &Paths) -> Result<Vec<PathBuf>> {
        let mut changes = Changes::of(paths, self.live.root().root());
        let (now, state) =
            (changes.stage_state(&self.staged.name, &Scope::of(&self.live, paths)?)?, &mut *self.state.lock());
        let changed = now.changed_since(state);
        *state = now;
        Ok(changed)
    }
}

impl Stages {
    pub fn choose(&self, workspace: &Path, name: Option<String>) {
        self.chosen.lock().insert(workspace.to_owned(), name);
    }

    pub fn is_chosen(&self, workspace: &Path) -> bool {
        self.chosen.lock().contains_key(workspace)
    }
}

impl Setting {
    /// From now on the folder is opened in the stage that the session has run in. Says whether that is a change.
    pub fn follow_session(&self, session: &str, cwd: &Path) -> Result<bool> {
        let workspace = Workspace::of(cwd, &self.paths)?;
        let root = workspace.root.root();
        let Some(name) = Changes::of(&self.paths, root).stage_of(session)? else { return Ok(false) };
        if self.options.stage.as_ref().is_some_and(Option::is_some) || self.stage_name_of(root).as_ref() == Some(&name)
        {
            return Ok(false);
        }
        self.stages.choose(root, Some(name));
        Ok(true)
    }

    fn stage_name_of(&self, workspace: &Path) -> Option<String> {
        self.stages.chosen.lock().get(workspace).cloned().flatten().or_else(|| self.options.stage.clone().flatten())
    }

    /// An engine that cannot see the workspace gets a staged run. Trouble with the engine is reported when a zone needs
    /// it, but an image is not offered twice.
    pub(crate) async fn stage_if_far(&self, place: &Place) -> Result<()> {
        let root = place.workspace.root.root();
        match self.engine(&place.base, root).await {
            Ok((_, Sight::Far)) if place.base.sandbox.workspace.value == WorkspaceMode::Write => {
                self.stages.choose(root, self.stage_name_of(root));
                Ok(())
            }
            Err(missing @ RunError::Sandbox(SandboxError::ImageMissing { .. })) => Err(missing),
            _ => Ok(()),
        }
    }

    /// A zone can make any number of files that must be hidden, and that must not keep the user out. Says whether the
    /// run is staged from now on. Blocks.
    pub(crate) fn stage_if_crowded(&self, view: &View) -> Result<bool> {
        let is_live = view.policy().sandbox.workspace.value == WorkspaceMode::Write;
        let Some(crowding) = crowding(view)?.filter(|_| is_live) else { return Ok(false) };
        self.front.user.warn(Topic::Sandbox, format!("This run is staged, since {crowding}."));
        self.stages.choose(view.root().root(), None);
        Ok(true)
    }

    /// Makes the stage, if need be. The user hears of it only if it `is_for_work`. Blocks.
    pub(crate) fn open_stage(&self, plan: &Plan, is_for_work: bool) -> Result<Arc<Opened>> {
        let root = plan.view().root().root();
        let (name, opened) = (self.stage_name_of(root).filter(|_| is_for_work), &mut *self.stages.opened.lock());
        if let Some(open) =
            opened.iter().find(|it| it.live.root().root() == root && Some(&it.staged.name) == name.as_ref())
        {
            return Ok(open.clone());
        }
        let live = plan.inputs.place.live_view(plan.policy())?;
        let mut changes = Changes::of(&self.paths, root);
        let staged =
            changes.open_stage(name.as_deref(), &live, &Scope::of(&live, &self.paths)?, !self.options.ephemeral)?;
        // The working folder may be one that no stage copies.
        let (copy, inner) = (Beneath::open(&staged.folders[0].1)?, live.relative(plan.cwd()));
        copy.dir().create_dir_all(Path::new(".").join(inner)).map_err(FileError::writing(&copy.root().join(inner)))?;

        if !is_for_work {
            let open = Arc::new(Opened { staged, live, is_unnamed: true, is_for_work, state: Mutex::default() });
            opened.push(open.clone());
            return Ok(open);
        }

        let mut text = match staged.skipped {
            Some(_) => format!("This run works in the new stage {}, and changes none of your files.", staged.name),
            None => format!("This run goes on in the stage {}.", staged.name),
        };
        if let Some(skipped) = staged.skipped.as_ref().filter(|skipped| !skipped.is_empty()) {
            text += &format!(" It lacks {}.", named(skipped));
        }
        changes.take_reports().into_iter().chain([text]).for_each(|text| self.inform(text));
        self.stages.choose(root, Some(staged.name.clone()));
        let open = Arc::new(Opened { staged, live, is_unnamed: name.is_none(), is_for_work, state: Mutex::default() });
        if open.staged.skipped.is_none() {
            open.take_changed(&self.paths)?;
        }
        self.left.lock().stage = Some(open.staged.name.clone());
        opened.push(open.clone());
        Ok(open)
    }

    /// Says what each stage holds, once no zone is left. One that nobody named and nothing changed goes. Blocks.
    pub(crate) fn leave_stages(&self) -> Result<()> {
        let opened = std::mem::take(&mut *self.stages.opened.lock());
        for open in opened {
            let (name, live, is_unnamed) = (open.staged.name.clone(), open.live.clone(), open.is_unnamed);
            let (is_for_work, mut changes) = (open.is_for_work, Changes::of(&self.paths, live.root().root()));
            drop(open);
            if !is_for_work {
                changes.drop_stage(&name)?;
                continue;
            }
            let files = changes.files_of_stage(&name, &live, &Scope::of(&live, &self.paths)?)?;
            if is_unnamed
                && files.is_empty()
                && changes.has_its_first_refs(&name, &live)?
                && changes.drop_stage(&name).is_ok()
            {
                self.inform(format!("Nothing has changed in the stage {name}, so it is gone."));
                self.left.lock().stage.take_if(|stage| *stage == name);
                continue;
            }
            let count = files.len();
            self.inform(format!("Files changed in the stage {name}: {count}. See `pi changes diff {name}`, and take them with `pi changes apply {name}`."));
        }
        Ok(())
    }

    /// Two live sessions edit the same files, and each one's undo takes back the other's work too.
    pub(crate) async fn offer_stage_if_shared(&self, place: &Place) {
        let root = &place.workspace.root;
        let is_live = place.base.sandbox.workspace.value == WorkspaceMode::Write && !self.stages.is_chosen(root.root());
        if !is_live || !is_in_use(&self.paths, root) {
            return;
        }
        let news = "Another session is working on this workspace's files.";
        if !self.is_interactive() {
            return self.front.user.warn(Topic::Sandbox, format!("{news} With --stage, each gets a copy of its own."));
        }
        let question = Question {
            topic: Topic::Sandbox,
            asker: None,
            title: format!("{news} Work in a staged copy?"),
            detail: "In a stage, your files stay as they are until you apply its changes.".to_owned(),
            choices: vec!["Work on the same files".to_owned(), "Work in a staged copy".to_owned()],
            safe_choice: 1,
        };
        if self.front.user.choose(question).await == Some(1) {
            self.stages.choose(root.root(), None);
        }
    }

    fn inform(&self, text: String) {
        self.front.user.tell(Notice { topic: Topic::Sandbox, severity: Severity::Info, text });
    }
}

/// The first few paths.
pub(crate) fn named(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths.iter().take(MOST_NAMED).map(printable).collect();
    match paths.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
