//! A folder and all the policy that bears on it, before anything is decided about its projects.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use picket_policy::{ExtraMount, Policy, PolicyFile, Requests, WorkspaceMode};
use picket_sandbox::workspace::Workspace;
use picket_trust::files::{Beneath, FileError, is_absent};
use picket_trust::paths::Paths;
use picket_trust::profile::{Profile, trust_signers};
use picket_trust::project::{Decision, Project, Restrictions, Trust, Vouchers, quoted};
use picket_trust::view::View;

use crate::error::{Result, RunError};
use crate::layers::Layers;
use crate::run::Options;

#[derive(Clone)]
pub struct Place {
    pub workspace: Workspace,
    pub profile: Option<Profile>,
    /// Without any project's layer.
    pub base: Policy,
    /// The projects that hold the working folder, outermost first. The last is that folder's own.
    pub(crate) folders: Vec<Folder>,
    vouchers: Vouchers,
    paths: Paths,
}

#[derive(Clone)]
pub(crate) struct Folder {
    pub path: PathBuf,
    /// Its own workspace, which for a project above this one's root is another.
    pub workspace: Beneath,
    pub restrictions: Restrictions,
    /// Versions of its policy that were loaded earlier in this run.
    pub carried: Vec<PolicyFile>,
}

impl Place {
    pub fn find(cwd: &Path, paths: &Paths, trust: &Trust) -> Result<Self> {
        Self::under(Layers::read(paths)?, cwd, paths, trust)
    }

    pub(crate) fn under(layers: Layers, cwd: &Path, paths: &Paths, trust: &Trust) -> Result<Self> {
        let workspace = Workspace::of(cwd, paths)?;
        let root = &workspace.root;
        let folder = |path: &Path, workspace: &Beneath| {
            let restrictions = trust.restrictions(workspace, path)?;
            Ok::<_, RunError>(Folder {
                path: path.into(),
                workspace: workspace.clone(),
                restrictions,
                carried: Vec::new(),
            })
        };
        let mut folders = Vec::new();
        // A zone can make a subfolder a repository of its own, and must not shed the outer project's restrictions so.
        for above in trust.granted_above(root.root()) {
            let outer = folder(&above, &Workspace::of(&above, paths)?.root)?;
            let restrictions = Restrictions { approved: outer.restrictions.approved, ..Restrictions::default() };
            folders.push(Folder { restrictions, ..outer });
        }
        let within: Vec<_> = workspace.cwd.ancestors().take_while(|path| path.starts_with(root.root())).collect();
        for path in within.into_iter().rev() {
            let found = folder(path, root)?;
            let has_config = !fs::symlink_metadata(path.join(".pi")).is_err_and(|error| is_absent(&error));
            let had_config = found.restrictions.approved.is_some() || !found.restrictions.kept.is_empty();
            folders.extend((has_config || had_config || path == workspace.cwd).then_some(found));
        }
        let base = layers.merge(paths, root.root());
        Ok(Self {
            vouchers: Vouchers { signers: trust_signers(&base)?, main_checkout: workspace.main_checkout() },
            base,
            profile: layers.profile,
            workspace,
            folders,
            paths: paths.clone(),
        })
    }

    /// Adds `--mount`, `--publish` and `--ephemeral`.
    pub(crate) fn with_flags(mut self, Options { mounts, publish, ephemeral, .. }: &Options) -> Result<Self> {
        for port in publish {
            self.base.add_published(*port).map_err(RunError::Ignored)?;
        }
        for named in mounts {
            let mount = ExtraMount::split(named);
            let path = std::path::absolute(self.paths.expand(&mount.path)).map_err(FileError::reading(&mount.path))?;
            self.base.add_mount(ExtraMount { path, ..mount }).map_err(RunError::Ignored)?;
        }
        Ok(Self { base: if *ephemeral { self.base.ephemeral() } else { self.base }, ..self })
    }

    pub(crate) fn team(&self) -> Option<&Path> {
        self.profile.as_ref().map(Profile::root)
    }

    pub(crate) fn is_inside(&self, folder: &Folder) -> bool {
        folder.path.starts_with(self.workspace.root.root())
    }

    /// The policy under these decisions. With none it is the tightest: every restriction, and no request granted.
    pub fn policy(&self, decisions: &[Decision]) -> Result<Arc<Policy>> {
        let mut policy = self.base.clone();
        for folder in &self.folders {
            let decision = decisions.iter().find(|decision| decision.path() == folder.path);
            let resources = decision.and_then(Decision::resources);
            let loaded = resources.map(|resources| resources.policy_file()).transpose()?.flatten();
            let granted = decision.is_some_and(Decision::grants_requests);
            policy =
                self.with_folder(policy, folder, decision.is_some_and(Decision::is_reviewed), loaded.as_ref(), granted);
        }
        Ok(Arc::new(policy))
    }

