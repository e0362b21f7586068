//! Where the engine is, and whether the way there is safe. The link carries all that the agent reads and writes.

use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, io};

use picket_trust::files;
use picket_trust::paths::Paths;
use rustix::process::geteuid;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use crate::SandboxError;
use crate::error::ContextError;

#[derive(Clone)]
pub(crate) struct Address {
    /// As `DOCKER_HOST` spells it.
    pub host: String,
    pub way: Way,
}

#[derive(Clone)]
pub(crate) enum Way {
    Socket(PathBuf),
    /// With TLS, `certificates` is the folder of `ca.pem`, `cert.pem` and `key.pem`.
    Tcp {
        host: String,
        port: u16,
        certificates: Option<PathBuf>,
    },
    Ssh(Url),
}

/// An engine as it was named, with the folder of its certificates.
type Named = (String, Option<PathBuf>);

impl Address {
    /// The engine that policy, `DOCKER_HOST` or the Docker context names, or else the first usual socket that answers.
    pub fn find(paths: &Paths, of_policy: Option<&str>) -> Result<Self, SandboxError> {
        let local = |sockets: &[PathBuf]| {
            let socket = first_answering(sockets)?;
            Ok(Self { host: spelled(socket), way: Way::Socket(socket.clone()) })
        };
        let named = match of_policy {
            Some(host) => Some((host.to_owned(), certificates_for(host, paths))),
            None => Self::chosen(paths)?,
        };
        let Some((host, certificates)) = named else { return local(&usual_sockets(paths)) };
        if let Some(socket) = host.strip_prefix("unix://") {
            return local(&[socket.into()]);
        }
        // Parsed under a scheme that has no default port, so that 80 and 443 are kept.
        let url =
            Url::parse(&["http://", "https://"].iter().fold(host.clone(), |it, web| it.replacen(web, "tcp://", 1)));
        let Some((url, name)) = url.ok().and_then(|url| Some((url.clone(), url.host_str()?.to_owned()))) else {
            return Err(SandboxError::UnsupportedHost { host });
        };
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-:[]".contains(&byte));
        let way = match url.scheme() {
            "ssh" if url.password().is_none() && [url.path(), url.username(), &name].into_iter().all(is_plain) => {
                Way::Ssh(url)
            }
            "tcp" => {
                // Policy has no way to ask for plain text.
                let implied = || of_policy.filter(|_| !is_loopback(&name)).map(|_| certificate_folder(paths));
                let certificates = certificates.or_else(implied);
                if certificates.is_none() && !is_loopback(&name) {
                    return Err(SandboxError::PlainText { host });
                }
                let port = url.port().unwrap_or(if certificates.is_some() { 2376 } else { 2375 });
                Way::Tcp { host: name.trim_matches(['[', ']']).to_owned(), port, certificates }
            }
            _ => return Err(SandboxError::UnsupportedHost { host }),
        };
        Ok(Self { host, way })
    }

    /// Every path at which an engine may listen.
    pub fn sockets(paths: &Paths) -> Vec<PathBuf> {
        let chosen = Self::chosen(paths).ok().flatten();
        let named = chosen.and_then(|(host, _)| host.strip_prefix("unix://").map(PathBuf::from));
        named.into_iter().chain(usual_sockets(paths)).collect()
    }

    pub fn socket(&self) -> Option<&Path> {
        if let Way::Socket(socket) = &self.way { Some(socket) } else { None }
    }

    /// A tunnel may lead on from there.
    pub fn is_on_this_machine(&self) -> bool {
        match &self.way {
            Way::Socket(_) => true,
            Way::Tcp { host, .. } => is_loopback(host),
            Way::Ssh(_) => false,
        }
    }

    /// The variables that another process needs, beside the host, to reach the engine in the same way.
    pub fn variables(&self) -> Vec<(&'static str, &std::ffi::OsStr)> {
        let Way::Tcp { certificates: Some(folder), .. } = &self.way else { return Vec::new() };
        vec![("DOCKER_TLS_VERIFY", "1".as_ref()), ("DOCKER_CERT_PATH", folder.as_ref())]
    }

    pub fn unreached(&self, cause: String) -> SandboxError {
        let host = self.host.clone();
        match &self.way {
            Way::Tcp { certificates: Some(folder), .. } => SandboxError::Tls { host, cause, folder: folder.clone() },
            Way::Ssh(_) => SandboxError::Ssh { host, cause },
            Way::Socket(_) | Way::Tcp { .. } => SandboxError::NotRunning { host },
        }
    }

    fn chosen(paths: &Paths) -> Result<Option<Named>, SandboxError> {
        if let Some(host) = variable("DOCKER_HOST") {
            return Ok(Some((host.clone(), certificates_for(&host, paths))));
        }
        let folder = config_folder(paths);
        // Docker's own client also goes on when it cannot read its settings.
        let current = || text_at(&folder.join("config.json"), "/currentContext").ok();
        let name = variable("DOCKER_CONTEXT").or_else(current);
        let Some(name) = name.filter(|name| !matches!(name.as_str(), "" | "default")) else { return Ok(None) };
        let (contexts, key) = (folder.join("contexts"), hex::encode(Sha256::digest(&name)));
        let host = text_at(&contexts.join("meta").join(&key).join("meta.json"), "/Endpoints/docker/Host");
        let host = host.map_err(|cause| SandboxError::Context { name, cause })?;
        let certificates = Some(contexts.join("tls").join(key).join("docker"));
        let certificates = certificates.filter(|folder| folder.is_dir() || host.starts_with("https://"));
        Ok(Some((host, certificates)))
    }
}

/// An address may have its brackets.
pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(super) fn config_folder(paths: &Paths) -> PathBuf {
    folder_in("DOCKER_CONFIG").unwrap_or_else(|| paths.home.join(".docker"))
}

fn certificate_folder(paths: &Paths) -> PathBuf {
    folder_in("DOCKER_CERT_PATH").unwrap_or_else(|| config_folder(paths))
}

fn certificates_for(host: &str, paths: &Paths) -> Option<PathBuf> {
    let has_tls = host.starts_with("https://") || variable("DOCKER_TLS_VERIFY").or(variable("DOCKER_TLS")).is_some();
    has_tls.then(|| certificate_folder(paths))
}

fn spelled(socket: &Path) -> String {
    format!("unix://{}", socket.display())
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

fn first_answering(sockets: &[PathBuf]) -> Result<&PathBuf, SandboxError> {
    let host = |socket: &PathBuf| spelled(socket);
    let mut denied = None;
    for socket in sockets {
        match UnixStream::connect(socket) {
            Ok(_) => return Ok(socket),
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
