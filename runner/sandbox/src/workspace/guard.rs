//! The guard. What covers cannot prevent, a new file on the list or a write where a cover has come off, it judges by its
//! content, and moves to quarantine if that is not the user's.
//!
//! A run stores its baseline before any zone starts and keeps the file locked. One that nobody holds belongs to a
//! run that crashed, and whoever finds it does that run's last check.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use cap_std::fs::{MetadataExt, Permissions, PermissionsExt};
use picket_trust::audit::Audit;
use picket_trust::files::{self, Beneath, FileError};
use picket_trust::git::Maker;
use picket_trust::paths::Paths;
use picket_trust::view::git_config::GitConfig;
use picket_trust::view::survey::{Item, Rules, Survey};
use picket_trust::view::{Scan, Stamp, Trees, View};
use serde::{Deserialize, Serialize};

use super::WorkspaceError;
use super::content::{Content, Form};
use super::covers::{Covers, Kind};
use super::judge::{Bench, Known, text};
use super::quarantine::{Quarantine, Record};

/// An empty file runs nothing, and git may be about to fill it. So it gets this long.
pub(super) const GRACE_WHEN_EMPTY: Duration = Duration::from_secs(1);
/// The repositories of a workspace whose commits vouch for content.
const MOST_REPOSITORIES: usize = 32;

const VERSION: u32 = 1;

/// What was there before any zone ran.
#[derive(Serialize, Deserialize)]
pub(super) struct Baseline {
    version: u32,
    roots: Vec<PathBuf>,
    rules: Rules,
    /// What zones have never been able to write.
    pub covers: Covers,
    /// A link cannot be mounted on, so it is watched.
    links: BTreeMap<String, String>,
    git_dirs: BTreeSet<String>,
    #[serde(default)]
    pub known: Known,
    /// The files that had no cover from the start, as they were then. Some are too large to be known by their content.
    #[serde(default)]
    uncovered: BTreeMap<String, Stamp>,
}

/// Who could have written since the last check.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writers {
    Zones,
    /// Zones until this moment, and only the user afterwards.
    UserSince(SystemTime),
    User,
}

#[derive(Default)]
pub(super) struct Checked {
    pub reports: Vec<String>,
    pub taken: Vec<Record>,
    /// The files that have no cover and may stay. A stamp is `None` when the file must be looked at again.
    pub bare: Vec<(PathBuf, Option<Stamp>)>,
    /// Whether the baseline has learned something.
    pub has_moved: bool,
    pub is_waiting: bool,
}

fn links(survey: &Survey) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
    survey
        .items
        .iter()
        .filter_map(|(path, item)| if let Item::Link(target) = item { Some((path, target)) } else { None })
}

impl Baseline {
    pub fn new(view: &View, survey: &Survey, covers: Covers) -> Self {
        let (trees, mut known) = (&view.extent().writable, Known::default());
        let has_objects = |folder: &&PathBuf| matches!(trees.metadata(&folder.join("objects")), Ok(Some(_)));
        let own = view.repository().map(|repository| repository.common);
        let others = survey.git_dirs.iter().filter(|folder| Some(*folder) != own.as_ref() && folder.to_str().is_some());
        known.repositories = own.iter().chain(others).filter(has_objects).take(MOST_REPOSITORIES).cloned().collect();
        for (path, _) in covers.0.iter().filter(|(_, cover)| cover.guards_a_file()) {
            Content::read(trees, path).into_iter().flatten().for_each(|content| known.keep(path, content));
        }
        let mut uncovered = BTreeMap::new();
        let is_bare = |(path, item): &(&PathBuf, &Item)| {
            matches!(item, Item::File { .. }) && view.extent().is_writable(path) && covers.over(path).is_none()
        };
        for (path, _) in survey.items.iter().filter(is_bare) {
            let stamp = trees.metadata(path).ok().flatten().and_then(|found| Stamp::of(&found).settled());
            uncovered.extend(stamp.map(|stamp| (text(path), stamp)));
            Content::read(trees, path).into_iter().flatten().for_each(|content| known.keep(path, content));
        }
        Self {
            known,
            uncovered,
            version: VERSION,
            roots: view.extent().writable.0.iter().map(|tree| tree.root().to_owned()).collect(),
            rules: view.rules().clone(),
            covers,
            links: links(survey).map(|(path, target)| (text(path), text(target))).collect(),
            git_dirs: survey.git_dirs.iter().map(|path| text(path)).collect(),
        }
    }

