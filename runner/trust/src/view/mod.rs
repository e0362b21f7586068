//! What zones see of the host's files. [`View::classify`] is the one answer for a path: the mounts, the host's own
//! reads, the guard, `pi policy explain` and completion all follow it.

mod extent;
mod findings;
mod footing;
pub mod git_config;
mod git_setup;
pub mod host_run;
mod memory;
mod own;
pub mod redaction;
mod scan;
mod secrets;
mod stamp;
pub mod survey;
mod trees;
mod visibility;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use picket_policy::{Access, Grant, Policy, Remedy, Sourced, Table, WorkspacePattern};

use crate::files::{Beneath, FileError};
use crate::paths::Paths;
use crate::project::quoted;
use crate::stored::StoredError;
pub use extent::{Extent, Part};
pub use findings::Findings;
use git_config::GitConfig;
pub use git_setup::GlobalFile;
use memory::{Memory, Remembered};
pub use memory::{ever_writable, note_writable};
pub use own::HUSKY;
pub use scan::Scan;
use secrets::Secrets;
pub use stamp::Stamp;
use survey::Rules;
pub use trees::Trees;
pub use visibility::{Sight, Visibility};

/// Files of the agent folder that make the host act. A dotfiles repository may hold them, behind links.
const AGENT_FILES: [&str; 5] = ["policy.toml", "settings.json", "models.json", "keybindings.json", "trust.json"];

#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error("the workspace cannot be checked, so no zone runs: {0}. Make it readable on the host")]
    File(#[from] FileError),
    #[error(transparent)]
    Stored(#[from] StoredError),
}

/// One workspace and its mounts under one policy. Clones share what has been learned of the files.
#[derive(Clone)]
pub struct View(Arc<Shared>);

struct Shared {
    root: Beneath,
    extent: Extent,
    policy: Arc<Policy>,
    rules: Rules,
    git: GitConfig,
    /// Pi's `auth.json`, without links.
    keys: Option<PathBuf>,
    memory: Memory,
    secrets: Mutex<Secrets>,
    learned: RwLock<Learned>,
    looking: Mutex<Option<(Scan, Arc<Findings>)>>,
}

/// What a path's name does not tell.
#[derive(Default)]
struct Learned {
    /// The targets of hidden links, and what an enclosing workspace hides or protects here.
    marked: BTreeMap<PathBuf, Remembered>,
    host_run: BTreeSet<PathBuf>,
    redacted: BTreeSet<PathBuf>,
    closed: BTreeSet<PathBuf>,
    /// The folders that are private by default. They are settled at the first look.
    own: Option<BTreeSet<PathBuf>>,
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("View").field(&self.root().root()).finish()
    }
}

impl View {
    /// Walks nothing. Until [`Self::look`], it knows of links and of git's config only what earlier runs found.
    pub fn new(root: &Beneath, extent: Extent, policy: Arc<Policy>, paths: &Paths) -> Result<Self, ViewError> {
        let git = GitConfig::global(&paths.home, &extent.git_dir);
        let mounted = |path: PathBuf| fs::canonicalize(path).ok().filter(|path| extent.all.holder(path).is_some());
        let own_files = AGENT_FILES.iter().map(|name| paths.agent.join(name)).chain([paths.home.join(".gitconfig")]);
        // After a crash, the reaper runs this binary again.
        let own_files = own_files.chain(std::env::current_exe().ok()).chain(policy.sandbox.guarded.clone());
        let rules = Rules {
            workspace: root.root().to_owned(),
            home: paths.home.clone(),
            protect: policy.sandbox.protect.iter().map(|rule| rule.value.clone()).collect(),
            named: own_files.filter_map(mounted).collect(),
            hooks_paths: git.paths("core.hookspath"),
            scripts: git.scripts(),
        };
        let memory = Memory::open(paths, root.root())?;
        let view = Self(Arc::new(Shared {
            root: root.clone(),
            keys: mounted(paths.agent.join("auth.json")),
            secrets: Mutex::new(Secrets::new(memory.vouched())),
            learned: RwLock::default(),
            looking: Mutex::default(),
            extent,
            policy,
            rules,
            git,
            memory,
        }));
        view.0.learned.write().marked = view.0.memory.recall(|entry| view.still_holds(entry))?;
        Ok(view)
    }

