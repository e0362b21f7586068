//! The workspace as one run mounts it: the mounts that each zone starts with, kept current until the last check.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use picket_policy::{SandboxPolicy, Sourced, WorkspacePattern};
use picket_trust::audit::Audit;
use picket_trust::files::{self, FileError};
use picket_trust::paths::{Paths, project_key};
use picket_trust::user::{Topic, User};

use super::covers::{Covers, Kind};
use super::extent::Extent;
use super::git_config::GitConfig;
use super::guard::{self, Baseline};
use super::quarantine::Quarantine;
use super::survey::{self, Rules, Survey};
use super::watch::Watch;
use super::{Workspace, WorkspaceError, explain};
use crate::{Access, Identity, Mount};

/// Files of the agent folder that make the host act. A dotfiles repository may hold them, behind links.
const AGENT_FILES: [&str; 5] = ["policy.toml", "settings.json", "models.json", "keybindings.json", "trust.json"];

/// Closing a watch takes the kernel longer than a short run can spare, so only longer ones get it.
const WATCH_AFTER: Duration = Duration::from_secs(1);
const WATCH_PAUSE: Duration = Duration::from_millis(50);

pub struct Setup<'a> {
    pub workspace: &'a Workspace,
    pub policy: &'a SandboxPolicy,
    pub paths: &'a Paths,
    /// Whether private copies are thrown away.
    pub ephemeral: bool,
    pub audit: &'a Audit,
    pub user: Arc<dyn User>,
}

pub struct Mounted {
    extent: Extent,
    git_config: Mount,
    /// Holds the sandbox's own copies of private paths.
    private: PathBuf,
    /// The private folders that policy names outright. They are covered even if the host has no such folder.
    mount_points: Vec<PathBuf>,
    _ephemeral: Option<tempfile::TempDir>,
    baseline_path: PathBuf,
    quarantine: Quarantine,
    user: Arc<dyn User>,
    state: Mutex<State>,
}

struct State {
    baseline: Baseline,
    /// Locked while the run lives. `None` after the last check.
    stored: Option<File>,
    /// The mount points that this run made, and removes again.
    made: Vec<PathBuf>,
    leads: BTreeSet<PathBuf>,
    told: BTreeSet<String>,
}

impl Mounted {
    /// Walks the workspace and stores the guard's baseline. Blocks.
    pub fn prepare(setup: Setup) -> Result<Self, WorkspaceError> {
        let Setup { workspace, policy, paths, user, .. } = setup;
        let root = workspace.root.root();
        let writable = policy.workspace.value == Access::Write;
        let extent = Extent::of(workspace, writable, policy.mounts.iter().map(|mount| &mount.value), paths)?;
        let quarantine = Quarantine::new(paths, setup.audit.clone());
        quarantine.untold_reports()?.into_iter().for_each(|report| user.warn(Topic::Quarantine, report));

        let git = GitConfig::global(&paths.home, &extent.git_dir);
        let patterns =
            |list: &[Sourced<WorkspacePattern>]| list.iter().map(|rule| rule.value.clone()).collect::<Vec<_>>();
        let (hide, private) = (patterns(&policy.hide), patterns(&policy.private));
        let linked_in = |path: PathBuf| fs::canonicalize(path).ok().filter(|path| extent.trees.holder(path).is_some());
        let own_files = AGENT_FILES.iter().map(|name| paths.agent.join(name)).chain([paths.home.join(".gitconfig")]);
        // After a crash, the reaper runs this binary again.
        let own_files = own_files.chain(std::env::current_exe().ok());
        let rules = Rules {
            workspace: root.to_owned(),
            home: paths.home.clone(),
            protect: patterns(&policy.protect),
            named: own_files.filter_map(linked_in).collect(),
            hooks_paths: git.paths("core.hookspath"),
        };
        let mount_points = named_outright(root, &private);
        let made = extent.trees.create_folders(&mount_points);
        let walk = survey::walk(&extent.trees, &rules, &[hide.as_slice(), &private].concat());
        let mut asked: Vec<_> =
            linked_in(paths.agent.join("auth.json")).map(|keys| (keys, Kind::Hidden)).into_iter().collect();
        for path in walk.selected {
            let kind = if rules.matches(&hide, &path) { Kind::Hidden } else { Kind::Private };
            asked.extend(extent.trees.follow(&path).end.filter(|end| end != root).map(|end| (end, kind)));
        }
        let survey = Survey::of(&extent.trees, &rules, &walk.leads);
        let covers = Covers::plan(&extent.trees, &survey, asked)?;
        let baseline = Baseline::new(&extent.trees, &rules, &survey, covers, &walk.unreadable);
        let baseline_path = guard::baselines(paths).join(format!("{}.json", uuid::Uuid::new_v4()));
        let stored = Some(baseline.store(&baseline_path)?);

        let private_root = paths.state().join("private");
        let ephemeral = (setup.ephemeral && !private.is_empty()).then(|| {
            files::create_private_dir(&private_root)?;
            tempfile::tempdir_in(&private_root).map_err(FileError::writing(&private_root))
        });
        let ephemeral = ephemeral.transpose()?;
        Ok(Self {
            git_config: git_config_mount(paths, &git)?,
            private: ephemeral
                .as_ref()
                .map_or_else(|| private_root.join(project_key(root)), |folder| folder.path().into()),
            mount_points,
            _ephemeral: ephemeral,
            baseline_path,
            quarantine,
            user,
            state: Mutex::new(State { baseline, stored, made, leads: walk.leads, told: BTreeSet::new() }),
            extent,
        })
    }