    /// See [`Checked::bare`].
    pub fn bare(&self, survey: &Survey, trees: &Trees) -> Vec<(PathBuf, Option<Stamp>)> {
        let files = survey.items.iter().filter(|(_, item)| matches!(item, Item::File { .. })).map(|(path, _)| path);
        let bare = files.filter(|path| trees.holder(path).is_some() && self.covers.over(path).is_none());
        bare.map(|path| (path.clone(), self.uncovered.get(&text(path)).copied())).collect()
    }

    /// Moves on to the covers that zones get next, and says whether that changed anything. What has only now been
    /// hidden or closed does not count: zones could write there until now.
    pub fn follow(&mut self, next: &Covers, survey: &Survey) -> bool {
        let reopened = links(survey).filter(|(path, _)| self.covers.closes(path));
        self.links.extend(reopened.map(|(path, target)| (text(path), text(target))));
        let unseen = self.covers.0.iter().filter(|(path, _)| next.closes(path));
        let kept = next.0.iter().filter(|(path, cover)| {
            !matches!(cover.kind, Kind::Pinned | Kind::Closed) && self.covers.over(path).is_some()
        });
        let covers = Covers(unseen.chain(kept).map(|(path, cover)| (path.clone(), *cover)).collect());
        std::mem::replace(&mut self.covers, covers) != self.covers
    }

