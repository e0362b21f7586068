//! Which content a file that the host runs may get without a question. Requests and the guard are judged alike.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use picket_trust::git::{self, History, Kind, Maker, Repository, TreeEntry};
use picket_trust::paths::Paths;
use picket_trust::stored::StoredError;
use picket_trust::view::git_config::{Entry, GitConfig};
use picket_trust::view::survey::Survey;
use picket_trust::view::{HUSKY, Trees};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::content::{Content, Form};
use super::quarantine::Quarantine;

/// How long one judge goes on searching histories.
const PATIENCE: Duration = Duration::from_secs(15);
const CONFIGS: [&str; 2] = ["config", "config.worktree"];
const LFS_HOOKS: [&str; 4] = ["pre-push", "post-checkout", "post-commit", "post-merge"];

/// What a run knows to be the user's.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Known {
    /// What to put back in place of content that is refused.
    last: BTreeMap<String, Content>,
    /// Each path with every content that it has had.
    earlier: BTreeSet<(String, String)>,
    /// The git folders whose tips were noted before any zone ran.
    pub repositories: Vec<PathBuf>,
}

pub(super) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Known {
    fn key(path: &Path, content: &Content) -> (String, String) {
        (text(path), format!("{:?} {}", content.form, content.digest()))
    }

    pub fn last(&self, path: &Path) -> Option<&Content> {
        self.last.get(&text(path))
    }

    pub fn keep(&mut self, path: &Path, content: Content) {
        self.earlier.insert(Self::key(path, &content));
        self.last.insert(text(path), content);
    }

    /// A file that has gone is not brought back in place of a later one. A repository needs its config, though.
    pub fn forget_absent(&mut self, trees: &Trees) {
        self.last.retain(|path, _| path.ends_with("/config") || !matches!(trees.metadata(Path::new(path)), Ok(None)));
    }

    pub fn note_tips(&self, paths: &Paths, trees: &Trees, maker: Maker) -> Result<(), StoredError> {
        self.repositories.iter().try_for_each(|common| History::of(paths, trees, common).note_tips(maker))
    }
}

/// Where a judge looks.
#[derive(Clone, Copy)]
pub(super) struct Bench<'a> {
    pub trees: &'a Trees,
    pub paths: &'a Paths,
    pub quarantine: &'a Quarantine,
    pub opened: Instant,
}

