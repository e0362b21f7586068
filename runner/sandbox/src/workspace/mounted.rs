//! The workspace as one run mounts it: its covers and its guard, kept current until the last check.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use cap_std::fs::MetadataExt;
use parking_lot::Mutex;
use picket_policy::{Policy, ZoneId};
use picket_trust::audit::{Audit, Event};
use picket_trust::files::FileError;
use picket_trust::git::Maker;
use picket_trust::live::Live;
use picket_trust::paths::Paths;
use picket_trust::user::{Topic, User};
use picket_trust::view::{Findings, Stamp, View, note_writable};
use tokio::sync::Notify;

use super::content::{Content, Form};
use super::copies::Copies;
use super::covers::{Covers, Kind, ration};
use super::guard::{self, Baseline, Writers};
use super::judge::Bench;
use super::private::PrivateCopies;
use super::quarantine::{Quarantine, Record};
use super::{WorkspaceError, explain};

const MOST_NOTES: usize = 5;

pub struct Setup<'a> {
    pub view: &'a View,
    /// The view's own may have older rules for the network and for secrets.
    pub policy: Live<Policy>,
    pub paths: &'a Paths,
    /// Whether private copies are thrown away.
    pub ephemeral: bool,
    /// In a staged run, each host folder with the copy that zones get in its place.
    pub stage: Vec<(PathBuf, PathBuf)>,
    pub audit: &'a Audit,
    pub user: Arc<dyn User>,
}

/// Why running zones lack a cover, which only a fresh container can get.
#[derive(Clone, Debug)]
pub struct Renewal {
    pub reason: String,
    /// Whether they see or can damage what they must not. Otherwise the guard stands in, and it can wait.
    pub is_urgent: bool,
}

pub struct Mounted {
    pub(super) view: View,
    pub(super) policy: Live<Policy>,
    pub(super) paths: Paths,
    pub(super) stage: Vec<(PathBuf, PathBuf)>,
    pub(super) private: PrivateCopies,
    baseline_path: PathBuf,
    pub(super) quarantine: Quarantine,
    pub(super) audit: Audit,
    pub(super) user: Arc<dyn User>,
    pub(super) state: Mutex<State>,
    /// Held while a request is judged, so that the user gets one question at a time.
    pub(super) asking: tokio::sync::Mutex<()>,
    /// Tells of new `doubts`.
    pub(super) doubted: Notify,
}

pub(super) struct State {
    pub baseline: Baseline,
    /// Locked while the run lives. `None` after the last check.
    pub stored: Option<File>,
    /// What a zone gets that starts now, and what that was planned from.
    pub covers: Covers,
    pub findings: Arc<Findings>,
    pub copies: Copies,
    /// The covers of the start. Only these paths are ever made read-only, so a zone cannot use up the limit.
    first: Covers,
    renewal: Option<Renewal>,
    /// See [`guard::Checked`].
    pub bare: Vec<(PathBuf, Option<Stamp>)>,
    pub is_waiting: bool,
    pub writers: Writers,
    /// How many containers have been fitted out.
    pub starts: u64,
    /// What the guard took, and the user may want to keep.
    pub doubts: Vec<Record>,
    /// The files that requests have made, and the folders that count as removed though a mount is on them.
    pub made: BTreeSet<PathBuf>,
    pub emptied: BTreeSet<PathBuf>,
    pub held: usize,
    /// How many covered files the host has changed for a zone.
    pub granted: usize,
    /// For the model, with the result of the call under way or the next.
    notes: Vec<String>,
    told: BTreeSet<String>,
}

impl State {
    pub fn note(&mut self, text: String) {
        if self.notes.len() < MOST_NOTES && !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }
}

