//! What `[audit]` asks of a run: trimming the log, and getting it to the collector.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use picket_policy::{AuditPolicy, Place, Policy};
use picket_run::Run;
use picket_run::layers::Layers;
use picket_trust::user::Topic;

/// How far a collector may be behind a run that goes on.
const PACE: Duration = Duration::from_secs(15);

pub(super) fn in_force(run: &Run) -> Option<AuditPolicy> {
    run.site().map(|site| site.plan().policy().audit.clone())
}

pub(super) async fn meanwhile(run: &Run) -> Infallible {
    let mut has_warned = false;
    loop {
        run.audit.written().await;
        tokio::time::sleep(PACE).await;
        if let Some(policy) = in_force(run)
            && let Err(error) = tend(run, &policy)
            && !std::mem::replace(&mut has_warned, true)
        {
            run.front.user.warn(Topic::General, format!("{error:#}"));
        }
    }
}

/// A run that never got a plan has no `policy`, and its records count as much as any.
pub(super) fn finally(run: &Run, policy: Option<AuditPolicy>) {
    let of_files = || {
        let files = Layers::read(&run.paths).ok()?.files;
        Some(Policy::merge(&files, Place::outside_projects(&run.paths.home)).audit)
    };
    if let Some(Err(error)) = policy.or_else(of_files).map(|policy| tend(run, &policy)) {
        crate::output::warning(format!("{error:#}"));
    }
}

fn tend(run: &Run, policy: &AuditPolicy) -> anyhow::Result<()> {
    let trimmed = run.audit.trim(policy);
    if policy.otlp.is_some() {
        send_in_background(run).map_err(|cause| anyhow::anyhow!("cannot start `pi audit ship`: {cause}"))?;
    }
    Ok(trimmed?)
}

/// A process of its own, which outlives the run and holds none of its pipes, so that no collector slows anybody.
fn send_in_background(run: &Run) -> io::Result<()> {
    // The very program that is running, even if its file has been replaced since.
    let running = PathBuf::from("/proc/self/exe");
    let mut sender = tokio::process::Command::new(if running.exists() { running } else { std::env::current_exe()? });
    sender.arg0("pi").args(["audit", "ship", "--unless-busy"]).env("PI_CODING_AGENT_DIR", &run.paths.agent);
    sender.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    sender.spawn().map(drop)
}
