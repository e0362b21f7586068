//! `pi reap`: what a run's reaper becomes when the run ends without dismissing it.

use std::process::ExitCode;

use picket_trust::paths::Paths;

#[derive(clap::Args)]
pub struct Args {
    /// The id of the run that ended
    run: String,
    /// Its engine
    engine: String,
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    picket_sandbox::reap(paths, &args.run, &args.engine, || picket_sandbox::workspace::recover(paths)).await??;
    picket_changes::recover(paths)?;
    Ok(ExitCode::SUCCESS)
}
