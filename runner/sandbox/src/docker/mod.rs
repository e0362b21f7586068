//! The driver for Docker and Podman.

mod address;
mod container;
mod credentials;
mod exec;
mod image;
mod init;
mod ssh;
mod transport;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, future, thread};

use async_trait::async_trait;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error as ApiError;
use bollard::models::{SystemInfo, SystemVersion, VolumeCreateRequest};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CreateContainerOptionsBuilder, ListContainersOptionsBuilder,
    ListVolumesOptionsBuilder, RemoveContainerOptionsBuilder, RemoveVolumeOptions, WaitContainerOptionsBuilder,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use picket_policy::{SandboxPolicy, Source};
use picket_trust::paths::Paths;
use rustix::process::{getegid, geteuid};

use crate::blueprint::Blueprint;
use crate::driver::{Attached, Driver, Found, Printed, Terms, Volume, describe_exit, output_of};
use crate::{Limits, SandboxError, Terminal, runs};
pub(crate) use address::{Address, is_loopback, variable};
pub use image::{ImageSpec, npm_registries};
pub(crate) use init::Init;

const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);
/// How long the engine may take to tell the exit status after the output has ended.
const STATUS_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Docker {
    api: bollard::Docker,
    address: Address,
}

impl Docker {
    pub fn connect(paths: &Paths, address: Address) -> Result<Self, SandboxError> {
        Ok(Self { api: transport::client(paths, &address)?, address })
    }

    pub fn socket(&self) -> Option<&Path> {
        self.address.socket()
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.address.is_on_this_machine()
    }

    /// See [`Address::variables`].
    pub fn variables(&self) -> Vec<(&'static str, &OsStr)> {
        self.address.variables()
    }

    pub async fn pause(&self, name: &str, paused: bool) -> Result<(), SandboxError> {
        match paused {
            true => self.api.pause_container(name).await.map_err(self.failed("pause a container")),
            false => self.api.unpause_container(name).await.map_err(self.failed("resume a container")),
        }
    }

    async fn is_podman(&self) -> Result<bool, SandboxError> {
        Ok(is_podman(&self.api.version().await.map_err(self.failed("tell its version"))?))
    }

    /// Asking takes longer than the rest of a start, and root's own socket on Linux leaves nothing to ask.
    async fn describe(&self) -> Result<Option<SystemInfo>, SandboxError> {
        let socket = self.socket().and_then(|socket| fs::metadata(socket).ok());
        if cfg!(target_os = "linux") && socket.is_some_and(|socket| socket.uid() == 0) {
            return Ok(None);
        }
        self.api.info().await.map(Some).map_err(self.failed("describe itself"))
    }

    /// Follows a started container, and says why it has ended.
    fn end_of(&self, name: &str) -> BoxFuture<'static, String> {
        let (api, name) = (self.api.clone(), name.to_owned());
        let status = tokio::spawn(async move {
            match api.wait_container(&name, None).next().await? {
                Ok(exit) => Some(exit.status_code),
                Err(ApiError::DockerContainerWaitError { code, .. }) => Some(code),
                Err(_) => None,
            }
        });
        async {
            let status = tokio::time::timeout(STATUS_PATIENCE, status).await.ok().and_then(Result::ok).flatten();
            status.map_or_else(|| "the engine dropped the connection".to_owned(), describe_exit)
        }
        .boxed()
    }

    fn failed(&self, action: &'static str) -> impl Fn(ApiError) -> SandboxError {
        move |error| match transport::unreached(&error) {
            Some(cause) => self.address.unreached(cause),
            None => SandboxError::Engine { action, cause: message_of(error) },
        }
    }
}

#[async_trait]
impl Driver for Docker {
    fn host(&self) -> &str {
        &self.address.host
    }

    async fn version(&self) -> Result<String, SandboxError> {
        let answer = self.api.version().await.map_err(self.failed("tell its version"))?;
        let name = if is_podman(&answer) { "Podman" } else { "Docker" };
        Ok(format!("{name} {}, API {}", answer.version.unwrap_or_default(), answer.api_version.unwrap_or_default()))
    }

    async fn terms(&self, policy: &SandboxPolicy) -> Result<Terms, SandboxError> {
        let wanted = ImageSpec::of(policy);
        let (image, info) = tokio::try_join!(self.image(&wanted), self.describe())?;
        let has_selinux = info.is_none() && Path::new("/sys/fs/selinux/enforce").exists();
        let (info, own) = (info.unwrap_or_default(), (geteuid().as_raw(), getegid().as_raw()));
        let has = |option| info.security_options.iter().flatten().any(|known| known.contains(option));
        // Older Podman does not list the option, but only a rootless engine keeps its storage in a folder of the user's.
        let storage = info.docker_root_dir.as_ref().and_then(|folder| fs::metadata(folder).ok());
        let is_rootless = has("name=rootless") || storage.is_some_and(|storage| storage.uid() == own.0);
        let enforces = |key, can: Option<bool>, source: &Source| match (can, source) {
            (Some(false), Source::Default) => Ok(false),
            (Some(false), _) => Err(SandboxError::Unenforced { key }),
            _ => Ok(true),
        };
        let local_cpus = || thread::available_parallelism().map_or(1.0, |count| count.get() as f64);
        let most_cpus = || info.ncpu.map_or_else(local_cpus, |count| count as f64);
        let limits = Limits {
            memory: enforces("memory", info.memory_limit, &policy.memory.source)?.then_some(policy.memory.value.0),
            pids: enforces("pids", info.pids_limit, &policy.pids.source)?.then_some(policy.pids.value),
            cpus: policy.cpus.as_ref().map(|cpus| most_cpus().min(cpus.value.0)),
        };
        Ok(Terms {
            runtime: policy.runtime.as_ref().map(|runtime| runtime.value.clone()),
            // A rootless engine maps the container's root, and no other id, to the user.
            user: if is_rootless { (0, 0) } else { own },
            has_selinux: has_selinux || has("name=selinux"),
            image,
            limits,
        })
    }

