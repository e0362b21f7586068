//! A stage's life: its making, its use by sessions, and its removal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use jiff::Timestamp;
use picket_trust::files::{self, Beneath};
use picket_trust::git::{Refs, Repository};
use picket_trust::view::{Sight, Trees, View};

use crate::copy::Copier;
use crate::error::writing;
use crate::scan::{Manner, scan};
use crate::spread::Spread;
use crate::store::Id;
use crate::tree::{Difference, Node, Reader};
use crate::{Changes, ChangesError, Result, Scope, Stage};

const NAME_LIMIT: usize = 60;

/// A stage that a session works in. It cannot be dropped while this lives.
pub struct Staged {
    pub name: String,
    /// Each host folder, and the copy that zones get in its place.
    pub folders: Vec<(PathBuf, PathBuf)>,
    /// For a new stage, what it lacks beside hidden files. From the workspace's root.
    pub skipped: Option<Vec<PathBuf>>,
    _in_use: File,
}

/// The files in which a stage differs from its base, at one moment. The default is a new stage's.
#[derive(Default)]
pub struct StageState(BTreeMap<PathBuf, Option<(Id, u16)>>);

impl StageState {
    /// From the workspace's root.
    pub fn changed_since(&self, earlier: &Self) -> Vec<PathBuf> {
        let paths: BTreeSet<_> = self.0.keys().chain(earlier.0.keys()).collect();
        paths.into_iter().filter(|path| self.0.get(*path) != earlier.0.get(*path)).cloned().collect()
    }
}

/// No name is a number, which would be a checkpoint's.
pub fn check_name(name: &str) -> Result<()> {
    let is_name = name.len() <= NAME_LIMIT
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_name { Ok(()) } else { Err(ChangesError::BadName(name.to_owned())) }
}

impl Changes {
    /// Oldest first.
    pub fn stages(&mut self) -> Result<Vec<Stage>> {
        let _lock = self.lock()?;
        Ok(self.catalogue.stages.clone())
    }

    pub fn stage_of(&self, session: &str) -> Result<Option<String>> {
        Ok(self.read_catalogue()?.sessions.remove(session))
    }

    /// From now on, resuming the session goes on in the stage.
    pub fn bind(&mut self, session: &str, stage: &str) -> Result<()> {
        if self.stage_of(session)?.as_deref() != Some(stage) {
            let _lock = self.lock()?;
            self.catalogue.sessions.insert(session.to_owned(), stage.to_owned());
            self.save()?;
        }
        Ok(())
    }

    /// Opens the stage, and makes it first if there is none of that name. Unless it `shares`, it gets copies of its own
    /// of the dependencies and of git's objects.
    pub fn open_stage(&mut self, name: Option<&str>, view: &View, scope: &Scope, shares: bool) -> Result<Staged> {
        name.map(check_name).transpose()?;
        let _lock = self.lock()?;
        let is_taken = |name: &String| {
            self.catalogue.stages.iter().any(|stage| stage.name == *name)
                || self.catalogue.sessions.values().any(|it| it == name)
        };
        let name = name
            .map(str::to_owned)
            .or_else(|| (1..).map(|number| format!("stage-{number}")).find(|it| !is_taken(it)))
            .unwrap_or_default();
        let skipped = self.stage(&name).is_err().then(|| self.make_stage(&name, view, scope, shares)).transpose()?;
        let stage = self.stage(&name)?;
        if stage.roots != scope.roots() {
            return Err(ChangesError::Outdated(name));
        }
        let mut reader = Reader::new(&self.store);
        for (path, _) in scope.concealed.iter().filter(|(_, sight)| **sight == Sight::Hidden) {
            if reader.at(stage.base, path)?.is_some_and(|node| node != Node::LEFT) {
                return Err(ChangesError::Exposes { stage: name, path: view.relative(path).to_owned() });
            }
        }
        let path = self.stage_folder(&name);
        let _in_use =
            File::open(&path).and_then(|folder| folder.lock_shared().map(|()| folder)).map_err(writing(&path))?;
        let folders =
            stage.roots.iter().enumerate().map(|(number, root)| (root.clone(), path.join(number.to_string())));
        Ok(Staged { folders: folders.collect(), name, skipped, _in_use })
    }

    pub fn drop_stage(&mut self, name: &str) -> Result<()> {
        let _lock = self.lock()?;
        self.stage(name)?;
        let folder = self.stage_folder(name);
        if File::open(&folder).is_ok_and(|folder| folder.try_lock().is_err()) {
            return Err(ChangesError::InUse(name.to_owned()));
        }
        // The files go first, since there may be no room for a new catalogue until then. The record goes even if they
        // are only half gone, so that nobody applies the rest as a deletion.
        let gone = folder.with_file_name(format!(".{name}"));
        files::delete_tree(&gone)?;
        let _ = fs::rename(&folder, &gone);
        files::delete_tree(&gone)?;
        self.catalogue.stages.retain(|stage| stage.name != name);
        self.save()?;
        self.collect_garbage()
    }

    pub fn stage_state(&mut self, name: &str, scope: &Scope) -> Result<StageState> {
        let _lock = self.lock()?;
        let (_, changes) = self.stage_differences(name, scope)?;
        let state = changes.iter().filter(|change| change.has_content()).filter_map(|change| {
            let path = change.path.strip_prefix(&self.workspace).ok()?.to_owned();
            Some((path, change.to.map(|node| (node.id, node.mode))))
        });
        Ok(StageState(state.collect()))
    }