impl Mounted {
    /// Plans the covers and stores the guard's baseline. Blocks.
    pub fn prepare(
        Setup { view, policy, paths, ephemeral, stage, audit, user }: Setup,
    ) -> Result<Self, WorkspaceError> {
        let quarantine = Quarantine::new(paths, audit.clone());
        quarantine.untold_reports()?.into_iter().for_each(|report| user.warn(Topic::Quarantine, report));
        view.extent().writable.0.iter().try_for_each(|tree| note_writable(paths, tree.root()))?;
        view.look()?;
        let private = PrivateCopies::open(view, paths, ephemeral)?;
        let findings = view.look()?;
        let ration = ration(view, &findings);
        let covers = Covers::plan(view, &findings, |path, _| !is_staged(&stage, path), |path| ration.contains(path))?;
        let baseline = Baseline::new(view, &findings.survey, covers.clone());
        let baseline_path = guard::baselines(paths).join(format!("{}.json", uuid::Uuid::new_v4()));
        let state = State {
            stored: Some(baseline.store(&baseline_path)?),
            copies: Copies::new(baseline_path.with_extension("")),
            first: covers.clone(),
            bare: baseline.bare(&findings.survey, &view.extent().writable),
            baseline,
            covers,
            findings,
            renewal: None,
            is_waiting: false,
            writers: Writers::Zones,
            starts: 0,
            doubts: Vec::new(),
            made: BTreeSet::new(),
            emptied: BTreeSet::new(),
            held: 0,
            granted: 0,
            notes: Vec::new(),
            told: BTreeSet::new(),
        };
        let mounted = Self {
            view: view.clone(),
            paths: paths.clone(),
            state: Mutex::new(state),
            audit: audit.clone(),
            asking: Default::default(),
            doubted: Notify::new(),
            policy,
            stage,
            private,
            baseline_path,
            quarantine,
            user,
        };
        {
            let state = &mut *mounted.state.lock();
            let maker = if mounted.is_shared() { Maker::Zones } else { Maker::User };
            state.baseline.known.note_tips(paths, &view.extent().all, maker)?;
            mounted.update_copies(state)?;
            mounted.tell_of_closed(state);
        }
        for text in view.git_habits_left_out() {
            if view.is_news(text)? {
                mounted.user.warn(Topic::Sandbox, text.to_owned());
            }
        }
        if let Some(text) = explain::unreachable_repository(view) {
            mounted.user.warn(Topic::Sandbox, text);
        }
        Ok(mounted)
    }

    /// Brings the covers up to date with the host's files, and says whether running zones lack one. After an error no
    /// zone may go on or start. Blocks.
    pub fn refresh(&self) -> Result<Option<Renewal>, WorkspaceError> {
        let state = &mut *self.state.lock();
        self.catch_up(state).map(|()| state.renewal.clone())
    }

    /// The caller is about to end every zone, and calls [`Self::renewed`] once they are dead.
    pub fn renewing(&self, note: String) {
        let state = &mut *self.state.lock();
        state.renewal = None;
        state.note(note);
    }

    /// What the old zones left is judged, and from then on every cover counts again. Blocks.
    pub fn renewed(&self) -> Result<(), WorkspaceError> {
        let state = &mut *self.state.lock();
        state.is_waiting = true;
        self.catch_up(state)?;
        if state.renewal.is_none() && !state.is_waiting && state.stored.is_some() {
            let is_guard = |kind| matches!(kind, Kind::ReadOnly | Kind::Redacted | Kind::Private);
            let covers = state.covers.0.iter().filter(|(_, cover)| is_guard(cover.kind));
            state.baseline.covers.0.extend(covers.map(|(path, cover)| (path.clone(), *cover)));
            self.store(state)?;
        }
        Ok(())
    }

    /// How many containers have been fitted out so far.
    pub fn starts(&self) -> u64 {
        self.state.lock().starts
    }

    /// No process of a zone has run since `since`, so what changes from now on is the user's. Unless a container has
    /// been fitted out meanwhile: `starts` is the count from before. Blocks.
    pub fn rest(&self, since: SystemTime, starts: u64) -> Result<(), WorkspaceError> {
        let state = &mut *self.state.lock();
        if state.starts != starts {
            return Ok(());
        }
        state.writers = Writers::UserSince(since);
        let settled = self
            .catch_up(state)
            .and_then(|()| Ok(state.baseline.known.note_tips(&self.paths, &self.view.extent().all, Maker::Zones)?));
        state.writers = if settled.is_ok() { Writers::User } else { Writers::Zones };
        settled
    }

    /// Ends a [`Self::rest`], before any zone runs again. Blocks.
    pub fn end_rest(&self) -> Result<(), WorkspaceError> {
        self.wake(&mut self.state.lock())
    }

    pub(super) fn wake(&self, state: &mut State) -> Result<(), WorkspaceError> {
        if state.writers == Writers::Zones {
            return Ok(());
        }
        let caught_up = self.catch_up(state);
        let maker = if self.writers(state) == Writers::User { Maker::User } else { Maker::Zones };
        state.writers = Writers::Zones;
        caught_up.and(Ok(state.baseline.known.note_tips(&self.paths, &self.view.extent().all, maker)?))
    }

