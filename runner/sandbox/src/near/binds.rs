//! Every mount of one container, and the check that the engine mounted what the host meant.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use picket_image::layout;

use crate::blueprint::Bind;
use crate::homes::ZoneFolders;
use crate::scaffold::Scaffold;
use crate::{Access, Identity, Mount, SandboxError, Source};

pub(super) struct Binds {
    pub list: Vec<Bind>,
    identities: Vec<Identity>,
    /// Each source and each folder above one, before the engine was told of them.
    before: HashMap<PathBuf, Option<Mark>>,
}

/// A file's identity, and when it or its name last changed.
type Mark = (Identity, i64, i64);

pub(super) enum Verdict {
    Right,
    Wrong(PathBuf),
    /// Ordinary work in two folders at once looks the same as a swap.
    Doubtful(PathBuf),
}

impl Binds {
    /// The caller's mounts and Picket's own, which win.
    pub fn gather(
        mounts: &[Mount],
        scaffold: &Scaffold,
        folders: &ZoneFolders,
        socket: Option<&Path>,
    ) -> Result<Self, SandboxError> {
        let mut ours = scaffold.mounts()?;
        for (folder, target) in [(&folders.home, layout::HOME), (&folders.cache, layout::CACHE)] {
            ours.push(Mount::following(folder, Access::Write)?.at(target));
        }
        let [empty, unreadable] =
            [scaffold.empty_folder(), scaffold.unreadable_file()].map(|cover| Mount::following(&cover, Access::Read));
        let (empty, unreadable) = (empty?.source, unreadable?.source);
        let socket = socket.and_then(|socket| fs::canonicalize(socket).ok());
        let by_target: BTreeMap<_, _> = mounts.iter().chain(&ours).map(|it| (&it.target, &it.source)).collect();
        let mut binds = Self { list: Vec::new(), identities: Vec::new(), before: HashMap::new() };
        for (target, source) in by_target {
            let source = match source {
                Source::EmptyFolder => &empty,
                Source::EmptyFile => &unreadable,
                host => host,
            };
            let Source::Host { path, access, identity, .. } = source else { continue };
            if socket.as_ref().is_some_and(|socket| socket.starts_with(path)) {
                return Err(SandboxError::HoldsSocket { path: path.clone() });
            }
            for part in path.ancestors() {
                binds.before.entry(part.to_owned()).or_insert_with(|| mark(part));
            }
            binds.list.push(Bind { target: target.clone(), source: path.clone(), access: *access });
            binds.identities.push(*identity);
        }
        Ok(binds)
    }

    /// `seen` has the identity that the zone sees at each mount.
    pub fn verify(&self, seen: &[Identity]) -> Verdict {
        let mounts = || self.list.iter().zip(&self.identities).zip(seen);
        let mut differing = mounts().filter(|((_, meant), seen)| meant != seen).map(|((bind, _), _)| bind);
        // A virtual machine or gVisor numbers files anew. No zone can touch the guest's folder, so that one tells.
        if !differing.clone().any(|bind| bind.target == Path::new(layout::GUEST)) {
            return differing.next().map_or(Verdict::Right, |bind| Verdict::Wrong(bind.target.clone()));
        }
        let now: HashMap<_, _> = self.before.keys().map(|path| (path.as_path(), mark(path))).collect();
        let identity = |mark: &Option<Mark>| mark.map(|mark| mark.0);
        let is_same = |path: &Path| now[path].is_some() && identity(&now[path]) == identity(&self.before[path]);
        let is_meant =
            |bind: &Bind, meant| bind.source.ancestors().all(is_same) && identity(&now[&*bind.source]) == meant;
        if let Some(((bind, _), _)) = mounts().find(|((bind, meant), _)| !is_meant(bind, Some(**meant))) {
            return Verdict::Wrong(bind.target.clone());
        }
        // To put a link in a file's place, the file must be renamed. That changes it and its folder for good.
        let has_changed = |path: &Path| now[path] != self.before[path];
        let may_be_swapped = |path: &Path| has_changed(path) && path.parent().is_some_and(has_changed);
        let doubtful = self.list.iter().find(|bind| bind.source.ancestors().any(may_be_swapped));
        doubtful.map_or(Verdict::Right, |bind| Verdict::Doubtful(bind.target.clone()))
    }
}

/// `None` for a link too, since a source's path had none.
fn mark(path: &Path) -> Option<Mark> {
    let found = fs::symlink_metadata(path).ok().filter(|found| !found.is_symlink())?;
    Some((Identity::of(&found), found.ctime(), found.ctime_nsec()))
}
