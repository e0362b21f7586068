//! Why the sandbox cannot do its job, and what to do about it.

use std::io;
use std::path::PathBuf;

use picket_trust::files::FileError;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error(
        "no container engine is installed, and Picket runs no tool or extension without one. Install Docker \
         (`sudo apt-get install docker.io` on Debian or Ubuntu) or Podman, or set DOCKER_HOST"
    )]
    NotInstalled,
    #[error(
        "the container engine is not running: nothing answers at {host}. Start it (`sudo systemctl start docker`, or \
         `systemctl --user start podman.socket`), or set DOCKER_HOST"
    )]
    NotRunning { host: String },
    #[error(
        "permission denied on the container engine's socket, {host}. Join its group (`sudo usermod -aG docker $USER`, \
         then log in again), or use a rootless engine"
    )]
    PermissionDenied { host: String },
    #[error("the sandbox image is missing ({name}). Run `pi image build`")]
    ImageMissing { name: String },
    #[error(
        "the container engine cannot see {}. Share that folder with it, or run `pi sandbox prune` if it saw the \
         workspace earlier and does not now",
        path.display()
    )]
    CannotSee { path: PathBuf },
    #[error("{} cannot be mounted: it holds the container engine's socket", path.display())]
    HoldsSocket { path: PathBuf },
    #[error(
        "cannot use the engine at {host}: write unix://PATH, ssh://[USER@]HOST[:PORT][/SOCKET] or tcp://HOST:PORT, or \
         in `sandbox.engine` kubernetes://CONTEXT/NAMESPACE"
    )]
    UnsupportedHost { host: String },
    #[error(
        "cannot reach the engine at {host}: {cause}\nCheck that `ssh` logs in there without a question, and that \
         `docker version` works for that user"
    )]
    Ssh { host: String, cause: String },
    #[error(
        "the engine cannot enforce `sandbox.{key}`, so nothing was run. A rootless engine needs cgroup v2 with delegation"
    )]
    Unenforced { key: &'static str },
    #[error("{name} was not built by this version of Picket. Run `pi image build`, and push it under a new name")]
    ImageOutdated { name: String },
    #[error("cannot send the zone's files to the engine: {cause}")]
    Undelivered { cause: String },
    #[error("the latest changes did not come back from the engine: {cause}. They are in its volume {place}")]
    Uncollected { cause: String, place: String },
    #[error("the engine has lost its copy of the files. The next call sends them again, as the last prompt left them")]
    CopyLost,
    #[error(transparent)]
    Cluster(#[from] crate::ClusterError),
    #[error(
        "the engine at {host} would be reached in plain text, which Picket allows only on loopback. Set \
         DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH"
    )]
    PlainText { host: String },
    #[error(
        "cannot reach the engine at {host} over TLS: {cause}. Check that it runs, and ca.pem, cert.pem and key.pem in {}",
        folder.display()
    )]
    Tls { host: String, cause: String, folder: PathBuf },
    #[error("cannot use the Docker context {name}: {cause}. See `docker context ls`, or set DOCKER_HOST")]
    Context { name: String, cause: ContextError },
    #[error("the container engine could not {action}: {cause}. `pi doctor` checks the set-up")]
    Engine { action: &'static str, cause: String },
    #[error("cannot fetch the base image {name}: {cause}. Fetch it with `docker pull`, or change `sandbox.image`")]
    Pull { name: String, cause: String },
    #[error(
        "the image build failed: {cause}\n{log}\nIt needs the network, for apt and npm. Run `pi image build` again"
    )]
    Build { cause: String, log: String },
    #[error(
        "what the engine mounted at {} is not what the host checked, so nothing was run. The path changed during the \
         start, or the engine cannot see it. Check that it is no link, and try again",
        path.display()
    )]
    MountChanged { path: PathBuf },
    #[error(
        "the engine left out the mount at {}, or made it writable, so nothing was run. Restart the engine, and try again",
        path.display()
    )]
    MountLost { path: PathBuf },
    #[error("the run is over")]
    Over,
    #[error("{} cannot be mounted, because the engine takes only UTF-8 paths. Rename it", path.display())]
    NotUnicode { path: PathBuf },
    #[error("Podman's Docker API cannot mount {}: it has a colon, and a comma or quote too. Rename it", path.display())]
    Unspellable { path: PathBuf },
    #[error("its container {cause}. `pi doctor` checks the set-up")]
    NoGuest { cause: String },
    #[error("cannot start the process that removes containers after a crash: {0}")]
    Reaper(io::Error),
    /// A [`ZoneHook`](crate::ZoneHook) refused.
    #[error(transparent)]
    Hook(#[from] crate::HookError),
    #[error(transparent)]
    File(#[from] FileError),
}

#[derive(Debug, thiserror::Error)]
pub enum ContextError {
    #[error("there is none of that name")]
    Unknown,
    #[error("it names no host")]
    NoHost,
    #[error("{}: {cause}", path.display())]
    Broken { path: PathBuf, cause: serde_json::Error },
    #[error(transparent)]
    File(#[from] FileError),
}