    /// A number that stays the same for as long as no zone can have changed anything in `folder`. `None` once one can.
    pub fn seal_of(&self, folder: &Path) -> Option<usize> {
        let state = self.state.lock();
        let is_covered = |covers: &Covers| covers.0.get(folder).is_some_and(|cover| cover.kind == Kind::ReadOnly);
        let is_loose = state.first.loose(&self.view.extent().all).iter().any(|path| folder.starts_with(path));
        (is_covered(&state.first) && is_covered(&state.baseline.covers) && !is_loose && !self.is_shared())
            .then_some(state.granted)
    }

    fn is_shared(&self) -> bool {
        guard::is_shared(&self.paths, &self.view.extent().writable, Some(&self.baseline_path))
    }

    fn writers(&self, state: &State) -> Writers {
        if state.writers != Writers::Zones && self.is_shared() { Writers::Zones } else { state.writers }
    }

    pub(super) fn bench(&self) -> Bench<'_> {
        let (trees, opened) = (&self.view.extent().writable, Instant::now());
        Bench { trees, paths: &self.paths, quarantine: &self.quarantine, opened }
    }

    pub(super) fn store(&self, state: &mut State) -> Result<(), FileError> {
        state.stored = Some(state.baseline.store(&self.baseline_path)?);
        Ok(())
    }

    pub(super) fn catch_up(&self, state: &mut State) -> Result<(), WorkspaceError> {
        if state.stored.is_none() {
            return Ok(());
        }
        let trees = &self.view.extent().all;
        let is_as_seen = |(path, stamp): &(PathBuf, Option<Stamp>)| {
            stamp.is_some() && *stamp == trees.metadata(path).ok().flatten().as_ref().map(Stamp::of)
        };
        let are_current = state.covers.are_current(trees);
        if !are_current {
            self.private.make_mount_points()?;
            self.follow_host(state);
        }
        let mut findings = self.view.look()?;
        if are_current
            && !state.is_waiting
            && Arc::ptr_eq(&findings, &state.findings)
            && state.bare.iter().all(is_as_seen)
        {
            return self.update_committed(state);
        }
        // First, so that nothing which a zone has planted gets a cover.
        if self.check(state, &findings.leads)? {
            findings = self.view.look()?;
        }
        let admits = |path: &Path, kind| match kind {
            _ if is_staged(&self.stage, path) => false,
            Kind::ReadOnly => state.first.over(path).is_some(),
            // What a zone has just filled would vanish beneath an empty copy.
            Kind::Private => state.first.over(path).is_some() || self.private.is_mount_point(path),
            Kind::Pinned | Kind::Redacted | Kind::Hidden | Kind::Closed => true,
        };
        let wanted = Covers::plan(&self.view, &findings, admits, |_| true)?;
        if let Some((path, kind)) = state.covers.short_of(&wanted, trees)
            && state.renewal.as_ref().is_none_or(|earlier| !earlier.is_urgent)
        {
            let reason =
                format!("{} has changed, and only a fresh container can cover it", self.view.relative(path).display());
            state.renewal = Some(Renewal { reason, is_urgent: kind > Kind::ReadOnly });
        }
        // A cover may have come off since they were last looked at.
        state.baseline.drop_loose(trees);
        let has_moved = state.baseline.follow(&wanted, &findings.survey);
        (state.covers, state.findings) = (wanted, findings);
        self.update_copies(state)?;
        self.tell_of_closed(state);
        Ok(if has_moved || !are_current { self.store(state) } else { Ok(()) }?)
    }

    /// What was written beneath a cover that is still on is the user's.
    fn follow_host(&self, state: &mut State) {
        let (trees, baseline) = (&self.view.extent().all, &mut state.baseline);
        let files = baseline.covers.0.iter().filter(|(_, cover)| cover.guards_a_file());
        let contents: Vec<_> =
            files.filter_map(|(path, _)| Some((path.clone(), Content::read(trees, path).ok()??))).collect();
        baseline.drop_loose(trees);
        for (path, content) in contents.into_iter().filter(|(path, _)| baseline.covers.0.contains_key(path)) {
            baseline.known.keep(&path, content);
        }
    }

    fn update_copies(&self, state: &mut State) -> Result<(), WorkspaceError> {
        for (path, _) in state.covers.0.iter().filter(|(_, cover)| cover.kind == Kind::Redacted) {
            let bytes = state.findings.survey.redacted.get(path).cloned().unwrap_or_default().into_bytes();
            state.copies.put(path, path, &Content { form: Form::Plain, bytes }).map_err(FileError::writing(path))?;
        }
        self.update_committed(state)
    }

    fn update_committed(&self, state: &mut State) -> Result<(), WorkspaceError> {
        state.copies.follow_index(&self.view, &state.covers)?;
        for path in state.covers.0.keys().filter(|path| state.copies.has(path) && state.copies.tracks(path)) {
            let path = self.view.relative(path).display();
            if self.view.is_news(&format!("tracked {path}"))? {
                let text = "is hidden, but git's history holds it. The sandbox sees the committed version, read-only.";
                self.user.warn(Topic::Sandbox, format!("{path} {text}"));
            }
        }
        Ok(())
    }

    /// Says whether the guard took anything.
    pub(super) fn check(&self, state: &mut State, leads: &BTreeSet<PathBuf>) -> Result<bool, FileError> {
        if state.stored.is_none() {
            return Ok(false);
        }
        let writers = self.writers(state);
        let checked = state.baseline.check(self.bench(), leads, writers, false);
        (state.bare, state.is_waiting) = (checked.bare, checked.is_waiting);
        // A second file at the same path has an id of its own, so only a failure repeats.
        for report in &checked.reports {
            self.tell(state, Topic::Quarantine, report.clone());
            state.note(report.clone());
        }
        if !checked.taken.is_empty() && self.user.is_present() {
            state.doubts.extend(checked.taken);
            self.doubted.notify_one();
        }
        if checked.has_moved {
            self.store(state)?;
        }
        Ok(!checked.reports.is_empty())
    }

    pub(super) fn tell(&self, state: &mut State, topic: Topic, report: String) {
        if state.told.insert(report.clone()) {
            self.user.warn(topic, report);
        }
    }

    /// Another user's folder is closed to the user anyway.
    fn tell_of_closed(&self, state: &mut State) {
        let is_own = |path: &&PathBuf| matches!(self.view.extent().all.metadata(path), Ok(Some(found)) if found.uid() == rustix::process::geteuid().as_raw());
        for path in state.findings.clone().closed.iter().filter(is_own) {
            let text =
                "is unreadable or too deep, so the sandbox sees it empty. Change its mode on the host, or remove it.";
            self.tell(state, Topic::Sandbox, format!("{} {text}", path.display()));
        }
    }

    /// The notes for a call of `zone` whose `output` shows what it ran into. A refused write is a denial.
    pub fn explain(&self, zone: ZoneId, output: &str) -> Vec<String> {
        let state = &mut *self.state.lock();
        let mut notes = std::mem::take(&mut state.notes);
        // Of a request that was held, the model has just been told more than the kernel's words show.
        let refusals = if state.held > 0 && !notes.is_empty() {
            Vec::new()
        } else {
            explain::explain(&self.view, &state.covers, output)
        };
        for (path, verdict) in refusals.iter().filter_map(|refusal| refusal.denial.as_ref()) {
            let event = Event::WriteRefused { zone, path: path.to_string_lossy().into_owned(), rule: verdict.reason() };
            let text = self.audit.record(event).map_or_else(|error| error.to_string(), |()| verdict.to_string());
            self.tell(state, Topic::Sandbox, text);
        }
        notes.extend(refusals.into_iter().map(|refusal| refusal.note));
        notes.extend(explain::missing_program(output).filter(|note| state.told.insert(note.clone())));
        notes
    }

    /// The last check. Every zone has stopped. Blocks.
    pub fn finish(&self) -> Result<(), WorkspaceError> {
        let state = &mut *self.state.lock();
        let Some(_stored) = state.stored.take() else { return Ok(()) };
        for report in state.baseline.last_check(self.bench()) {
            self.tell(state, Topic::Quarantine, report);
        }
        state.copies.delete()?;
        fs::remove_file(&self.baseline_path).map_err(FileError::writing(&self.baseline_path))?;
        self.private.close()?;
        for folder in state.emptied.iter().rev().filter(|folder| !self.private.is_mount_point(folder)) {
            // It may have been filled again.
            let _ = self.view.extent().writable.entry(folder).and_then(|(above, name)| above.remove_dir(name));
        }
        Ok(())
    }
}

fn is_staged(stage: &[(PathBuf, PathBuf)], path: &Path) -> bool {
    stage.iter().any(|(root, _)| path.starts_with(root))
}
