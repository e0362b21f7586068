//! A container's specification. Everything that the engine is told about a zone's isolation is in this file.

use std::path::PathBuf;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
};

use super::Docker;
use crate::blueprint::{Bind, Blueprint, HOSTNAME, text};
use crate::{Access, SandboxError};

pub(super) async fn specification(
    docker: &Docker,
    blueprint: &Blueprint<'_>,
) -> Result<ContainerCreateBody, SandboxError> {
    let Blueprint { terms, user: (uid, gid), command, env, labels, .. } = blueprint;
    Ok(ContainerCreateBody {
        image: Some(terms.image.id.clone()),
        entrypoint: Some(command[..1].to_vec()),
        cmd: Some(command[1..].to_vec()),
        working_dir: Some("/".to_owned()),
        env: Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        user: Some(format!("{uid}:{gid}")),
        hostname: Some(HOSTNAME.to_owned()),
        labels: Some(labels.iter().map(|(name, value)| (name.to_string(), value.clone())).collect()),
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
        host_config: Some(confinement(docker, blueprint).await?),
        ..Default::default()
    })
}

async fn confinement(docker: &Docker, blueprint: &Blueprint<'_>) -> Result<HostConfig, SandboxError> {
    let Blueprint { terms, scratch, abroad, .. } = blueprint;
    // The engine's own seccomp and AppArmor profiles apply, since none is named.
    let mut security = vec!["no-new-privileges".to_owned()];
    if terms.has_selinux {
        // The other way to let a container read the workspace is to relabel the user's files.
        security.push("label=disable".to_owned());
    }
    let memory = terms.limits.memory.map(|bytes| i64::try_from(bytes).unwrap_or(i64::MAX));
    let scratch = scratch.iter().map(|folder| (folder.clone(), "rw,exec,nosuid,nodev,mode=1777".to_owned()));
    // Engines before Docker 26 mount a part of a volume only by its path.
    let root = abroad.map(|abroad| abroad.volume.folder.clone()).unwrap_or_default();
    let (whole, parts): (Vec<_>, Vec<_>) = blueprint.binds.iter().partition(|bind| bind.source == PathBuf::new());
    let binds: Vec<_> =
        parts.into_iter().map(|bind| Bind { source: root.join(&bind.source), ..bind.clone() }).collect();
    let whole = whole.into_iter().zip(abroad).map(|(bind, abroad)| {
        let (source, target) = (Some(abroad.volume.name.clone()), Some(text(&bind.target)?));
        Ok(Mount { typ: Some(MountType::VOLUME), source, target, ..Default::default() })
    });
    // Podman joins a mount's fields with commas and parses them again, so such paths must take the older form there.
    let breaks_fields = |bind: &Bind| has_any(bind, b",\"\r\n");
    let on_podman = binds.iter().any(breaks_fields) && docker.is_podman().await?;
    let (volumes, mounts): (Vec<_>, Vec<_>) = binds.iter().partition(|bind| on_podman && breaks_fields(bind));
    Ok(HostConfig {
        network_mode: Some("none".to_owned()),
        cap_drop: Some(vec!["ALL".to_owned()]),
        security_opt: Some(security),
        readonly_rootfs: Some(true),
        ipc_mode: Some("private".to_owned()),
        // An engine that remaps ids would give the user's new files to somebody else.
        userns_mode: abroad.is_none().then(|| "host".to_owned()),
        init: Some(abroad.is_none()),
        memory,
        memory_swap: memory,
        // Browsers need more than the usual 64 MB. What is used counts against the memory limit.
        shm_size: Some(memory.map_or(1 << 30, |bytes| bytes / 2)),
        nano_cpus: terms.limits.cpus.map(|cpus| (cpus * 1e9) as i64),
        pids_limit: terms.limits.pids.map(i64::from),
        runtime: terms.runtime.clone(),
        mounts: Some(mounts.into_iter().map(mount).chain(whole).collect::<Result<_, _>>()?),
        binds: Some(volumes.into_iter().map(volume).collect::<Result<_, _>>()?),
        tmpfs: Some(scratch.collect()),
        // A log would be a copy of the link on disk.
        log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
        auto_remove: Some(true),
        ..Default::default()
    })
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
