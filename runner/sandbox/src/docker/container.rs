//! A container's specification. Everything that the engine is told about a zone's isolation is in this file.

use std::collections::HashMap;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
};
use picket_image::layout;

use super::Docker;
use super::binds::Bind;
use crate::{Access, SandboxError, ZoneSpec, runs};

pub(crate) const HOSTNAME: &str = "sandbox";
const SCRATCH_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];

pub(super) async fn specification(
    docker: &Docker,
    spec: &ZoneSpec,
    binds: &[Bind],
) -> Result<ContainerCreateBody, SandboxError> {
    let (zone, cwd) = (spec.zone, text(&spec.cwd)?);
    let mut env: Vec<_> = spec.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    env.extend([
        format!("HOME={}", layout::HOME),
        format!("DENO_DIR={}/deno", layout::CACHE),
        "DENO_NO_UPDATE_CHECK=1".to_owned(),
        format!("PICKET_CWD={cwd}"),
        format!("PICKET_ZONE={zone}"),
    ]);
    env.extend(time_zone().map(|name| format!("TZ={name}")));
    let sessions = spec.sessions.as_deref().map(text).transpose()?;
    env.extend(sessions.iter().map(|folder| format!("PICKET_SESSIONS={folder}")));
    let labels = [
        (runs::STATE_LABEL, text(&docker.paths.state())?),
        (runs::RUN_LABEL, docker.record.id.clone()),
        (runs::ZONE_LABEL, zone.to_string()),
        (runs::FOLDER_LABEL, cwd),
    ];
    Ok(ContainerCreateBody {
        image: Some(docker.image.id.clone()),
        entrypoint: Some(vec!["/bin/sh".to_owned(), format!("{}/start.sh", layout::GUEST)]),
        cmd: Some(binds.iter().map(|bind| text(&bind.target)).collect::<Result<_, _>>()?),
        working_dir: Some("/".to_owned()),
        env: Some(env),
        user: Some(format!("{}:{}", docker.traits.uid, docker.traits.gid)),
        hostname: Some(HOSTNAME.to_owned()),
        labels: Some(labels.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()),
        // With the network mode alone, the engine still sets up its network stack, which doubles the start.
        network_disabled: Some(true),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() }),
        // The link. The guest's input closes when the host's connection does, however the host ends.
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        stdin_once: Some(true),
        tty: Some(false),
        host_config: Some(confinement(docker, binds, sessions.as_deref()).await?),
        ..Default::default()
    })
}

async fn confinement(docker: &Docker, binds: &[Bind], sessions: Option<&str>) -> Result<HostConfig, SandboxError> {
    // The engine's own seccomp and AppArmor profiles apply, since none is named.
    let mut security = vec!["no-new-privileges".to_owned()];
    if docker.traits.selinux {
        // The other way to let a container read the workspace is to relabel the user's files.
        security.push("label=disable".to_owned());
    }
    let memory = i64::try_from(docker.limits.memory).unwrap_or(i64::MAX);
    let scratch: HashMap<_, _> = SCRATCH_FOLDERS
        .into_iter()
        .chain(sessions)
        .filter(|folder| binds.iter().all(|bind| bind.target != Path::new(folder)))
        .map(|folder| (folder.to_owned(), "rw,exec,nosuid,nodev,mode=1777".to_owned()))
        .collect();
    // Podman joins a mount's fields with commas and parses them again, so such paths must take the older form there.
    let breaks_fields = |bind: &Bind| has_any(bind, b",\"\r\n");
    let on_podman = binds.iter().any(breaks_fields) && docker.engine.is_podman().await?;
    let (volumes, mounts): (Vec<_>, Vec<_>) = binds.iter().partition(|bind| on_podman && breaks_fields(bind));
    Ok(HostConfig {
        network_mode: Some("none".to_owned()),
        cap_drop: Some(vec!["ALL".to_owned()]),
        security_opt: Some(security),
        readonly_rootfs: Some(true),
        ipc_mode: Some("private".to_owned()),
        // An engine that remaps ids would give new files to somebody else.
        userns_mode: Some("host".to_owned()),
        init: Some(true),
        memory: Some(memory),
        memory_swap: Some(memory),
        // Browsers need more than the usual 64 MB. What is used counts against the memory limit.
        shm_size: Some(memory / 2),
        nano_cpus: docker.limits_cpus.then_some((docker.limits.cpus * 1e9) as i64),
        pids_limit: Some(docker.limits.pids.into()),
        runtime: docker.runtime.clone(),
        mounts: Some(mounts.into_iter().map(mount).collect::<Result<_, _>>()?),
        binds: Some(volumes.into_iter().map(volume).collect::<Result<_, _>>()?),
        tmpfs: Some(scratch),
        // A log would be a copy of the link on disk.
        log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
        auto_remove: Some(true),
        ..Default::default()
    })
}

fn time_zone() -> Option<String> {
    let from_link = || Some(std::fs::read_link("/etc/localtime").ok()?.to_str()?.split_once("zoneinfo/")?.1.to_owned());
    super::address::variable("TZ").filter(|name| !name.starts_with([':', '/'])).or_else(from_link)
}

fn mount(bind: &Bind) -> Result<Mount, SandboxError> {
    let read_only = bind.access == Access::Read;
    Ok(Mount {
        typ: Some(MountType::BIND),
        source: Some(text(&bind.source)?),
        target: Some(text(&bind.target)?),
        read_only: Some(read_only),
        // Older engines leave a file system that is mounted inside a read-only source writable, so it is left out.
        bind_options: Some(MountBindOptions { non_recursive: Some(read_only), ..Default::default() }),
        ..Default::default()
    })
}

fn volume(bind: &Bind) -> Result<String, SandboxError> {
    if has_any(bind, b":") {
        return Err(SandboxError::Unspellable { path: bind.target.clone() });
    }
    let options = if bind.access == Access::Read { "ro,bind" } else { "rw" };
    Ok(format!("{}:{}:{options}", text(&bind.source)?, text(&bind.target)?))
}

fn has_any(bind: &Bind, marks: &[u8]) -> bool {
    [&bind.source, &bind.target].iter().flat_map(|path| path.as_os_str().as_encoded_bytes()).any(|b| marks.contains(b))
}

fn text(path: &Path) -> Result<String, SandboxError> {
    path.to_str().map(str::to_owned).ok_or_else(|| SandboxError::NotUnicode { path: path.to_owned() })
}
