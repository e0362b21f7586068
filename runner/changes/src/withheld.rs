//! Which changes would give the host something to run. The guard does not watch an undo or an apply, so they ask here.

use std::path::Path;

use picket_trust::files::TEXT_LIMIT;
use picket_trust::view::{Sight, View, host_run};

use crate::store::Id;
use crate::tree::{Kind, Node, Reader};
use crate::{Result, Written};

const OF_A_GIT_FOLDER: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];

/// Whether the host would run `node` at `path`, or follow it to something that it runs, in a workspace like `tree`.
pub(crate) fn would_run(view: &View, reader: &mut Reader, tree: Id, path: &Path, node: Node) -> Result<bool> {
    let relative = view.relative(path);
    let is_sample = path.extension().is_some_and(|ending| ending == "sample")
        && path.parent().is_some_and(|it| it.ends_with("hooks"));
    if node.is_folder() || (is_sample && node.kind == Kind::File) {
        return Ok(false);
    }
    let is_named = |path: &Path, name: &str| path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
    if host_run::is_listed(relative)
        || is_named(path, ".git")
        || (node.kind == Kind::Link && relative.iter().any(host_run::is_lead))
        || matches!(view.classify(path).map(|found| found.sight), Ok(Sight::HostRun | Sight::Redacted))
    {
        return Ok(true);
    }
    // Git takes any folder of the right shape for a repository.
    for part in path.ancestors().filter(|part| OF_A_GIT_FOLDER.iter().any(|name| is_named(part, name))) {
        let head = part.with_file_name("HEAD");
        let is_on_host = matches!(view.extent().all.metadata(&head), Ok(Some(_)));
        if is_on_host || reader.at(tree, &head)?.is_some_and(|node| node != Node::LEFT) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `None` for what is too large for a guard to judge.
pub(crate) fn written(reader: &Reader, path: &Path, node: Node) -> Result<Option<Written>> {
    let fits = matches!(node.kind, Kind::File | Kind::Link) && node.size <= TEXT_LIMIT;
    let bytes = fits.then(|| reader.store.get(node.id)).transpose()?;
    Ok(bytes.map(|bytes| Written {
        path: path.to_owned(),
        is_link: node.kind == Kind::Link,
        is_executable: node.mode & 0o100 != 0,
        bytes,
    }))
}