    /// The policy that a run would have with no flag and no question, and the files of it that are not loaded.
    pub fn stored_policy(&self, trust: &Trust) -> Result<(Policy, Vec<PathBuf>)> {
        let (mut policy, mut unloaded) = (self.base.clone(), Vec::new());
        for folder in &self.folders {
            let Restrictions { present, problem, approved, .. } = &folder.restrictions;
            let has_file = present.is_some() || problem.is_some();
            let status =
                || Ok::<_, RunError>(trust.status(&self.project_at(&self.narrow_view()?, &folder.path)?)?.level);
            let level =
                (self.is_inside(folder) && (has_file || approved.is_some())).then(status).transpose()?.flatten();
            let loads = level > Some(picket_policy::Level::Denied);
            unloaded.extend((has_file && !loads).then(|| folder.path.join(".pi/policy.toml")));
            let loaded = present.as_ref().filter(|_| loads).map(|present| &present.file);
            policy = self.with_folder(policy, folder, loads, loaded, level == Some(picket_policy::Level::Trusted));
        }
        Ok((policy, unloaded))
    }

    fn with_folder(
        &self,
        policy: Policy,
        folder: &Folder,
        is_reviewed: bool,
        loaded: Option<&PolicyFile>,
        granted: bool,
    ) -> Policy {
        let (Restrictions { present, approved, kept, .. }, home) = (&folder.restrictions, &self.paths.home);
        let relative = folder.path.strip_prefix(self.workspace.root.root()).unwrap_or(Path::new(""));
        let whole =
            |policy: Policy, file, requests| policy.with_project(file, home, requests).with_paths_of(file, relative);

        let earlier = approved.iter().flat_map(|approved| &approved.policy).map(|it| &it.file).chain(&folder.carried);
        let ignored = policy.ignored.len();
        let mut policy =
            earlier.filter(|_| !is_reviewed).fold(policy, |policy, file| whole(policy, file, Requests::Withheld));
        // What an earlier version asked for in vain is no news.
        policy.ignored.truncate(ignored);
        let unloaded = kept.iter().filter(|_| !is_reviewed).chain(present.iter().filter(|_| loaded.is_none()));
        let policy = unloaded.fold(policy, |policy, it| policy.with_paths_of(&it.file, relative));
        loaded.into_iter().fold(policy, |policy, file| {
            whole(policy, file, if granted { Requests::Granted } else { Requests::Withheld })
        })
    }

    /// What the user should know of restrictions that apply though their file is not loaded.
    pub(crate) fn notices(&self, decisions: &[Decision]) -> Vec<String> {
        let mut notices = Vec::new();
        for Folder { path, restrictions: Restrictions { present, problem, approved, kept }, .. } in &self.folders {
            let decision = decisions.iter().find(|decision| decision.path() == path);
            let (file, folder) = (path.join(".pi/policy.toml"), quoted(path));
            if decision.is_some_and(|decision| decision.resources().is_none()) {
                let applies = present.as_ref().filter(|present| present.file.restricts_paths());
                notices.extend(
                    applies.map(|_| format!("The hide and protect rules of {} apply all the same.", file.display())),
                );
                notices.extend(
                    problem.iter().map(|problem| format!("No rule of the project's policy applies: {problem}")),
                );
            }
            let mut earlier = approved.iter().flat_map(|approved| &approved.policy).chain(kept);
            if !decision.is_some_and(Decision::is_reviewed)
                && earlier.any(|it| Some(&it.text) != present.as_ref().map(|now| &now.text))
            {
                notices.push(format!(
                    "The restrictions of {} apply as they were earlier. To replace them: pi trust allow {folder}. To drop \
                     them: pi trust revoke {folder}",
                    file.display()
                ));
            }
        }
        notices
    }

    /// For a command that starts no zone.
    pub fn narrow_view(&self) -> Result<View> {
        Ok(self.workspace.view_alone(self.policy(&[])?, &self.paths)?)
    }

    /// The workspace as a live run would have it. It says what may be brought into it, whatever this run's mode.
    pub fn live_view(&self, policy: &Policy) -> Result<View> {
        let mut policy = policy.clone();
        policy.sandbox.workspace.value = WorkspaceMode::Write;
        Ok(self.workspace.view_alone(Arc::new(policy), &self.paths)?)
    }

    /// The working folder's own project, as a run would read it.
    pub fn project(&self) -> Result<Project> {
        Ok(self.project_at(&self.narrow_view()?, &self.workspace.cwd)?)
    }

    pub(crate) fn project_at(&self, view: &View, folder: &Path) -> Result<Project, picket_trust::project::TrustError> {
        Ok(Project::read(view, folder, self.base.max_trust.value, &self.paths)?.with_vouchers(self.vouchers.clone()))
    }
}