    /// The mounts for a zone that starts now. With [`Access::Read`], nothing of the host's is writable.
    pub fn mounts(&self, most: Access) -> Result<Vec<Mount>, WorkspaceError> {
        let access = |path: &Path| if self.extent.is_writable(path) { most } else { Access::Read };
        let parts = self.extent.parts.iter();
        let mut mounts: Vec<_> =
            parts.map(|part| Mount::checked(&part.path, access(&part.path), part.identity)).collect();
        mounts.push(self.git_config.clone());
        for (path, cover) in &self.state.lock().baseline.covers.0 {
            let identity = Identity { device: cover.device, inode: cover.inode };
            mounts.push(match cover.kind {
                Kind::Hidden if cover.is_folder => Mount::hide_folder(path),
                Kind::Hidden => Mount::hide_file(path),
                Kind::Private => self.private_copy(path, cover.is_folder, most)?,
                Kind::Pinned | Kind::ReadOnly if access(path) == Access::Read => continue,
                Kind::Pinned => Mount::checked(path, Access::Write, identity),
                Kind::ReadOnly => Mount::checked(path, Access::Read, identity),
            });
        }
        Ok(mounts)
    }

    fn private_copy(&self, path: &Path, is_folder: bool, access: Access) -> Result<Mount, FileError> {
        let copy = self.private.join(project_key(path));
        files::create_private_dir(if is_folder { &copy } else { &self.private })?;
        if !is_folder {
            File::options().create(true).append(true).open(&copy).map_err(FileError::writing(&copy))?;
        }
        Ok(Mount::following(&copy, access)?.at(path))
    }

    /// Looks at each cover, which costs one `stat` apiece. When the host has replaced or removed a covered file, its
    /// mount is gone: `stop_zones` is called, and the zones that start next get a new one.
    pub fn renew_covers(&self, stop_zones: &dyn Fn(&str)) {
        let trees = &self.extent.trees;
        let mut state = self.state.lock();
        let detached = state.baseline.covers.detached(trees);
        let Some(first) = detached.first().filter(|_| state.stored.is_some()) else { return };
        stop_zones(&format!("{} was replaced on the host, and its cover needs a fresh container", first.display()));
        for report in state.baseline.report_detached(trees, &detached) {
            self.user.warn(Topic::Sandbox, report);
        }
        // Another run removes the mount points that it made. Without one, zones would write the host's folder.
        state.made.extend(trees.create_folders(&self.mount_points));
        state.baseline.covers.renew(trees);
        match state.baseline.store(&self.baseline_path) {
            Ok(stored) => state.stored = Some(stored),
            Err(error) => self.user.warn(Topic::Sandbox, error.to_string()),
        }
    }

