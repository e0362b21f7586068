//! `pi quarantine`: the files that the workspace guard moved away.

use std::process::ExitCode;

use picket_sandbox::workspace::quarantine::Quarantine;
use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use serde_json::json;

use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the files, with where each can be read
    List,
    /// Put a file back where it appeared
    Restore {
        /// The id that `list` shows
        id: String,
    },
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let quarantine = Quarantine::new(paths, Audit::new(paths));
    match args.action {
        Action::List => {
            let records = quarantine.list()?;
            let kept = |record| quarantine.item(record).display().to_string();
            let listing =
                records.iter().map(|it| json!({"id": it.id, "time": it.time, "path": it.path, "keptAt": kept(it)}));
            args.format.report(&listing.collect::<Vec<_>>(), || {
                let rows =
                    records.iter().map(|it| [it.id.clone(), format!("{:.0}", it.time), it.path.clone(), kept(it)]);
                match records.len() {
                    0 => output::line("Nothing is in quarantine."),
                    _ => output::table(&["ID", "TIME", "PATH", "KEPT AT"], rows),
                }
            })?;
        }
        Action::Restore { id } => {
            let path = quarantine.restore(&id)?.path;
            args.format.report(&json!({"id": id, "path": path}), || output::line(format!("Restored {path}")))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
