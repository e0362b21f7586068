//! The engine that policy or the environment names, and the back end that suits it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use picket_policy::SandboxPolicy;
use picket_trust::paths::Paths;

use crate::docker::{Address, Docker};
use crate::driver::Driver;
use crate::far::Far;
use crate::kubernetes::{self, Cluster};
use crate::near::{self, Near};
use crate::workspace::Workspace;
use crate::{Backend, Finding, Image, ImageSpec, SandboxError};

#[derive(Clone)]
pub struct Engine(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Docker(Docker),
    Cluster(Cluster),
}

/// Whether an engine can mount the host's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    Near,
    /// Zones get copies.
    Far,
}

pub struct Settings<'a> {
    pub paths: &'a Paths,
    /// Gives the image, the runtime and the limits. Mounts and variables come with each zone.
    pub policy: &'a SandboxPolicy,
    /// The `pi` binary, which the reaper runs.
    pub program: PathBuf,
    pub sight: Sight,
    /// Whether nothing of the run is to stay on an engine that is far.
    pub is_ephemeral: bool,
}

impl Engine {
    pub async fn connect(paths: &Paths, policy: &SandboxPolicy) -> Result<Self, SandboxError> {
        Self::at(paths, policy.engine.as_ref().map(|engine| engine.value.as_str())).await
    }

    /// With no `host`, the engine that Docker's own client would use.
    pub async fn at(paths: &Paths, host: Option<&str>) -> Result<Self, SandboxError> {
        Ok(Self(match host.filter(|host| Self::names_cluster(host)) {
            Some(host) => Kind::Cluster(Cluster::connect(paths, host).await?),
            None => Kind::Docker(Docker::connect(paths, Address::find(paths, host)?)?),
        }))
    }

    pub fn names_cluster(host: &str) -> bool {
        host.starts_with(kubernetes::SCHEME)
    }

    /// Every path at which an engine may listen. No zone may mount a folder that holds one.
    pub fn sockets(paths: &Paths) -> Vec<PathBuf> {
        Address::sockets(paths)
    }

    /// As `sandbox.engine` spells it.
    pub fn host(&self) -> &str {
        self.driver().host()
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.0, Kind::Cluster(_))
    }

    /// The engine's name and version, for people.
    pub async fn version(&self) -> Result<String, SandboxError> {
        self.driver().version().await
    }

    /// What a cluster's set-up has, and what it lacks.
    pub async fn findings(&self) -> Result<Vec<Finding>, SandboxError> {
        match &self.0 {
            Kind::Docker(_) => Ok(Vec::new()),
            Kind::Cluster(cluster) => Ok(cluster.findings().await?),
        }
    }

    /// Whether the engine sees `workspace` and Picket's own files. Where that takes a container, it needs the image.
    pub async fn sight(&self, paths: &Paths, policy: &SandboxPolicy, workspace: &Path) -> Result<Sight, SandboxError> {
        let sees = match &self.0 {
            Kind::Docker(docker) => near::sight::sees(docker, paths, policy, workspace).await?,
            Kind::Cluster(_) => false,
        };
        Ok(if sees { Sight::Near } else { Sight::Far })
    }

    /// Finds the image, and removes the containers of runs that died with their reapers.
    pub async fn open(&self, settings: Settings<'_>) -> Result<Box<dyn Backend>, SandboxError> {
        Ok(match (&self.0, settings.sight) {
            (Kind::Docker(docker), Sight::Near) => Box::new(Near::open(self, docker, &settings).await?),
            _ => Box::new(Far::open(self, &settings).await?),
        })
    }

    /// Fails with [`SandboxError::ImageMissing`] until it is built.
    pub async fn image(&self, wanted: &ImageSpec) -> Result<Image, SandboxError> {
        self.builder()?.image(wanted).await
    }

    /// Builds what is missing of the image. `progress` gets each line of the build's log.
    pub async fn build_image(
        &self,
        paths: &Paths,
        wanted: &ImageSpec,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Image, SandboxError> {
        self.builder()?.build_image(paths, wanted, progress).await
    }

    /// Gives an image a further name, such as `registry.example/team/dev:1`.
    pub async fn tag(&self, image: &Image, name: &str) -> Result<(), SandboxError> {
        self.builder()?.tag(image, name).await
    }

    fn builder(&self) -> Result<&Docker, SandboxError> {
        match &self.0 {
            Kind::Docker(docker) => Ok(docker),
            Kind::Cluster(_) => Err(kubernetes::ClusterError::NoImage.into()),
        }
    }

    pub(crate) fn driver(&self) -> &dyn Driver {
        match &self.0 {
            Kind::Docker(docker) => docker,
            Kind::Cluster(cluster) => cluster,
        }
    }
}

/// The `PATH` for ssh, credential helpers and login plugins. They run before the project's trust is decided, so it
/// leads to no program of the project's.
pub(crate) fn programs(paths: &Paths) -> OsString {
    let workspace = Workspace::of(Path::new("."), paths);
    picket_trust::value::host_path(paths, workspace.as_ref().map_or(&paths.home, |it| it.root.root()))
}
