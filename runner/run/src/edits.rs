//! Keeps the proof that what changes in a folder of extensions is the user's own edit.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use picket_trust::tree::Tree;

use crate::plan::Plan;
use crate::{Run, Site};

impl Run {
    /// Call it once a plan is in force. The proof begins where the folder is covered, and holds what was approved.
    pub(crate) fn seal_edited_folders(&self, site: &Site) {
        let (plan, mounted) = (site.plan(), site.here.ground().map(|ground| ground.warden.mounted.clone()));
        for folder in self.trust.edits.folders() {
            let sealed =
                mounted.as_ref().and_then(|mounted| Some((Arc::downgrade(mounted), mounted.seal_of(&folder)?)));
            let proof = sealed.filter(|_| is_as_loaded(&plan, &folder) == Some(true)).map(|(mounted, seal)| {
                let folder = folder.clone();
                Arc::new(move || mounted.upgrade().and_then(|mounted| mounted.seal_of(&folder)) == Some(seal)) as _
            });
            self.trust.edits.prove(&folder, proof);
        }
    }
}

/// A file that has another name, by either kind of link, could be written through that.
fn is_as_loaded(plan: &Plan, folder: &Path) -> Option<bool> {
    let (root, relative) = (plan.view().root(), plan.view().relative(folder));
    let now = Tree::scan(root, &[relative.to_owned()], &|_| false).ok()?;
    let has_one_name = |path: &Path| {
        let path = root.root().join(path);
        path.canonicalize().is_ok_and(|real| real == path) && path.metadata().is_ok_and(|file| file.nlink() == 1)
    };
    let mut loaded = plan.zones.values().flat_map(|zone| &zone.code.snapshots).map(|snapshot| snapshot.tree().nodes());
    let is_same = loaded.any(|nodes| nodes.iter().filter(|(path, _)| path.starts_with(relative)).eq(now.nodes()));
    Some(is_same && now.nodes().keys().all(|path| has_one_name(path)))
}