    /// Whether the two are clones of one view.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn root(&self) -> &Beneath {
        &self.0.root
    }

    pub fn extent(&self) -> &Extent {
        &self.0.extent
    }

    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    pub fn rules(&self) -> &Rules {
        &self.0.rules
    }

    /// The user's own git configuration.
    pub fn git(&self) -> &GitConfig {
        &self.0.git
    }

    /// What a zone has at `real`, an absolute path without links. It need not exist.
    pub fn classify(&self, real: &Path) -> Result<Visibility, FileError> {
        let Some(part) = self.extent().part(real) else {
            let command = Remedy::Run(format!("pi --mount {}", quoted(real)));
            let remedy = self.policy().locks.get(&Table::Sandbox).map_or(command, |lock| Remedy::Locked(lock.clone()));
            return Ok(Visibility::built_in(
                Sight::Outside,
                "it is outside the workspace and every mount",
                Some(remedy),
            ));
        };
        if let Some(concealed) = self.concealment(real)? {
            return Ok(concealed);
        }
        let learned = self.0.learned.read();
        let protected = self.by_rule(Sight::ReadOnly, "sandbox.protect", &self.policy().sandbox.protect, real);
        Ok(if let Some(protected) = protected.or_else(|| learned.mark(real, Sight::ReadOnly)) {
            protected
        } else if !part.writable {
            Visibility { sight: Sight::ReadOnly, rule: part.rule.clone(), remedy: Some(Remedy::EditRule) }
        } else if real.ancestors().any(|path| learned.host_run.contains(path))
            || host_run::is_listed(real.strip_prefix(&part.path).unwrap_or(real))
        {
            Visibility::built_in(Sight::HostRun, "the host runs this file by itself", None)
        } else {
            Visibility { sight: Sight::Open, rule: part.rule.clone(), remedy: None }
        })
    }

    /// The first half of [`Self::classify`]: why no zone gets the host's content at `real`, if that is so.
    pub fn concealment(&self, real: &Path) -> Result<Option<Visibility>, FileError> {
        let sandbox = &self.policy().sandbox;
        let marked = || self.0.learned.read().mark(real, Sight::Hidden);
        if let Some(hidden) = self.by_rule(Sight::Hidden, "sandbox.hide", &sandbox.hide, real).or_else(marked) {
            return Ok(Some(hidden));
        }
        if self.0.keys.as_deref() == Some(real) {
            return Ok(Some(Visibility::built_in(Sight::Hidden, "it is Pi's auth.json", None)));
        }
        if real.ancestors().any(|path| self.0.learned.read().closed.contains(path)) {
            let rule = "the host cannot look through a folder that holds it: it is unreadable or too deep";
            return Ok(Some(Visibility::built_in(Sight::Closed, rule, None)));
        }
        if let Some(private) = self.by_rule(Sight::Private, "sandbox.private", &sandbox.private, real) {
            return Ok(Some(private));
        }
        if self.0.learned.read().own.iter().flatten().any(|folder| real.starts_with(folder)) {
            return Ok(Some(Visibility::built_in(Sight::Private, own::RULE, None)));
        }
        if self.may_be_secret(real) && self.0.secrets.lock().is_secret(&self.extent().all, real, real)? {
            return Ok(Some(Visibility::built_in(Sight::Hidden, secrets::RULE, self.showing(real))));
        }
        let is_redacted = self.0.learned.read().redacted.contains(real);
        Ok(is_redacted.then(|| Visibility::built_in(Sight::Redacted, "it holds a credential of git's", None)))
    }

    /// The verdict on reading or writing `real`, in the words that the model and the user get.
    pub fn verdict(&self, real: &Path, access: Access) -> Result<picket_policy::Verdict, FileError> {
        let mut visibility = self.classify(real)?;
        if let (Sight::Outside, Access::Write, Some(Remedy::Run(command))) =
            (visibility.sight, access, &mut visibility.remedy)
        {
            command.push_str(":rw");
        }
        Ok(visibility.verdict(self.relative(real), access))
    }

    /// `path` from the workspace's root, or whole when it lies elsewhere.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.root().root()).unwrap_or(path)
    }

    /// The grant that lifts the built-in hide of `real`.
    pub fn grant_to_show(&self, real: &Path) -> Option<Grant> {
        let pattern = match real.strip_prefix(self.root().root()) {
            Ok(relative) => WorkspacePattern::literal(relative).ok(),
            Err(_) => real.file_name()?.to_str()?.parse().ok(),
        };
        pattern.map(Grant::Show)
    }

    /// The folders that are private whether or not the host has them.
    pub fn private_folders(&self) -> BTreeSet<PathBuf> {
        let named = self.policy().sandbox.private.iter().filter_map(|pattern| pattern.value.outright());
        let own = self.0.learned.read().own.clone().unwrap_or_default();
        named.map(|path| self.root().root().join(path)).chain(own).collect()
    }

    /// Whether the user has been asked about the built-in hides here.
    pub fn has_asked(&self) -> bool {
        self.0.memory.has_asked()
    }

    pub fn note_asked(&self) -> Result<(), StoredError> {
        self.0.memory.note_asked()
    }

    /// Whether this is the first time that `subject` comes up in this workspace.
    pub fn is_news(&self, subject: &str) -> Result<bool, StoredError> {
        self.0.memory.is_news(subject)
    }

    fn showing(&self, real: &Path) -> Option<Remedy> {
        self.grant_to_show(real).map(|grant| self.policy().remedy(grant))
    }

    fn is_shown(&self, real: &Path) -> bool {
        self.policy().sandbox.show.iter().any(|rule| rule.value.covers(self.relative(real)))
    }

    /// By its name alone. A file that the user mounted by name is meant to be read.
    fn may_be_secret(&self, real: &Path) -> bool {
        real.file_name().is_some_and(secrets::is_candidate)
            && self.extent().all.holder(real).is_some_and(|tree| !host_run::is_in_package(real, tree.root()))
            && self.extent().part(real).is_some_and(|part| part.path != real)
            && !self.is_shown(real)
    }

    fn rule_for<'a>(
        &self,
        rules: &'a [Sourced<WorkspacePattern>],
        real: &Path,
    ) -> Option<&'a Sourced<WorkspacePattern>> {
        let relative = real.strip_prefix(self.root().root()).ok().filter(|_| !rules.is_empty())?;
        rules.iter().find(|rule| rule.value.covers(relative))
    }

    fn by_rule(&self, sight: Sight, key: &str, rules: &[Sourced<WorkspacePattern>], real: &Path) -> Option<Visibility> {
        let rule = self.rule_for(rules, real)?.clone().map(|pattern| format!("{key} = {pattern}"));
        Some(Visibility { sight, rule, remedy: Some(Remedy::EditRule) })
    }

    /// Whether the rule for which a link's target was hidden is still in force.
    fn still_holds(&self, entry: &Remembered) -> bool {
        match (&entry.pattern, &entry.link) {
            (Some(pattern), _) => self.policy().sandbox.hide.iter().any(|rule| rule.value.as_str() == pattern),
            (None, Some(link)) => !self.is_shown(link),
            (None, None) => false,
        }
    }
}

impl Learned {
    fn mark(&self, real: &Path, sight: Sight) -> Option<Visibility> {
        let mut marks =
            real.ancestors().take_while(|_| !self.marked.is_empty()).filter_map(|path| self.marked.get(path));
        marks.find(|mark| mark.sight == sight).map(Remembered::visibility)
    }
}
