//! Where the engine is, and whether the way there is safe. The link carries all that the agent reads and writes.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, io};

use picket_trust::files;
use picket_trust::paths::Paths;
use rustix::process::geteuid;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::{Host, Url};

use crate::SandboxError;
use crate::error::ContextError;

#[derive(Clone)]
pub(super) struct Address {
    /// As `DOCKER_HOST` spells it.
    pub host: String,
    /// For TLS, the folder of `ca.pem`, `cert.pem` and `key.pem`.
    pub certificates: Option<PathBuf>,
}

impl Address {
    /// The engine that `DOCKER_HOST` or the Docker context names, or else the first usual socket that answers.
    pub fn find(paths: &Paths) -> Result<Self, SandboxError> {
        let local = |sockets: &[PathBuf]| Ok(Self { host: first_answering(sockets)?, certificates: None });
        let Some(chosen) = Self::chosen(paths)? else { return local(&usual_sockets(paths)) };
        if let Some(socket) = chosen.socket() {
            return local(&[socket.to_owned()]);
        }
        let url = Url::parse(&chosen.host.replacen("tcp://", "http://", 1)).ok();
        let is_loopback = match url.as_ref().filter(|url| url.scheme().starts_with("http")).and_then(Url::host) {
            None => return Err(SandboxError::UnsupportedHost { host: chosen.host }),
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
        };
        if chosen.certificates.is_none() && !is_loopback {
            return Err(SandboxError::PlainText { host: chosen.host });
        }
        Ok(chosen)
    }

    /// Every path at which an engine may listen.
    pub fn sockets(paths: &Paths) -> Vec<PathBuf> {
        let chosen = Self::chosen(paths).ok().flatten();
        chosen.as_ref().and_then(Self::socket).map(Path::to_owned).into_iter().chain(usual_sockets(paths)).collect()
    }

    pub fn socket(&self) -> Option<&Path> {
        self.host.strip_prefix("unix://").map(Path::new)
    }

    /// The variables by which another process finds the same engine.
    pub fn variables(&self) -> Vec<(&'static str, &std::ffi::OsStr)> {
        let tls = self.certificates.iter();
        let tls = tls.flat_map(|folder| [("DOCKER_TLS_VERIFY", "1".as_ref()), ("DOCKER_CERT_PATH", folder.as_ref())]);
        tls.chain([("DOCKER_HOST", self.host.as_ref())]).collect()
    }

    fn chosen(paths: &Paths) -> Result<Option<Self>, SandboxError> {
        let folder = folder_in("DOCKER_CONFIG").unwrap_or_else(|| paths.home.join(".docker"));
        if let Some(host) = variable("DOCKER_HOST") {
            let has_tls =
                host.starts_with("https://") || variable("DOCKER_TLS_VERIFY").or(variable("DOCKER_TLS")).is_some();
            let certificates = has_tls.then(|| folder_in("DOCKER_CERT_PATH").unwrap_or(folder));
            return Ok(Some(Self { host, certificates }));
        }
        // Docker's own client also goes on when it cannot read its settings.
        let current = || text_at(&folder.join("config.json"), "/currentContext").ok();
        let name = variable("DOCKER_CONTEXT").or_else(current);
        let Some(name) = name.filter(|name| !matches!(name.as_str(), "" | "default")) else { return Ok(None) };
        let (contexts, key) = (folder.join("contexts"), hex::encode(Sha256::digest(&name)));
        let host = text_at(&contexts.join("meta").join(&key).join("meta.json"), "/Endpoints/docker/Host");
        let host = host.map_err(|cause| SandboxError::Context { name, cause })?;
        let certificates = Some(contexts.join("tls").join(key).join("docker"));
        Ok(Some(Self {
            certificates: certificates.filter(|folder| folder.is_dir() || host.starts_with("https://")),
            host,
        }))
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn folder_in(name: &str) -> Option<PathBuf> {
    std::path::absolute(variable(name)?).ok()
}

fn text_at(file: &Path, pointer: &str) -> Result<String, ContextError> {
    let text = files::read_text(file)?.ok_or(ContextError::Unknown)?;
    let json: Value = serde_json::from_str(&text).map_err(|cause| ContextError::Broken { path: file.into(), cause })?;
    json.pointer(pointer).and_then(Value::as_str).map(str::to_owned).ok_or(ContextError::NoHost)
}

/// The user's own engines come first.
fn usual_sockets(paths: &Paths) -> Vec<PathBuf> {
    let runtime = PathBuf::from(variable("XDG_RUNTIME_DIR").unwrap_or(format!("/run/user/{}", geteuid().as_raw())));
    vec![
        runtime.join("docker.sock"),
        paths.home.join(".docker/run/docker.sock"),
        "/var/run/docker.sock".into(),
        runtime.join("podman/podman.sock"),
        "/run/podman/podman.sock".into(),
    ]
}

fn first_answering(sockets: &[PathBuf]) -> Result<String, SandboxError> {
    let host = |socket: &PathBuf| format!("unix://{}", socket.display());
    let mut denied = None;
    for socket in sockets {
        match UnixStream::connect(socket) {
            Ok(_) => return Ok(host(socket)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => denied = denied.or(Some(socket)),
            Err(_) => {}
        }
    }
    if let Some(socket) = denied {
        return Err(SandboxError::PermissionDenied { host: host(socket) });
    }
    match sockets.iter().find(|socket| socket.exists()) {
        Some(socket) => Err(SandboxError::NotRunning { host: host(socket) }),
        None if is_installed() => {
            Err(SandboxError::NotRunning { host: sockets.iter().map(host).collect::<Vec<_>>().join(", ") })
        }
        None => Err(SandboxError::NotInstalled),
    }
}

fn is_installed() -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders)
        .any(|folder| ["docker", "dockerd", "podman"].iter().any(|name| folder.join(name).exists()))
}
