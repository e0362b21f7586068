//! Whether a Docker engine sees the host's files. A wrong yes starts no zone, since each mount is checked.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use picket_policy::SandboxPolicy;
use picket_trust::files::{self, FileError};
use picket_trust::paths::{Paths, project_key};

use crate::blueprint::{Bind, Blueprint};
use crate::docker::Docker;
use crate::driver::Driver;
use crate::runs::Record;
use crate::{Access, SandboxError, Sight};

pub(crate) async fn sees(
    docker: &Docker,
    paths: &Paths,
    policy: &SandboxPolicy,
    workspace: &Path,
) -> Result<bool, SandboxError> {
    if !docker.is_on_this_machine() {
        return Ok(false);
    }
    files::create_private_dir(&paths.state())?;
    let state = fs::canonicalize(paths.state()).map_err(FileError::reading(&paths.state()))?;
    if shares_mounts(docker, &[workspace, &state]).await == Some(true) {
        return Ok(true);
    }
    let found = fs::metadata(workspace).map_err(FileError::reading(workspace))?;
    let question = format!("{} {} {} {}", docker.host(), workspace.display(), found.dev(), found.ino());
    let answer = answers(paths).join(project_key(Path::new(&question)));
    if answer.exists() {
        return Ok(true);
    }
    let sees = probe(docker, paths, policy, workspace).await?;
    if sees {
        files::write_atomic(&answer, b"")?;
    }
    Ok(sees)
}

/// Has a file for each engine and workspace for which a probe has said yes.
pub(crate) fn answers(paths: &Paths) -> PathBuf {
    paths.state().join("seen")
}

/// The answer that costs no container: the engine is a process of this Linux, with the same mounts at these paths.
async fn shares_mounts(docker: &Docker, paths: &[&Path]) -> Option<bool> {
    let peer = tokio::net::UnixStream::connect(docker.socket()?).await.ok()?.peer_cred().ok()?.pid()?;
    let about = |process: &str, file| fs::read_to_string(format!("/proc/{process}/{file}")).ok();
    // Any other program may pass the connection on to another machine.
    ["dockerd", "podman", "systemd"].contains(&about(&peer.to_string(), "comm")?.trim()).then_some(())?;
    let (ours, theirs) = (about("self", "mountinfo")?, about(&peer.to_string(), "mountinfo")?);
    Some(paths.iter().all(|path| mount_of(&ours, path).is_some_and(|mount| Some(mount) == mount_of(&theirs, path))))
}

/// The device, the root and the mount point of the mount that holds `path`.
fn mount_of<'a>(table: &'a str, path: &Path) -> Option<Vec<&'a str>> {
    let mounts = table.lines().map(|row| row.split(' ').skip(2).take(3).collect::<Vec<_>>());
    let holding = mounts.filter(|mount| mount.len() == 3 && path.starts_with(mount[2].replace(r"\040", " ")));
    holding.max_by_key(|mount| mount[2].len())
}

/// Has a container name a file that was just made in the state folder, and tell the time of the workspace's folder.
async fn probe(docker: &Docker, paths: &Paths, policy: &SandboxPolicy, workspace: &Path) -> Result<bool, SandboxError> {
    let (terms, record) = (docker.terms(policy).await?, Record::open(paths, docker.host(), Sight::Far)?);
    let script = "echo $(cat /picket/home/engine) $(stat -c %Y /picket/cache); read -r _";
    let mut blueprint = Blueprint::bare(&record, "probe", &terms, ["/bin/sh", "-c", script].map(str::to_owned).into());
    let bind =
        |source: &Path, target: &str| Bind { source: source.into(), target: target.into(), access: Access::Read };
    blueprint.binds = vec![bind(workspace, "/picket/cache"), bind(&record.folder, "/picket/home")];
    let time = || fs::metadata(workspace).map(|found| found.mtime()).map_err(FileError::reading(workspace));
    let before = time()?;
    let said = async { docker.start(&blueprint).await?.hear("\n").await }.await;
    docker.remove(&blueprint.name).await?;
    files::delete_tree(&record.folder)?;
    let said = match said {
        Err(SandboxError::CannotSee { .. }) => return Ok(false),
        said => said?,
    };
    let seen = said.strip_prefix(docker.host()).and_then(|rest| rest.trim().parse().ok());
    let times = before..=time()?;
    Ok(seen.is_some_and(|seen| times.contains(&seen)))
}
