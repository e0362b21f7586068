//! The process that outlives `pi`. A guest may refuse to exit, so somebody must be left to remove it.
//!
//! While the run lasts it is a shell that waits on a pipe. If the pipe closes with no word, it becomes `pi reap`.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use picket_trust::paths::Paths;
use tokio::time::sleep;

use crate::engine::{Kind, programs};
use crate::{Engine, SandboxError, runs};

const SCRIPT: &str = r#"trap '' HUP INT TERM; read -r _ || exec "$0" reap "$1" "$2""#;
/// The waits between attempts, which add up to half a minute.
const PAUSES_MS: [u64; 8] = [50, 200, 500, 1_000, 2_000, 4_000, 8_000, 16_000];

pub(crate) struct Reaper(Child);

impl Reaper {
    pub fn spawn(program: &Path, paths: &Paths, engine: &Engine, run: &str) -> Result<Self, SandboxError> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT]).arg(program).args([run, engine.host()]).current_dir("/");
        // ssh and a cluster's login plugin need the user's variables.
        if let Kind::Docker(docker) = &engine.0
            && !engine.host().starts_with("ssh:")
        {
            shell.env_clear().envs(docker.variables());
        } else {
            shell.env("PATH", programs(paths));
        }
        shell.env("HOME", &paths.home).env("PI_CODING_AGENT_DIR", &paths.agent);
        // Its own group, so that a signal to the run's group misses it. No output, so that no pipe waits for it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Self).map_err(SandboxError::Reaper)
    }

    pub fn dismiss(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            // If it is gone already, there is nobody to dismiss.
            pipe.write_all(b"\n").ok();
        }
    }
}

/// The work of `pi reap`: removes the containers of dead runs, then calls `recover`.
pub async fn reap<T>(paths: &Paths, run: &str, host: &str, recover: impl FnOnce() -> T) -> Result<T, SandboxError> {
    let mut pauses = PAUSES_MS.into_iter().map(Duration::from_millis);
    // The pipe can close a moment before the kernel has dropped the dead run's lock.
    while runs::folders(paths, true)?.iter().any(|folder| folder.ends_with(run))
        && let Some(pause) = pauses.next()
    {
        sleep(pause).await;
    }
    let was_creating = runs::was_creating(paths, run);
    let sweep = async || runs::sweep(&Engine::at(paths, Some(host)).await?, paths).await;
    // The engine may be restarting. If it stays away, the next start sweeps.
    while let Err(error) = sweep().await {
        sleep(pauses.next().ok_or(error)?).await;
    }
    let recovered = recover();
    // A container that is created after the sweep never starts, so the recovery did not have to wait for it.
    for pause in pauses.filter(|_| was_creating) {
        sleep(pause).await;
        sweep().await?;
    }
    Ok(recovered)
}
