//! Turns the kernel's terse refusals into what the model and the user can act on.

use std::path::{Path, PathBuf};

use picket_policy::{Access, Verdict};
use picket_trust::files::{TEXT_LIMIT, normalize};
use picket_trust::project::quoted;
use picket_trust::view::git_config::pointer_target;
use picket_trust::view::{Sight, View};

use super::covers::{Covers, Kind};

const READ_ONLY: [&str; 5] =
    [": read-only file system", "] read-only file system", "resource busy", "erofs:", "ebusy:"];
const GIT_CONFIG: [&str; 3] =
    ["could not write config file", "could not lock config file", "could not commit config file"];
const UNREADABLE: [&str; 2] = ["permission denied", "eacces"];
const CROSS_MOUNT: [&str; 2] = ["cross-device link", "exdev"];
const MOST_NOTES: usize = 3;

pub(super) struct Refusal {
    pub note: String,
    /// Set when a write was refused.
    pub denial: Option<(PathBuf, Verdict)>,
}

/// What a tool call ran into, as far as its `output` shows.
pub(super) fn explain(view: &View, covers: &Covers, output: &str) -> Vec<Refusal> {
    let mut refusals: Vec<Refusal> = Vec::new();
    for refusal in output.lines().filter_map(|line| explain_line(view, covers, line)) {
        if refusals.iter().all(|known| known.note != refusal.note) {
            refusals.push(refusal);
        }
        if refusals.len() == MOST_NOTES {
            break;
        }
    }
    refusals
}

fn explain_line(view: &View, covers: &Covers, line: &str) -> Option<Refusal> {
    let lower = line.to_ascii_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let on_host = || format!("Ask the user to run the same command on the host, in {}", view.root().root().display());
    let remark = |note| Some(Refusal { note, denial: None });
    if says(&READ_ONLY) || says(&GIT_CONFIG) {
        let covered =
            named(covers, line, |kind| matches!(kind, Kind::ReadOnly | Kind::Redacted | Kind::Hidden | Kind::Closed));
        let Some(path) = covered.or_else(|| in_read_only_mount(view, line)) else {
            if let Some(own) = named(covers, line, |kind| kind == Kind::Private) {
                let own = view.relative(&own).display();
                return remark(format!("{own} is the sandbox's own folder, and stays in place. `rm -rf` empties it."));
            }
            let folder = named(covers, line, |kind| kind == Kind::Pinned)?;
            let folder = view.relative(&folder).display();
            return remark(format!(
                "{folder} holds protected files, so the sandbox cannot move or remove it. {}.",
                on_host()
            ));
        };
        let mut verdict = view.verdict(&path, Access::Write).ok()?;
        if verdict.is_allowed() {
            verdict = Verdict::refusal(verdict.subject, "it holds files that the host runs by itself", None);
        }
        let way = match view.classify(&path).ok()?.sight {
            Sight::Open | Sight::HostRun | Sight::Redacted => {
                "The edit and write tools, and git, can ask the user for such a change".to_owned()
            }
            _ => on_host(),
        };
        let note = if verdict.remedy.is_some() { verdict.to_string() } else { format!("{verdict} {way}.") };
        return Some(Refusal { note, denial: Some((path, verdict)) });
    }
    if says(&["not a git repository"]) {
        return remark(unreachable_repository(view)?);
    }
    if lower.starts_with("fatal:") && says(&["filter '", " filter "]) && says(&["failed"]) {
        let note = "This repository needs a git filter that failed or is missing here, so git stopped before it stored \
            anything unfiltered. Ask the user to run the command on the host, or to add the filter's program with `sandbox.packages`.";
        return remark(note.to_owned());
    }
    if says(&UNREADABLE) {
        let hidden = named(covers, line, |kind| kind == Kind::Hidden)?;
        return remark(view.verdict(&hidden, Access::Read).ok()?.to_string());
    }
    let note = "A folder that holds protected files is a mount of its own. Plain `mv` or `cp` can cross it.";
    says(&CROSS_MOUNT).then(|| remark(note.to_owned()))?
}

/// The cover of which `line` has the most names, counted from the end of its path.
fn named(covers: &Covers, line: &str, is_wanted: impl Fn(Kind) -> bool) -> Option<PathBuf> {
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let mentions = |tail: &str| {
        let stands_alone =
            |at: usize| !line[..at].ends_with(is_in_name) && !line[at + tail.len()..].starts_with(is_in_name);
        line.match_indices(tail).any(|(at, _)| stands_alone(at))
    };
    let score = |path: &Path| {
        let path = path.to_str().unwrap_or_default();
        path.rmatch_indices('/').take_while(|(at, _)| mentions(&path[at + 1..])).count()
    };
    let scored = covers.0.iter().filter(|(_, cover)| is_wanted(cover.kind)).map(|(path, _)| (score(path), path));
    let best =
        scored.filter(|(score, _)| *score > 0).min_by_key(|(score, path)| (usize::MAX - score, path.as_os_str().len()));
    best.map(|(_, path)| path.clone())
}

/// The read-only mount that the line's last absolute path lies in. With none, the workspace if that is read-only.
fn in_read_only_mount(view: &View, line: &str) -> Option<PathBuf> {
    let words = line.split([' ', '\'', '"', ':']).skip(1).filter(|word| word.starts_with('/'));
    let path = words.last().map_or(view.root().root(), Path::new);
    let is_staged = view.policy().is_staged() && path.starts_with(view.root().root());
    let part = view.extent().part(path).filter(|part| !part.writable && !is_staged)?;
    view.classify(&part.path).is_ok_and(|found| found.sight == Sight::ReadOnly).then(|| part.path.clone())
}

/// What to say when the workspace's `.git` leads to a folder that zones do not have.
pub(super) fn unreachable_repository(view: &View) -> Option<String> {
    let (root, marker) = (view.root(), Path::new(".git"));
    root.dir().symlink_metadata(marker).ok().filter(|found| !found.is_dir() && view.repository().is_none())?;
    let pointer = || root.read(marker, TEXT_LIMIT).ok().flatten().map(|content| pointer_target(&content));
    let target = normalize(&root.root().join(root.dir().read_link_contents(marker).ok().or_else(pointer)?));
    Some(format!(
        "Git cannot work in the sandbox: .git leads out of the workspace, to a folder that does not point back. If that \
         is your repository, start with: pi --mount {}:rw",
        quoted(&target)
    ))
}

/// The note for a program that the output says is missing. It is given once.
pub(super) fn missing_program(output: &str) -> Option<String> {
    let is_missing = |line: &str| {
        // Dash names the script and the line's number first.
        let is_dashs = line.split(": ").nth(1).is_some_and(|number| number.parse::<u32>().is_ok());
        line.contains("command not found") || (is_dashs && line.trim_end().ends_with(": not found"))
    };
    if output.contains("`pre-commit` not found") {
        let note = "This repository's hook needs pre-commit, and the sandbox has none. Install it here, and commit \
            again: pip install --user pre-commit. Do not skip the hook.";
        return Some(note.to_owned());
    }
    let note = "The sandbox has its own programs, not the host's. On the host, `pi sandbox setup` brings this project's \
        toolchain and registries in, and `sandbox.packages` adds system packages.";
    output.lines().any(is_missing).then(|| note.to_owned())
}
