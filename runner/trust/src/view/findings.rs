//! Looks through the mounted folders for all that is not simply open.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::memory::Remembered;
use super::survey::Survey;
use super::{Scan, Sight, View, ViewError, own, secrets};
use crate::files::FileError;

#[derive(Default)]
pub struct Findings {
    /// The entries that the guard looks at.
    pub leads: BTreeSet<PathBuf>,
    pub survey: Survey,
    pub closed: BTreeSet<PathBuf>,
    /// Each path that exists and is not simply open, as [`View::classify`] has it.
    pub sights: BTreeMap<PathBuf, Sight>,
    finds: HashSet<PathBuf>,
    /// The finds that are more than a sign of something else, and their part of `sights`.
    named: Vec<PathBuf>,
    named_sights: BTreeMap<PathBuf, Sight>,
    /// Whether one of those is a link, whose way the survey's footing does not have.
    has_links: bool,
}

impl View {
    /// The first look walks every folder, and later ones only those that changed. It returns the same value for as long
    /// as nothing has. Blocks.
    pub fn look(&self) -> Result<Arc<Findings>, ViewError> {
        let sieve = |path: &Path| self.deserves_a_look(path);
        let mut looking = self.0.looking.lock();
        let (scan, earlier) = match looking.take() {
            Some((mut scan, earlier)) => {
                let (stale, trees) = (scan.refresh(&sieve), &self.extent().all);
                let is_beside_the_point = || {
                    !earlier.has_links
                        && stale.iter().all(|folder| earlier.survey.footing.holds_in(trees, folder))
                        && scan.has_finds(&earlier.finds)
                        && scan.closed() == earlier.closed
                };
                let is_current = (stale.is_empty() || is_beside_the_point()) && earlier.survey.is_current(trees);
                (scan, Some(earlier).filter(|_| is_current))
            }
            None => (Scan::of(&self.extent().all, &sieve), None),
        };
        // A file can become a key, or cease to be tracked, with no change to its folder.
        let findings = match earlier {
            Some(earlier) if self.named_sights(&earlier)? == earlier.named_sights => earlier,
            _ => Arc::new(self.study(&scan)?),
        };
        *looking = Some((scan, findings.clone()));
        Ok(findings)
    }

    /// The files that only the built-in rule hides.
    pub fn hidden_by_default(&self, findings: &Findings) -> Vec<PathBuf> {
        let is_default = |path: &&PathBuf| {
            let found = self.concealment(path);
            found.is_ok_and(|found| found.is_some_and(|found| found.rule.value == secrets::RULE))
        };
        findings.sights.keys().filter(is_default).cloned().collect()
    }

    fn deserves_a_look(&self, path: &Path) -> bool {
        let sandbox = &self.policy().sandbox;
        let is_named = || {
            let mut rules = sandbox.hide.iter().chain(&sandbox.private).peekable();
            rules.peek().is_some()
                && path.strip_prefix(self.root().root()).is_ok_and(|path| rules.any(|rule| rule.value.matches(path)))
        };
        self.rules().is_lead(path)
            || self.may_be_secret(path)
            || path.file_name().is_some_and(own::is_marker)
            || is_named()
    }

    fn study(&self, scan: &Scan) -> Result<Findings, ViewError> {
        let (trees, finds, closed) = (&self.extent().all, scan.finds(), scan.closed());
        if let Some(root) = trees.0.iter().find(|tree| closed.contains(tree.root())) {
            return Err(FileError::reading(root.root())(std::io::ErrorKind::PermissionDenied.into()).into());
        }
        let leads: BTreeSet<_> = finds.iter().filter(|path| self.rules().is_lead(path)).cloned().collect();
        let mut survey = Survey::of(trees, self.rules(), &leads);
        for failure in std::mem::take(&mut survey.failures) {
            unless_closed(Err::<(), _>(failure), &closed)?;
        }
        let is_only_a_sign = |path: &Path| leads.contains(path) || path.file_name().is_some_and(own::is_marker);
        let named = finds.iter().filter(|path| !is_only_a_sign(path) || self.is_more_than_a_lead(path));
        let named: Vec<_> = named.cloned().collect();
        named.iter().for_each(|path| survey.footing.ask(trees, path));
        let has_links = named.iter().any(|path| matches!(trees.metadata(path), Ok(Some(found)) if found.is_symlink()));
        let mut marks = BTreeMap::new();
        for path in &finds {
            marks.extend(unless_closed(self.mark_for(path), &closed)?.flatten());
        }
        let is_first = self.0.learned.read().own.is_none();
        let own = is_first.then(|| self.find_own_folders(&finds));
        let marks = {
            let mut learned = self.0.learned.write();
            learned.own = learned.own.take().or(own);
            learned.host_run = survey.items.keys().chain(&survey.absent).cloned().collect();
            learned.redacted = survey.redacted.keys().cloned().collect();
            learned.closed.clone_from(&closed);
            learned.marked.extend(marks.extract_if(.., |_, mark| mark.link.is_some()));
            marks.into_iter().chain(learned.marked.clone()).collect()
        };
        let finds = finds.into_iter().collect();
        let mut findings = Findings { leads, survey, closed, finds, named, has_links, ..Findings::default() };
        findings.named_sights = self.named_sights(&findings)?;
        findings.sights = self.sights(&findings)?;
        self.0.memory.keep(marks, &self.0.secrets.lock().vouched)?;
        Ok(findings)
    }