impl Bench<'_> {
    /// Why `path` may have `content` after `before`. `None` when only the user can say.
    pub fn reason_to_accept(
        &self,
        known: &Known,
        survey: &Survey,
        path: &Path,
        before: Option<&Content>,
        content: &Content,
    ) -> Option<&'static str> {
        if before == Some(content) || known.earlier.contains(&Known::key(path, content)) {
            Some("the file has had this content before")
        } else if survey.is_gits(path, &CONFIGS) && self.is_harmless_change(path, before, content) {
            Some("no changed key names a program")
        } else if is_lfs_hook(path, content) && before.is_none_or(|before| is_lfs_hook(path, before)) {
            Some("it is git-lfs's own hook")
        } else if self.quarantine.is_approved(path, content) {
            Some("the user approved this content")
        } else {
            self.is_committed(known, path, content).then_some("a commit of the user's has it")
        }
    }

    pub fn is_committed(&self, known: &Known, path: &Path, content: &Content) -> bool {
        let mut spellings = vec![content.bytes.clone()];
        // With `core.autocrlf`, git writes other line ends than it stores.
        spellings.extend(str::from_utf8(&content.bytes).ok().map(|text| text.replace("\r\n", "\n").into_bytes()));
        let ids: Vec<_> = spellings.iter().filter_map(|bytes| git::hash(Kind::Blob, bytes)).collect();
        let fits = |entry: &TreeEntry| {
            let form = Form::of_git(entry.mode);
            ids.contains(&entry.id)
                && (form == Some(content.form) || (form, content.form) == (Some(Form::Executable), Form::Plain))
        };
        self.repository(known, path).is_some_and(|repository| {
            let objects = repository.objects(self.trees);
            ids.iter().any(|id| objects.has(*id)) && self.search(&repository, path, fits)
        })
    }

    /// Whether git may be removing the file on its way to another commit.
    pub fn is_versioned(&self, known: &Known, path: &Path) -> bool {
        self.repository(known, path).is_some_and(|repository| self.search(&repository, path, |_| true))
    }

    fn repository(&self, known: &Known, path: &Path) -> Option<Repository> {
        let repository = Repository::holding(self.trees, path).ok()??;
        let is_gits_own = path.starts_with(&repository.git_dir) || path.starts_with(&repository.common);
        (!is_gits_own && known.repositories.contains(&repository.common)).then_some(repository)
    }

    fn search(&self, repository: &Repository, path: &Path, fits: impl Fn(&TreeEntry) -> bool) -> bool {
        let history = History::of(self.paths, self.trees, &repository.common);
        self.opened.elapsed() < PATIENCE
            && block_in_place(|| history.holds(repository.relative(path), fits)).unwrap_or(false)
    }

    fn is_harmless_change(&self, path: &Path, before: Option<&Content>, content: &Content) -> bool {
        let parse = |content: &Content| GitConfig::parse(&content.bytes).filter(|_| content.form != Form::Link);
        let (Some(old), Some(new)) = (before.map_or(Some(GitConfig::default()), parse), parse(content)) else {
            return false;
        };
        let mut sensitive = new.sensitive();
        sensitive
            .retain(|entry| old.0.contains(entry) || !(self.enables_husky(path, &old, entry) || is_lfs_filter(entry)));
        sensitive == old.sensitive()
    }

    /// Zones have a `.husky/_` of their own, so this runs nothing on a host that has no hooks yet, and turns none off.
    fn enables_husky(&self, config: &Path, old: &GitConfig, entry: &Entry) -> bool {
        let Some(git_dir) = config.parent().filter(|folder| folder.ends_with(".git")) else { return false };
        let is_inert = |file: &PathBuf| {
            file.extension().is_some_and(|ending| ending == "sample")
                || matches!(Content::read(self.trees, file), Ok(Some(content)) if is_lfs_hook(file, &content))
        };
        let husky = git_dir.with_file_name(HUSKY);
        (entry.section.as_str(), entry.name.as_str(), &*entry.text()) == ("core", "hookspath", HUSKY)
            && old.paths("core.hookspath").is_empty()
            && self.trees.holder(&husky).is_some_and(|tree| tree.folder(&husky).is_ok())
            && [git_dir.join("hooks"), husky]
                .iter()
                .all(|it| self.trees.children(it).is_ok_and(|files| files.iter().all(is_inert)))
    }
}

/// What `git lfs install --local` writes.
fn is_lfs_filter(entry: &Entry) -> bool {
    let usual = ["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process", "true"];
    entry.section == "filter" && entry.subsection.as_deref() == Some("lfs") && usual.contains(&&*entry.text())
}

/// Its second line differs between versions in the words that it prints when git-lfs is missing.
fn is_lfs_hook(path: &Path, content: &Content) -> bool {
    let complaint = || {
        let hook = LFS_HOOKS.iter().find(|hook| path.ends_with(hook))?;
        let rest =
            str::from_utf8(&content.bytes).ok()?.strip_prefix("#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { ")?;
        let rest = rest.trim_end_matches('\n').strip_suffix(&format!("; exit 2; }}\ngit lfs {hook} \"$@\""))?;
        rest.strip_prefix("echo >&2 ").or_else(|| rest.strip_prefix("printf >&2 "))
    };
    content.form != Form::Link
        && complaint().is_some_and(|words| {
            let is_inert = !words.replace("\\n", "").contains(['$', '`', '\\', '\n']);
            is_inert
                && words.matches('"').count() % 2 == 0
                && words.split('"').step_by(2).all(|it| it.trim().is_empty())
        })
}
