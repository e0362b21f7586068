//! Turns the kernel's terse refusals into what the model and the user can act on.

use std::path::Path;

use super::covers::{Covers, Kind};

const READ_ONLY: [&str; 4] = ["read-only file system", "resource busy", "erofs", "ebusy"];
const GIT_CONFIG: [&str; 3] =
    ["could not write config file", "could not lock config file", "could not commit config file"];
const UNREADABLE: [&str; 2] = ["permission denied", "eacces"];
const CROSS_MOUNT: [&str; 2] = ["cross-device link", "exdev"];

/// The note for a tool call whose `output` shows that it ran into a cover.
pub(super) fn explain(covers: &Covers, workspace: &Path, output: &str) -> Option<String> {
    let lower = output.to_ascii_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let named = |kind: Kind| {
        let of_kind = covers.0.iter().filter(|(_, cover)| cover.kind == kind).map(|(path, _)| path);
        let mut mentioned =
            of_kind.filter(|path| path.file_name().is_some_and(|name| output.contains(&*name.to_string_lossy())));
        mentioned.next().map(|path| path.strip_prefix(workspace).unwrap_or(path).display().to_string())
    };
    let on_host = format!("Ask the user to run the same command on the host, in {}", workspace.display());
    if says(&GIT_CONFIG) {
        return Some(format!(
            "The sandbox keeps git's config read-only, because the host runs what it names. {on_host}. \
             For one command, `git -c key=value` or `--no-track` avoids the write."
        ));
    }
    if says(&READ_ONLY) {
        let read_only = named(Kind::ReadOnly).map(|path| {
            format!("The sandbox keeps {path} read-only: the host runs it by itself, or sandbox.protect names it. {on_host}.")
        });
        let pinned = || {
            named(Kind::Pinned).map(|path| {
                format!("{path} holds protected files, so the sandbox cannot move or remove it. {on_host}.")
            })
        };
        return read_only.or_else(pinned);
    }
    if says(&UNREADABLE) {
        return named(Kind::Hidden)
            .map(|path| format!("{path} is hidden from the sandbox by the policy's sandbox.hide."));
    }
    says(&CROSS_MOUNT).then(|| {
        "A folder that holds protected files is a mount of its own. Plain `mv` or `cp` can cross it.".to_owned()
    })
}