    /// Writes the baseline to `path`, locked for as long as the result lives.
    pub fn store(&self, path: &Path) -> Result<File, FileError> {
        let folder = path.parent().unwrap_or(path);
        files::create_private_dir(folder)?;
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.as_file().lock()?;
            draft.write_all(&serde_json::to_vec(self)?)?;
            Ok(draft.persist(path)?)
        };
        write().map_err(FileError::writing(path))
    }

    /// Stops counting on the covers that have come off.
    pub fn drop_loose(&mut self, trees: &Trees) {
        for path in self.covers.loose(trees).into_iter().cloned().collect::<Vec<_>>() {
            self.covers.0.remove(&path);
        }
        self.known.forget_absent(trees);
    }

    /// Notes that `path` has this content with the user's leave.
    pub fn accept(&mut self, path: &Path, content: Content) {
        if content.form == Form::Link {
            self.links.insert(text(path), text(Path::new(OsStr::from_bytes(&content.bytes))));
        }
        self.known.keep(path, content);
    }

    /// Judges what is new or changed among `leads`. Unless it `is_last`, a file that is still empty may wait.
    pub fn check(&mut self, bench: Bench, leads: &BTreeSet<PathBuf>, writers: Writers, is_last: bool) -> Checked {
        // Once the zones rest, the next check would take a file that had waited for the user's.
        let may_wait = !is_last && writers == Writers::Zones;
        let (survey, mut checked) = (Survey::of(bench.trees, &self.rules, leads), Checked::default());
        for (path, item) in &survey.items {
            let is_settled = match item {
                _ if self.covers.over(path).is_some_and(|(at, _)| at != *path) => true,
                Item::Folder => true,
                Item::Link(target) => self.links.get(&text(path)) == Some(&text(target)),
                Item::File { .. } => self.covers.over(path).is_some(),
            };
            if is_settled {
                continue;
            }
            let stamp = || bench.trees.metadata(path).ok().flatten().as_ref().map(Stamp::of);
            let before = stamp();
            if before.is_some() && before.as_ref() == self.uncovered.get(&text(path)) {
                checked.bare.push((path.clone(), before));
                continue;
            }
            let content = Content::read(bench.trees, path);
            let changed = stamp().and_then(|stamp| stamp.changed());
            let is_users = match writers {
                Writers::Zones => false,
                Writers::UserSince(since) => changed.is_some_and(|changed| changed > since),
                Writers::User => true,
            };
            match content {
                Ok(None) => continue,
                Ok(Some(content)) if is_users || self.may_stay(bench, &survey, path, &content) => {
                    if !is_users && part_from_other_names(bench.trees, path, &content).is_err() {
                        self.take(bench, path, &mut checked);
                        continue;
                    }
                    checked.has_moved |= self.known.last(path) != Some(&content);
                    checked.bare.push((path.clone(), before.and_then(Stamp::settled)));
                    self.accept(path, content);
                }
                Ok(Some(content)) if may_wait && content.bytes.is_empty() && is_within(changed, GRACE_WHEN_EMPTY) => {
                    checked.is_waiting = true;
                }
                _ => self.take(bench, path, &mut checked),
            }
        }
        checked
    }

    fn may_stay(&self, bench: Bench, survey: &Survey, path: &Path, content: &Content) -> bool {
        // An old repository has no reason to be redirected.
        let redirects =
            path.ends_with("commondir") && path.parent().is_some_and(|it| self.git_dirs.contains(&text(it)));
        // The survey read the file earlier, so it does not vouch for what may be put back later.
        let is_harmless = survey.items.get(path) == Some(&Item::File { harmless: true })
            && content.form != Form::Link
            && (!survey.is_config(path) || GitConfig::parse(&content.bytes).is_some_and(|config| config.is_harmless()));
        (is_harmless && !redirects)
            || bench.reason_to_accept(&self.known, survey, path, self.known.last(path), content).is_some()
    }

    fn take(&self, bench: Bench, path: &Path, checked: &mut Checked) {
        let (Some(tree), Some(folder)) = (bench.trees.holder(path), path.parent()) else { return };
        let (mode, earlier) = (unlock(bench.trees, folder), self.known.last(path));
        let taken = bench.quarantine.take(tree, path, earlier);
        mode.and_then(|mode| set_mode(bench.trees, folder, mode));
        let (verb, outcome) = match earlier {
            Some(_) => {
                ("changed while the sandbox could write it", "It is back as it was, and the change is in quarantine")
            }
            None => ("appeared during the run", "It is now in quarantine"),
        };
        let finding = format!("{} {verb}, and the host would run it by itself", path.display());
        checked.bare.extend(earlier.map(|_| (path.to_owned(), None)));
        match taken {
            Ok(record) => {
                checked
                    .reports
                    .push(format!("{finding}. {outcome}. If you want it: pi quarantine restore {}", record.id));
                checked.taken.push(record);
            }
            // Another run in the same workspace was quicker.
            Err(_) if fs::symlink_metadata(path).is_err_and(|error| files::is_absent(&error)) => {}
            Err(error) => {
                checked
                    .reports
                    .push(format!("{finding}. Review or delete it now: it could not be quarantined ({error})"));
            }
        }
    }

    /// The check of everything, once no zone runs. A folder that a zone has locked is unlocked for it.
    pub fn last_check(&mut self, bench: Bench) -> Vec<String> {
        let trees = bench.trees;
        self.drop_loose(trees);
        let sieve = |path: &Path| self.rules.is_lead(path);
        let newly_closed = |scan: &Scan| scan.closed().into_iter().filter(|path| self.covers.over(path).is_none());
        let (mut scan, mut unlocked) = (Scan::of(trees, &sieve), Vec::new());
        loop {
            let before = unlocked.len();
            unlocked.extend(newly_closed(&scan).filter_map(|path| Some((unlock(trees, &path)?, path))));
            if unlocked.len() == before {
                break;
            }
            scan.refresh(&sieve);
        }
        let unchecked: Vec<_> = newly_closed(&scan).collect();
        let mut reports = self.check(bench, &scan.finds(), Writers::Zones, true).reports;
        // The next run must not take a repository that is new for the user's.
        let git_dirs = Survey::of(trees, &self.rules, &scan.finds()).git_dirs.into_iter().enumerate();
        let new = git_dirs.filter(|(number, it)| *number < 2 * MOST_REPOSITORIES || !self.git_dirs.contains(&text(it)));
        let new: Vec<_> = new.map(|(_, folder)| folder).filter(|it| !self.known.repositories.contains(it)).collect();
        self.known.repositories.extend(new);
        reports.extend(self.known.note_tips(bench.paths, trees, Maker::Zones).err().map(|error| error.to_string()));
        reports.extend(unchecked.iter().map(|path| {
            format!("{} is unreadable or too deep, so it was not checked for files that the host runs. Look through it before you use git or an editor there.", path.display())
        }));
        unlocked.iter().rev().for_each(|(mode, path)| _ = set_mode(trees, path, *mode));
        reports
    }
}