    /// Guards the root and the covered folders while zones run. Never returns.
    pub async fn watch(&self, stop_zones: &(dyn Fn(&str) + Sync)) {
        tokio::time::sleep(WATCH_AFTER).await;
        let Ok(mut watch) = Watch::new() else {
            self.user.warn(
                Topic::Sandbox,
                "The system has no file watch to spare, so the workspace is checked only at exit.".into(),
            );
            return std::future::pending().await;
        };
        let mut changed = self.extent.trees.0.iter().flat_map(|tree| self.extent.trees.children(tree.root())).collect();
        loop {
            self.note_leads(changed);
            watch.add(self.folders_to_watch());
            self.renew_covers(stop_zones);
            self.check_leads();
            changed = watch.next().await;
            tokio::time::sleep(WATCH_PAUSE).await;
        }
    }

    fn note_leads(&self, changed: Vec<PathBuf>) {
        let state = &mut *self.state.lock();
        state.leads.extend(changed.into_iter().filter(|path| state.baseline.rules.is_lead(path)));
    }

    fn folders_to_watch(&self) -> BTreeSet<PathBuf> {
        let trees = &self.extent.trees;
        let state = self.state.lock();
        let parents = state.baseline.covers.0.keys().filter_map(|path| path.parent());
        let leads = state.leads.iter().map(PathBuf::as_path).filter(|lead| !lead.ends_with("objects"));
        let folders = trees.0.iter().map(|tree| tree.root()).chain(parents).chain(leads);
        folders.filter(|path| trees.metadata(path).is_some_and(|found| found.is_dir())).map(Path::to_owned).collect()
    }

    fn check_leads(&self) {
        let mut state = self.state.lock();
        if state.stored.is_some() {
            let reports = state.baseline.check(&self.extent.trees, &state.leads, &self.quarantine);
            self.tell(&mut state, reports);
        }
    }

    fn tell(&self, state: &mut State, reports: Vec<String>) {
        for report in reports.into_iter().filter(|report| state.told.insert(report.clone())) {
            self.user.warn(Topic::Quarantine, report);
        }
    }

    /// The note for a tool call whose `output` shows that it ran into a cover.
    pub fn explain(&self, output: &str) -> Option<String> {
        let baseline = &self.state.lock().baseline;
        explain::explain(&baseline.covers, &baseline.rules.workspace, output)
    }

    /// The last check. Every zone has stopped. Blocks.
    pub fn finish(&self) -> Result<(), WorkspaceError> {
        let mut state = self.state.lock();
        let Some(_stored) = state.stored.take() else { return Ok(()) };
        if self.extent.parts.iter().any(|part| part.writable) {
            let reports = state.baseline.last_check(&self.extent.trees, &self.quarantine);
            self.tell(&mut state, reports);
        }
        for (tree, path) in state.made.iter().filter_map(|path| Some((self.extent.trees.holder(path)?, path))) {
            // The user may have put something there since.
            let _ = tree.dir().remove_dir(tree.relative(path)?);
        }
        Ok(fs::remove_file(&self.baseline_path).map_err(FileError::writing(&self.baseline_path))?)
    }
}

/// The paths that `patterns` name without a wildcard, counting `**/name` as the one at the root.
fn named_outright(root: &Path, patterns: &[WorkspacePattern]) -> Vec<PathBuf> {
    let names = patterns.iter().map(|pattern| pattern.as_str().trim_start_matches("**/"));
    names.filter(|name| !name.contains(['*', '?', '[', '{'])).map(|name| root.join(name)).collect()
}

/// The user's git identity, as the zone's system-wide configuration, so that a repository's own still wins.
fn git_config_mount(paths: &Paths, git: &GitConfig) -> Result<Mount, FileError> {
    let text = git.for_zones();
    let file = paths.state().join("git").join(project_key(Path::new(&text)));
    if !file.exists() {
        let folder = file.with_file_name("");
        files::create_private_dir(&folder)?;
        let write = || {
            let draft = tempfile::NamedTempFile::new_in(&folder)?;
            fs::write(&draft, &text)?;
            draft.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            // Another run's copy must stay: its zones are checked against that file's identity.
            draft
                .persist_noclobber(&file)
                .map(drop)
                .or_else(|lost| if file.exists() { Ok(()) } else { Err(lost.error) })
        };
        write().map_err(FileError::writing(&file))?;
    }
    Ok(Mount::following(&file, Access::Read)?.at("/etc/gitconfig"))
}
