//! The connection to the container engine.
//!
//! Requests carry no API version, so each engine speaks its own, and no round trip is spent on agreeing one.

use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use bollard::errors::Error as ApiError;
use bollard::models::SystemVersion;
use bollard::{API_DEFAULT_VERSION, Docker};
use picket_trust::paths::Paths;
use rustix::process::{getegid, geteuid};

use super::address::Address;
use crate::SandboxError;

const PATIENCE_SECONDS: u64 = 120;

#[derive(Clone)]
pub struct Engine {
    pub(crate) api: Docker,
    pub(super) address: Address,
}

/// What a container's specification depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traits {
    /// The ids in a container that are the user's on the host.
    pub uid: u32,
    pub gid: u32,
    pub cpus: f64,
    pub selinux: bool,
}

impl Engine {
    pub fn connect(paths: &Paths) -> Result<Self, SandboxError> {
        let address = Address::find(paths)?;
        let host = &address.host;
        let api = match &address.certificates {
            Some(folder) => {
                let [key, certificate, authority] = ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                let tls = host.replacen("http://", "tcp://", 1);
                Docker::connect_with_ssl(&tls, &key, &certificate, &authority, PATIENCE_SECONDS, API_DEFAULT_VERSION)
            }
            None if address.socket().is_some() => {
                Docker::connect_with_unix(host, PATIENCE_SECONDS, API_DEFAULT_VERSION)
            }
            None => Docker::connect_with_http(host, PATIENCE_SECONDS, API_DEFAULT_VERSION),
        };
        Ok(Self { api: api.map_err(|error| unreached(&address, &error))?, address })
    }

    /// Every path at which an engine may listen. No zone may mount a folder that holds one.
    pub fn sockets(paths: &Paths) -> Vec<PathBuf> {
        Address::sockets(paths)
    }

    /// The address, as `DOCKER_HOST` spells it.
    pub fn host(&self) -> &str {
        &self.address.host
    }

    /// The engine's name and version, for people.
    pub async fn version(&self) -> Result<String, SandboxError> {
        let answer = self.api.version().await.map_err(self.failed("tell its version"))?;
        let name = if is_podman(&answer) { "Podman" } else { "Docker" };
        Ok(format!("{name} {}, API {}", answer.version.unwrap_or_default(), answer.api_version.unwrap_or_default()))
    }

    pub(crate) async fn is_podman(&self) -> Result<bool, SandboxError> {
        Ok(is_podman(&self.api.version().await.map_err(self.failed("tell its version"))?))
    }

    pub(crate) async fn traits(&self) -> Result<Traits, SandboxError> {
        let cpus = thread::available_parallelism().map_or(1.0, |count| count.get() as f64);
        let selinux = Path::new("/sys/fs/selinux/enforce").exists();
        let local = Traits { uid: geteuid().as_raw(), gid: getegid().as_raw(), cpus, selinux };
        // Asking takes longer than the rest of a start, and root's own socket on Linux leaves nothing to ask.
        let socket = self.address.socket().and_then(|socket| fs::metadata(socket).ok());
        if cfg!(target_os = "linux") && socket.is_some_and(|socket| socket.uid() == 0) {
            return Ok(local);
        }
        let info = self.api.info().await.map_err(self.failed("describe itself"))?;
        let has = |option| info.security_options.iter().flatten().any(|known| known.contains(option));
        // Older Podman does not list the option, but only a rootless engine keeps its storage in a folder of the user's.
        let storage = info.docker_root_dir.as_ref().and_then(|folder| fs::metadata(folder).ok());
        let is_rootless = has("name=rootless") || storage.is_some_and(|storage| storage.uid() == local.uid);
        // A rootless engine maps the container's root, and no other id, to the user.
        let (uid, gid) = if is_rootless { (0, 0) } else { (local.uid, local.gid) };
        Ok(Traits { uid, gid, cpus: info.ncpu.map_or(cpus, |count| count as f64), selinux: has("name=selinux") })
    }

    pub(crate) fn failed(&self, action: &'static str) -> impl Fn(ApiError) -> SandboxError {
        move |error| match error {
            // A server refuses a client's certificate only after the client's side of the handshake.
            ApiError::HyperLegacyError { err } if err.is_connect() || self.address.certificates.is_some() => {
                unreached(&self.address, &err)
            }
            error => SandboxError::Engine { action, cause: message_of(error) },
        }
    }
}

fn is_podman(version: &SystemVersion) -> bool {
    version.components.iter().flatten().any(|part| part.name.contains("Podman"))
}

pub(crate) fn message_of(error: ApiError) -> String {
    match error {
        ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => message,
        other => other.to_string(),
    }
}

pub(crate) fn is_not_found(error: &ApiError) -> bool {
    matches!(error, ApiError::DockerResponseServerError { status_code: 404, .. })
}

fn unreached(Address { host, certificates }: &Address, error: &(dyn Error + 'static)) -> SandboxError {
    let Some(folder) = certificates.clone() else { return SandboxError::NotRunning { host: host.clone() } };
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string();
    SandboxError::Tls { host: host.clone(), cause, folder }
}