/// A later run covers the file by this name, and a hard link would be a way round that.
fn part_from_other_names(trees: &Trees, path: &Path, content: &Content) -> std::io::Result<()> {
    let (folder, name) = trees.entry(path)?;
    if folder.symlink_metadata(name).is_ok_and(|found| found.is_file() && found.nlink() > 1) {
        folder.remove_file(name)?;
        content.write(trees, path)?;
    }
    Ok(())
}

fn is_within(time: Option<SystemTime>, span: Duration) -> bool {
    time.is_some_and(|time| time.elapsed().is_ok_and(|age| age < span))
}

/// Gives the user full access to a folder of their own, and returns its earlier mode. `None` when nothing changed.
fn unlock(trees: &Trees, folder: &Path) -> Option<u32> {
    let found = match trees.holder(folder)? {
        tree if tree.root() == folder => tree.dir().dir_metadata().ok()?,
        _ => trees.metadata(folder).ok()??,
    };
    let is_locked =
        found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o700 != 0o700;
    is_locked.then(|| set_mode(trees, folder, found.mode() | 0o700))??;
    Some(found.mode())
}

fn set_mode(trees: &Trees, folder: &Path, mode: u32) -> Option<()> {
    match trees.holder(folder)? {
        // A handle on a locked folder opens nothing, not even that folder. No zone can replace the root.
        tree if tree.root() == folder => {
            fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(mode)).ok()
        }
        tree => tree.dir().set_permissions(tree.relative(folder).ok()?, Permissions::from_mode(mode)).ok(),
    }
}

pub(super) fn baselines(paths: &Paths) -> PathBuf {
    paths.state().join("guard")
}

fn stored_baselines(paths: &Paths) -> impl Iterator<Item = PathBuf> {
    let stored = fs::read_dir(baselines(paths)).into_iter().flatten().flatten().map(|entry| entry.path());
    stored.filter(|path| path.extension().is_some_and(|end| end == "json"))
}

/// Whether the zones of a run can write any of `trees`, or could until it crashed. The run with `own` does not count.
pub(super) fn is_shared(paths: &Paths, trees: &Trees, own: Option<&Path>) -> bool {
    #[derive(Deserialize)]
    struct Roots {
        roots: Vec<PathBuf>,
    }
    let overlaps =
        |root: &PathBuf| trees.0.iter().any(|tree| tree.root().starts_with(root) || root.starts_with(tree.root()));
    let of_others = stored_baselines(paths).filter(|path| Some(path.as_path()) != own);
    of_others
        .filter_map(|path| fs::read(path).ok())
        .any(|bytes| serde_json::from_slice::<Roots>(&bytes).is_ok_and(|baseline| baseline.roots.iter().any(overlaps)))
}

/// Whether another session's zones can write this workspace.
pub fn is_in_use(paths: &Paths, workspace: &Beneath) -> bool {
    is_shared(paths, &Trees(vec![workspace.clone()]), None)
}

/// The baselines that no run holds, now locked by the caller.
fn abandoned(paths: &Paths) -> impl Iterator<Item = (PathBuf, File)> {
    stored_baselines(paths).filter_map(|path| {
        let file = File::open(&path).ok()?;
        (file.try_lock().is_ok() && path.exists()).then_some((path, file))
    })
}

/// Does the last check of each run that crashed, whose containers must be gone. The next run shows the reports.
pub fn recover(paths: &Paths) -> Result<(), WorkspaceError> {
    let quarantine = Quarantine::new(paths, Audit::new(paths));
    for (path, file) in abandoned(paths) {
        let reports = match serde_json::from_reader::<_, Baseline>(BufReader::new(&file)) {
            // Another release's: it will find the file itself.
            Ok(baseline) if baseline.version != VERSION => continue,
            Ok(mut baseline) => {
                let trees = Trees(baseline.roots.iter().filter_map(|root| Beneath::open(root).ok()).collect());
                baseline.last_check(Bench { trees: &trees, paths, quarantine: &quarantine, opened: Instant::now() })
            }
            Err(cause) => {
                vec![format!("The workspace of a run that crashed was not checked: {}: {cause}", path.display())]
            }
        };
        quarantine.keep_reports(reports)?;
        files::delete_tree(&path.with_extension(""))?;
        fs::remove_file(&path).map_err(FileError::writing(&path))?;
    }
    Ok(())
}
