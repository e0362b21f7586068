//! Proves the isolation: plants a file, a variable and a server on the host, and has a zone try to reach them.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, process};

use anyhow::Context;
use picket_image::ZoneHandle;
use picket_image::link::Link;
use picket_image::process::{Command, spawn};
use picket_policy::ZoneId;
use picket_sandbox::{Access, Home, Limits, Mount, Sandbox, Sight, ZoneSpec};
use tokio::io::AsyncReadExt;
use uuid::Uuid;

use super::{Check, State};

const VARIABLE: &str = "PICKET_CANARY";
const PATIENCE: Duration = Duration::from_secs(120);
const OUTPUT_LIMIT: u64 = 1 << 20;
const ADVICE: &str = "Do not run code that you distrust on this engine";

/// A process cannot safely change its own environment, so this starts it again with the canary in it.
pub fn plant_variable() -> anyhow::Result<String> {
    if let Some(value) = env::var(VARIABLE).ok().filter(|value| !value.is_empty()) {
        return Ok(value);
    }
    let mut again = process::Command::new(env::current_exe()?);
    Err(again.args(env::args_os().skip(1)).env(VARIABLE, Uuid::new_v4().to_string()).exec()).context("cannot restart")
}

#[derive(Clone, Copy)]
pub struct Reach {
    pub sight: Sight,
    pub is_cluster: bool,
}

/// `workspace` is mounted too where that copies nothing, so that an engine which cannot mount it is found out.
pub async fn run(
    sandbox: &Sandbox,
    Reach { sight, is_cluster }: Reach,
    state: &Path,
    workspace: Option<&Path>,
    secret: &str,
) -> anyhow::Result<Vec<Check>> {
    let folder = tempfile::tempdir_in(state)?;
    let (shown, canary) = (folder.path().join("shown"), folder.path().join("canary"));
    fs::write(&shown, "shown")?;
    fs::write(&canary, secret)?;
    let server = TcpListener::bind("127.0.0.1:0")?;
    server.set_nonblocking(true)?;
    let port = server.local_addr()?.port().to_string();

    let mut spec = ZoneSpec::new(ZoneId::TOOLS, Home::Ephemeral);
    for path in workspace.filter(|_| sight == Sight::Near).into_iter().chain([shown.as_path()]) {
        spec.mounts.push(Mount::following(path, Access::Read)?);
    }
    let zone = sandbox.start(spec, Vec::new());
    let link = zone.link().await?;
    let (shown_path, canary) = (shown.to_string_lossy(), canary.to_string_lossy());

    let read = bash(&link, r#"cat "$1" "$2"; echo changed >> "$1""#, &[&shown_path, &canary]).await?;
    let variables = bash(&link, "env; cat /proc/[0-9]*/environ; ls /var/run/secrets/*/*", &[]).await?;
    let network = bash(&link, r#"echo hello > "/dev/tcp/127.0.0.1/$1"; wc -l < /proc/net/route"#, &[&port]).await?;
    let status = bash(&link, "cat /proc/self/status; grep ' / ' /proc/mounts", &[]).await?;
    let has = |field: &str, value: &str| status.lines().any(|line| line.split_whitespace().eq([field, value]));
    let root_is_read_only =
        status.lines().last().and_then(|root| root.split(' ').nth(3)).is_some_and(|options| options.starts_with("ro"));

    let check = |name, holds: bool, claim: &str| match holds {
        true => Check::new(name, State::Ok, claim),
        false => Check::new(name, State::Failed, format!("it is not true that {claim}. {ADVICE}")),
    };
    Ok(vec![
        check(
            "files",
            read.starts_with("shown") && !read.contains(secret) && fs::read(&shown)? == b"shown",
            "a zone reads a mounted file, cannot change it, and cannot read the file beside it",
        ),
        check(
            "variables",
            variables.contains("PICKET_ZONE=tools") && !variables.contains(secret) && !variables.contains("\ntoken\n"),
            "a zone has its own variables, not one planted on the host, and no token of a cluster's",
        ),
        check(
            "network",
            // No pod gets this far unless it has shown that.
            server.accept().is_err() && (is_cluster || matches!(network.trim(), "0" | "1")),
            match is_cluster {
                true => "a pod cannot reach the cluster's API, its node, another pod or the host's loopback",
                false => "a zone has no route, and cannot reach a server on the host's loopback",
            },
        ),
        check(
            "privileges",
            has("CapBnd:", "0000000000000000") && !has("NoNewPrivs:", "0") && root_is_read_only,
            "a zone has no capabilities, can gain none, and cannot write its root",
        ),
        match has("Seccomp:", "2") {
            true => Check::new("seccomp", State::Ok, "the engine filters a zone's system calls"),
            false => {
                Check::new("seccomp", State::Warning, "the engine applies no seccomp profile. Turn its default on")
            }
        },
        limits(&link, sandbox.backend().limits()).await?,
    ])
}

async fn limits(link: &Link, asked: Limits) -> anyhow::Result<Check> {
    let script = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes; \
                  { cat pids.max pids/pids.max; ulimit -u; } | grep '[0-9]' | sort -n | head -1";
    let found: Vec<u64> = bash(link, script, &[]).await?.lines().filter_map(|line| line.parse().ok()).collect();
    Ok(match (&found[..], asked.memory, asked.pids) {
        (&[most_memory, most_pids], Some(memory), Some(pids)) if most_memory <= memory && most_pids <= pids.into() => {
            Check::new("limits", State::Ok, format!("each zone has {asked}"))
        }
        _ => Check::new(
            "limits",
            State::Warning,
            "a zone sees no limit on its memory or its processes. A rootless engine needs cgroup v2 with delegation",
        ),
    })
}

/// What a script prints on its standard output.
async fn bash(link: &Link, script: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let args = ["-c", script, "bash"].iter().chain(arguments).map(|&text| text.to_owned()).collect();
    let process = spawn(link, Command { program: "bash".into(), args, cwd: "/".into(), ..Command::default() });
    let finished = async {
        let mut output = Vec::new();
        process.io.take(OUTPUT_LIMIT).read_to_end(&mut output).await?;
        process.exit.await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    };
    tokio::time::timeout(PATIENCE, finished).await.context("the zone did not answer")?
}
