//! `pi changes apply --branch`. The stage's repository is a zone's work, so git runs on it only in a zone.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use picket_changes::{Branched, Changes};
use picket_image::process::{Command, spawn_with_errors};
use picket_policy::Level;
use picket_run::{Options, Run};
use picket_trust::files::decode;
use picket_trust::tree::printable;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Desk, Subject};
use crate::console::Console;
use crate::output::{self, Format};

/// Prints a commit that holds all of the stage. No ref or index of the stage changes, and no hook runs.
const COMMIT_THE_REST: &str = r#"
set -e
head=$(git rev-parse --quiet --verify HEAD || true)
cp -p "$(git rev-parse --git-path index)" /tmp/index 2>/dev/null || true
export GIT_INDEX_FILE=/tmp/index
git -c core.hooksPath=/dev/null add --all >&2
tree=$(git write-tree)
if [ -n "$head" ] && [ "$tree" = "$(git rev-parse "$head^{tree}")" ]; then echo "$head"; exit; fi
git var GIT_COMMITTER_IDENT >/dev/null 2>&1 ||
  export GIT_AUTHOR_NAME=Picket GIT_COMMITTER_NAME=Picket GIT_AUTHOR_EMAIL=pi@localhost GIT_COMMITTER_EMAIL=pi@localhost
git commit-tree --no-gpg-sign ${head:+-p "$head"} -m "Add the uncommitted work of the stage $1" "$tree"
"#;

pub(super) async fn make(desk: &mut Desk, stage: &str, branch: &str, format: Format) -> anyhow::Result<()> {
    Changes::check_branch(&desk.view, branch)?;
    let options = Options {
        stage: Some(Some(stage.to_owned())),
        trust: Some(Level::Denied),
        ephemeral: true,
        ..Options::default()
    };
    let (run, root) = (Run::new(&desk.paths, options, Console::quiet().front()), desk.view.root().root());
    let tip = run.closing_after(async {
        let (_site, container, receipt) = run.open_shell(root, "git add --all && git commit-tree").await?;
        let args = ["-c", COMMIT_THE_REST, "sh", stage].map(str::to_owned).into();
        let command =
            Command { program: "sh".to_owned(), args, cwd: root.to_string_lossy().into_owned(), ..Command::default() };
        let (process, errors) = spawn_with_errors(&container.link, command);
        let (tip, errors) =
            tokio::try_join!(start_of(process.io), start_of(errors)).context("the sandbox has ended")?;
        let code = process.exit.await?.code;
        receipt.exited(Some(code.into()));
        ensure!(code == 0, "git cannot commit the stage's work: {}", errors.trim());
        Ok(tip)
    });
    let tip = tip.await?;
    let Branched { commits, guarded } = desk.changes.make_branch(&desk.paths, &desk.view, stage, tip.trim(), branch)?;
    let files = desk.files(&Subject::Stage(stage.to_owned()))?;
    let withheld = files.iter().filter(|file| file.is_withheld).map(|file| &file.path);
    let guarded = Vec::from_iter(withheld.chain(&guarded).map(printable).collect::<BTreeSet<_>>());
    if !guarded.is_empty() {
        output::warning(format!(
            "Your machine runs these by itself, or policy guards them. Read them before you check the branch out: {}",
            guarded.join(", ")
        ));
    }
    let report =
        json!({ "stage": stage, "branch": branch, "commit": tip.trim(), "commits": commits, "guarded": guarded });
    format.report(&report, || output::line(format!("Made the branch {branch}. New commits: {commits}")))
}

/// Reads to the end, and keeps what a message has room for.
async fn start_of(mut stream: impl AsyncRead + Unpin) -> std::io::Result<String> {
    let mut start = Vec::new();
    (&mut stream).take(4 << 10).read_to_end(&mut start).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(|_| decode(&start))
}