    async fn volume(&self, name: &str, owner: &str) -> Result<Volume, SandboxError> {
        let labels = Some(HashMap::from([(runs::OWNER_LABEL.to_owned(), owner.to_owned())]));
        let request = VolumeCreateRequest { name: Some(name.to_owned()), labels, ..Default::default() };
        let volume = self.api.create_volume(request).await.map_err(self.failed("create a volume"))?;
        Ok(Volume { name: name.to_owned(), folder: volume.mountpoint.into() })
    }

    async fn volumes(&self, owner: &str) -> Result<Vec<String>, SandboxError> {
        let filters = HashMap::from([("label", vec![format!("{}={owner}", runs::OWNER_LABEL)])]);
        let listed = self.api.list_volumes(Some(ListVolumesOptionsBuilder::new().filters(&filters).build())).await;
        Ok(listed.map_err(self.failed("list volumes"))?.volumes.into_iter().flatten().map(|it| it.name).collect())
    }

    async fn drop_volume(&self, name: &str) -> Result<(), SandboxError> {
        match self.api.remove_volume(name, None::<RemoveVolumeOptions>).await {
            Err(error) if !is_not_found(&error) => Err(self.failed("remove a volume")(error)),
            _ => Ok(()),
        }
    }

    async fn start(&self, blueprint: &Blueprint<'_>) -> Result<Attached, SandboxError> {
        let (name, specification) = (&blueprint.name, container::specification(self, blueprint).await?);
        let refused = |action, error| unseen(blueprint, &error).unwrap_or_else(|| self.failed(action)(error));
        let named = CreateContainerOptionsBuilder::new().name(name).build();
        let created = self.api.create_container(Some(named), specification).await;
        created.map_err(|error| refused("create a container", error))?;

        let streams = AttachContainerOptionsBuilder::new().stream(true).stdin(true).stdout(true).stderr(true).build();
        let AttachContainerResults { output, input } =
            self.api.attach_container(name, Some(streams)).await.map_err(self.failed("attach to a container"))?;
        self.api.start_container(name, None).await.map_err(|error| refused("start a container", error))?;
        let printed = output.scan((), |(), chunk| {
            future::ready(chunk.ok().map(|chunk| match chunk {
                LogOutput::StdErr { message } => Printed::Error(message),
                chunk => Printed::Output(chunk.into_bytes()),
            }))
        });
        Ok(Attached { input, output: output_of(printed, self.end_of(name)), whereabouts: None })
    }

    async fn remove(&self, name: &str) -> Result<(), SandboxError> {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        let error = match self.api.remove_container(name, Some(options)).await {
            Err(error) if !is_not_found(&error) => error,
            _ => return Ok(()),
        };
        // The engine refuses when it is already removing the container, as it does by itself after an exit.
        let mut removed =
            self.api.wait_container(name, Some(WaitContainerOptionsBuilder::new().condition("removed").build()));
        match tokio::time::timeout(REMOVAL_PATIENCE, removed.next()).await {
            Ok(Some(Ok(_) | Err(ApiError::DockerContainerWaitError { .. }))) => Ok(()),
            Ok(Some(Err(gone))) if is_not_found(&gone) => Ok(()),
            _ => Err(self.failed("remove a container")(error)),
        }
    }

    async fn terminal(&self, name: &str, command: Vec<String>) -> Result<Terminal, SandboxError> {
        exec::open(self, name, command).await
    }

    async fn containers(&self, state: &str) -> Result<Vec<Found>, SandboxError> {
        let filters = HashMap::from([("label", vec![format!("{}={state}", runs::STATE_LABEL)])]);
        let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
        let found = self.api.list_containers(Some(options)).await.map_err(self.failed("list containers"))?;
        let found = found.into_iter().map(|container| Found {
            name: container.names.into_iter().flatten().next().unwrap_or_default().trim_start_matches('/').to_owned(),
            labels: container.labels.into_iter().flatten().collect(),
            status: container.status.unwrap_or_default(),
        });
        Ok(found.collect())
    }
}

/// Recognises an engine's complaint about a mount source of the host's.
fn unseen(blueprint: &Blueprint, error: &ApiError) -> Option<SandboxError> {
    const COMPLAINTS: [&str; 4] = ["source path does not exist", "not shared from the host", "statfs", "cannot stat"];
    let (message, binds) = (error.to_string(), blueprint.binds.iter().filter(|_| blueprint.abroad.is_none()));
    let named = binds.filter(|bind| bind.source.to_str().is_some_and(|source| message.contains(source)));
    let bind = named.max_by_key(|bind| bind.source.as_os_str().len())?;
    COMPLAINTS.iter().any(|complaint| message.contains(complaint)).then(|| match bind.source.exists() {
        true => SandboxError::CannotSee { path: bind.source.clone() },
        false => SandboxError::MountChanged { path: bind.target.clone() },
    })
}

fn is_podman(version: &SystemVersion) -> bool {
    version.components.iter().flatten().any(|part| part.name.contains("Podman"))
}

fn message_of(error: ApiError) -> String {
    match error {
        ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => message,
        other => other.to_string(),
    }
}

fn is_not_found(error: &ApiError) -> bool {
    matches!(error, ApiError::DockerResponseServerError { status_code: 404, .. })
}