    /// What to remember because of `path`: the target of a hidden link, or a path that a repository beneath the root
    /// would count from elsewhere.
    fn mark_for(&self, path: &Path) -> Result<Option<(PathBuf, Remembered)>, FileError> {
        let (trees, sandbox, root) = (&self.extent().all, &self.policy().sandbox, self.root().root());
        let mark = |sight, pattern: Option<&picket_policy::Sourced<_>>, link: Option<&Path>| Remembered {
            sight,
            workspace: root.to_owned(),
            pattern: pattern.map(|rule| ToString::to_string(&rule.value)),
            link: link.map(Path::to_owned),
        };
        let hide = self.rule_for(&sandbox.hide, path);
        if (hide.is_some() || self.may_be_secret(path)) && trees.metadata(path)?.is_some_and(|it| it.is_symlink()) {
            let end = trees.follow(path)?.end.filter(|end| trees.holder(end).is_some_and(|tree| tree.root() != end));
            let Some(end) = end else { return Ok(None) };
            let is_hidden = hide.is_some()
                || (trees.metadata(&end)?.is_some()
                    && !self.is_shown(&end)
                    && self.0.secrets.lock().is_secret(trees, path, &end)?);
            return Ok(is_hidden.then(|| (end, mark(Sight::Hidden, hide, Some(path)))));
        }
        let protect = self.rule_for(&sandbox.protect, path).map(|rule| (Sight::ReadOnly, rule));
        let rule = hide.map(|rule| (Sight::Hidden, rule)).or(protect).filter(|_| path.parent() != Some(root));
        Ok(rule.map(|(sight, rule)| (path.to_owned(), mark(sight, Some(rule), None))))
    }

    fn named_sights(&self, findings: &Findings) -> Result<BTreeMap<PathBuf, Sight>, FileError> {
        let trees = &self.extent().all;
        let mut marked: Vec<_> = self.0.learned.read().marked.keys().cloned().collect();
        marked.extend(self.0.learned.read().own.iter().flatten().cloned());
        let mut sights: BTreeMap<_, _> = findings.closed.iter().map(|path| (path.clone(), Sight::Closed)).collect();
        let is_private = |path: &Path| self.rule_for(&self.policy().sandbox.private, path).is_some();
        for path in findings.named.iter().chain(&marked).chain(&self.0.keys) {
            let Some(found) = unless_closed(trees.metadata(path), &findings.closed)?.flatten() else { continue };
            if found.is_symlink() && is_private(path) {
                let end = unless_closed(trees.follow(path), &findings.closed)?.and_then(|trail| trail.end);
                sights.extend(end.filter(|end| end != self.root().root()).map(|end| (end, Sight::Private)));
            } else if !found.is_symlink() {
                sights.insert(path.clone(), self.classify(path)?.sight);
            }
        }
        Ok(sights)
    }

    fn sights(&self, findings: &Findings) -> Result<BTreeMap<PathBuf, Sight>, FileError> {
        let mut sights = findings.named_sights.clone();
        for path in findings.survey.outermost().chain(findings.survey.redacted.keys()) {
            sights.insert(path.clone(), self.classify(path)?.sight);
        }
        // A read-only mount needs no further cover to be read-only.
        sights.retain(|path, sight| {
            *sight > Sight::ReadOnly || (*sight > Sight::Open && self.extent().is_writable(path))
        });
        Ok(sights)
    }

    fn is_more_than_a_lead(&self, path: &Path) -> bool {
        let sandbox = &self.policy().sandbox;
        self.may_be_secret(path)
            || [&sandbox.hide, &sandbox.private].iter().any(|rules| self.rule_for(rules, path).is_some())
    }
}

/// No zone sees into a closed folder, so what cannot be read there does no harm.
fn unless_closed<T>(outcome: Result<T, FileError>, closed: &BTreeSet<PathBuf>) -> Result<Option<T>, FileError> {
    match outcome {
        Err(FileError::Read { path, .. }) if path.ancestors().any(|above| closed.contains(above)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