    /// Whether its refs are still those that it started with.
    pub fn has_its_first_refs(&mut self, name: &str, view: &View) -> Result<bool> {
        let _lock = self.lock()?;
        let stage = self.stage(name)?;
        Ok(self.refs_digest(stage, view.repository().as_ref())? == stage.refs)
    }

    pub(crate) fn stage(&self, name: &str) -> Result<&Stage> {
        self.catalogue
            .stages
            .iter()
            .find(|stage| stage.name == name)
            .ok_or_else(|| ChangesError::Unknown(name.to_owned()))
    }

    pub(crate) fn stage_trees(&self, stage: &Stage) -> Result<Trees> {
        let open = |number: usize| Beneath::open(&self.stage_folder(&stage.name).join(number.to_string()));
        Ok(Trees((0..stage.roots.len()).map(open).collect::<Result<_, _>>()?))
    }

    /// Scans the stage, and says how it differs from its base. Git's own folders are no part of that.
    pub(crate) fn stage_differences(&mut self, name: &str, scope: &Scope) -> Result<(Id, Vec<Difference>)> {
        let stage = self.stage(name)?.clone();
        let manner = Manner { follows: true, is_for_stage: true };
        // What was new and left out is judged again: git may no longer ignore it.
        let reader = &mut Reader::new(&self.store);
        let unjudged = reader.left_out_only_in(stage.latest, stage.base)?.into_iter();
        let unjudged: Vec<_> = unjudged.map(|path| Difference { path, from: None, to: None }).collect();
        let (scope, earlier) = (scope.with_trees(self.stage_trees(&stage)?), reader.edited(stage.latest, &unjudged)?);
        let tree = scan(&self.store, &scope, &stage.roots[..1], Some(earlier), manner)?.tree;
        if tree != stage.latest {
            self.catalogue.stages.iter_mut().filter(|stage| stage.name == name).for_each(|stage| stage.latest = tree);
            self.catalogue.grown += self.store.take_growth();
            self.save()?;
            self.retire()?;
        }
        Ok((tree, Reader::new(&self.store).differences(stage.base, tree)?))
    }

    fn stage_folder(&self, name: &str) -> PathBuf {
        self.folder.join("stages").join(name)
    }

    fn refs_digest(&self, stage: &Stage, repository: Option<&Repository>) -> Result<String> {
        let trees = self.stage_trees(stage)?;
        let common = repository.and_then(|repository| in_stage(stage, &trees, &repository.common));
        let refs = Refs::read(&trees, &common.unwrap_or_else(|| trees.0[0].root().join(".git")));
        Ok(Id::of(format!("{:?}", refs.map(|refs| refs.0).ok()).as_bytes()).into())
    }

    /// Returns what the stage lacks.
    fn make_stage(&mut self, name: &str, view: &View, scope: &Scope, shares: bool) -> Result<Vec<PathBuf>> {
        let (roots, folder, findings) = (scope.roots(), self.stage_folder(name), view.look()?);
        let earlier = self.catalogue.stages.last().map(|stage| stage.base).or(self.catalogue.latest);
        let base =
            scan(&self.store, scope, &roots[..1], earlier, Manner { is_for_stage: true, ..Manner::default() })?.tree;
        let open = |path: PathBuf| {
            files::create_private_dir(&path)?;
            Dir::open_ambient_dir(&path, cap_std::ambient_authority()).map_err(writing(&path))
        };
        // What is there has no record, so its making was cut short.
        files::delete_tree(&folder)?;
        let shared = shares.then(|| open(self.folder.join("shared"))).transpose()?;
        let copier = Copier {
            store: &self.store,
            scope,
            redacted: &findings.survey.redacted,
            shared,
            spread: Spread::new(),
            skipped: Default::default(),
        };
        let fill = || {
            let top = Reader::new(&self.store).at(base, &self.workspace)?;
            top.map(|top| copier.write_tree(top, &self.workspace, &open(folder.join("0"))?)).transpose()?;
            scope
                .trees
                .0
                .get(1)
                .map(|outer| copier.copy_git_dir(outer.dir(), outer.root(), &open(folder.join("1"))?))
                .transpose()
        };
        fill().inspect_err(|_| drop(files::delete_tree(&folder)))?;
        let mut skipped: Vec<_> =
            copier.skipped.into_inner().iter().map(|path| view.relative(path).to_owned()).collect();
        skipped.sort();

        let stage =
            Stage { name: name.to_owned(), time: Timestamp::now(), roots, base, latest: base, refs: String::new() };
        let refs = self.refs_digest(&stage, view.repository().as_ref())?;
        self.catalogue.stages.push(Stage { refs, ..stage });
        self.save().map(|()| skipped)
    }
}

/// Where the stage has the host's `path`.
pub(crate) fn in_stage(stage: &Stage, trees: &Trees, path: &Path) -> Option<PathBuf> {
    let inner = stage.roots.iter().zip(&trees.0).find_map(|(root, tree)| Some((tree, path.strip_prefix(root).ok()?)));
    inner.map(|(tree, inner)| tree.root().components().chain(inner.components()).collect())
}
