//! The guard. What covers cannot prevent, a new file on the list, it moves to quarantine.
//!
//! A run stores its baseline before any zone starts and keeps the file locked. One that nobody holds belongs to a
//! run that crashed, and whoever finds it does that run's last check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use picket_trust::audit::Audit;
use picket_trust::files::{self, Beneath, FileError};
use picket_trust::paths::Paths;
use serde::{Deserialize, Serialize};

use super::WorkspaceError;
use super::covers::{Cover, Covers, Kind};
use super::quarantine::Quarantine;
use super::survey::{self, Item, Rules, Survey};
use super::trees::Trees;

const VERSION: u32 = 1;

/// What was there before any zone ran.
#[derive(Serialize, Deserialize)]
pub(super) struct Baseline {
    version: u32,
    roots: Vec<PathBuf>,
    pub rules: Rules,
    pub covers: Covers,
    /// A link cannot be mounted on, so it is watched.
    links: BTreeMap<String, String>,
    git_dirs: BTreeSet<String>,
    unreadable: BTreeSet<String>,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Baseline {
    pub fn new(trees: &Trees, rules: &Rules, survey: &Survey, covers: Covers, unreadable: &BTreeSet<PathBuf>) -> Self {
        let links = survey.items.iter().filter_map(|(path, item)| match item {
            Item::Link(target) => Some((text(path), text(target))),
            _ => None,
        });
        Self {
            version: VERSION,
            roots: trees.0.iter().map(|tree| tree.root().to_owned()).collect(),
            rules: rules.clone(),
            covers,
            links: links.collect(),
            git_dirs: survey.git_dirs.iter().map(|path| text(path)).collect(),
            unreadable: unreadable.iter().map(|path| text(path)).collect(),
        }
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

    /// Quarantines what is new among `leads`, and returns what the user must be told.
    pub fn check(&self, trees: &Trees, leads: &BTreeSet<PathBuf>, quarantine: &Quarantine) -> Vec<String> {
        let survey = Survey::of(trees, &self.rules, leads);
        let is_new = |(path, item): &(&PathBuf, &Item)| match item {
            _ if self.covers.over(path).is_some_and(|(at, _)| at != *path) => false,
            Item::Folder => false,
            Item::Link(target) => self.links.get(&text(path)) != Some(&text(target)),
            Item::File { .. } if self.covers.over(path).is_some() => false,
            // An old repository has no reason to be redirected.
            Item::File { harmless: true } => {
                path.ends_with("commondir") && path.parent().is_some_and(|folder| self.git_dirs.contains(&text(folder)))
            }
            Item::File { harmless: false } => true,
        };
        let new = survey.items.iter().filter(is_new);
        new.filter_map(|(path, _)| quarantine.take(trees.holder(path)?, path)).collect()
    }

    /// What to tell of covers that came off. The file stays: the host replaced it, so it is most likely the user's.
    pub fn report_detached(&self, trees: &Trees, detached: &[PathBuf]) -> Vec<String> {
        let is_host_run = |path: &&PathBuf| self.covers.0.get(*path).is_some_and(|cover| cover.kind == Kind::ReadOnly);
        let replaced = detached.iter().filter(is_host_run).filter(|path| trees.metadata(path).is_some());
        let report = |path: &PathBuf| {
            let path = path.display();
            format!(
                "{path} was replaced on the host, which left it writable in the sandbox for a moment. Check that it holds only your own changes."
            )
        };
        replaced.map(report).collect()
    }

    /// Policy's paths count from the workspace's root, and a run that starts in a new repository has another root.
    fn report_new_root(&self, lead: &Path) -> Option<String> {
        let root = lead.parent().filter(|root| lead.ends_with(".git") && *root != self.rules.workspace)?;
        let is_new = !self.covers.0.contains_key(lead) && !self.links.contains_key(&text(lead));
        let is_named = |(path, cover): &(&PathBuf, &Cover)| {
            cover.kind == Kind::Hidden || self.rules.matches(&self.rules.protect, path)
        };
        let (path, _) = self.covers.0.iter().filter(|(path, _)| is_new && path.starts_with(root)).find(is_named)?;
        let (root, path) = (root.display(), path.display());
        Some(format!(
            "{root} became a repository of its own. If you start pi in it, policy may no longer cover {path}."
        ))
    }

    /// The check of everything, once no zone runs.
    pub fn last_check(&self, trees: &Trees, quarantine: &Quarantine) -> Vec<String> {
        let walk = survey::walk(trees, &self.rules, &[]);
        let mut reports = self.check(trees, &walk.leads, quarantine);
        reports.extend(walk.leads.iter().filter_map(|lead| self.report_new_root(lead)));
        reports.extend(self.report_detached(trees, &self.covers.detached(trees)));
        reports.extend(walk.unreadable.iter().filter(|path| !self.unreadable.contains(&text(path))).map(|path| {
            format!("{} became unreadable, so it was not checked for files that the host runs. Look through it before you use git or an editor there.", path.display())
        }));
        reports
    }
}

pub(super) fn baselines(paths: &Paths) -> PathBuf {
    paths.state().join("guard")
}

/// The baselines that no run holds, now locked by the caller.
fn abandoned(paths: &Paths) -> impl Iterator<Item = (PathBuf, File)> {
    let stored = fs::read_dir(baselines(paths)).into_iter().flatten().flatten().map(|entry| entry.path());
    stored.filter(|path| path.extension().is_some_and(|end| end == "json")).filter_map(|path| {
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
            Ok(baseline) => {
                let trees = Trees(baseline.roots.iter().filter_map(|root| Beneath::open(root).ok()).collect());
                baseline.last_check(&trees, &quarantine)
            }
            Err(cause) => {
                vec![format!("The workspace of a run that crashed was not checked: {}: {cause}", path.display())]
            }
        };
        quarantine.keep_reports(reports)?;
        fs::remove_file(&path).map_err(FileError::writing(&path))?;
    }
    Ok(())
}
