//! Which runs are alive, and the removal of what dead ones left.
//!
//! A run holds a lock on its folder, `runs/ID`, and its containers carry its id in a label. The kernel drops the lock
//! however the run ends, so an unlocked folder marks leftovers.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::{
    ListContainersOptionsBuilder, RemoveContainerOptionsBuilder, WaitContainerOptionsBuilder,
};
use futures::StreamExt;
use futures::future::try_join_all;
use picket_policy::ZoneId;
use picket_trust::files::{FileError, create_private_dir};
use picket_trust::paths::Paths;
use serde::Serialize;
use tempfile::TempPath;
use uuid::Uuid;

use crate::docker::engine::is_not_found;
use crate::{Engine, SandboxError, homes};

/// The state folder of the `pi` that made a container. Only a `pi` with the same one may call it a leftover.
pub const STATE_LABEL: &str = "picket.state";
pub const RUN_LABEL: &str = "picket.run";
pub const ZONE_LABEL: &str = "picket.zone";
pub const FOLDER_LABEL: &str = "picket.folder";

const CREATING: &str = "creating";
const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);

/// The sign of one run's life.
pub(crate) struct Record {
    pub id: String,
    pub folder: PathBuf,
    containers: AtomicU32,
    _lock: File,
}

impl Record {
    pub fn open(paths: &Paths) -> Result<Self, FileError> {
        let id = hex::encode(&Uuid::new_v4().as_bytes()[..6]);
        let (draft, folder) = (root(paths).join(format!(".{id}")), root(paths).join(&id));
        create_private_dir(&draft)?;
        // It gets its name only once it is locked, so that no sweep takes it for a dead run's.
        let locked = File::open(&draft).and_then(|lock| {
            lock.lock()?;
            fs::rename(&draft, &folder)?;
            Ok(lock)
        });
        let _lock = locked.map_err(FileError::writing(&folder))?;
        Ok(Self { id, folder, containers: AtomicU32::new(0), _lock })
    }

    pub fn container_name(&self, zone: ZoneId) -> String {
        format!("picket-{}-{zone}-{}", self.id, self.containers.fetch_add(1, Ordering::Relaxed))
    }

    /// Notes, while the result lives, that the engine may be creating a container which no listing shows yet.
    pub fn creating(&self, container: &str) -> Result<TempPath, FileError> {
        let note = tempfile::Builder::new().prefix(container).suffix(&format!(".{CREATING}")).tempfile_in(&self.folder);
        Ok(note.map_err(FileError::writing(&self.folder))?.into_temp_path())
    }
}

/// Whether the run died while the engine was creating a container for it.
pub(crate) fn was_creating(paths: &Paths, run: &str) -> bool {
    let notes = homes::children(&root(paths).join(run)).unwrap_or_default();
    notes.iter().any(|note| note.extension().is_some_and(|extension| extension == CREATING))
}

/// A container of Picket's.
#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub name: String,
    pub run: String,
    pub zone: String,
    pub folder: String,
    pub status: String,
    /// Its `pi` is gone.
    pub leftover: bool,
}

/// The containers of every run that shares this state folder.
pub async fn containers(engine: &Engine, paths: &Paths) -> Result<Vec<Listed>, SandboxError> {
    let filters = HashMap::from([("label", vec![format!("{STATE_LABEL}={}", paths.state().display())])]);
    let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
    let found = engine.api.list_containers(Some(options)).await.map_err(engine.failed("list containers"))?;
    let listed = found.into_iter().map(|container| {
        let mut labels = container.labels.unwrap_or_default();
        let mut label = |name| labels.remove(name).unwrap_or_default();
        let run = label(RUN_LABEL);
        Listed {
            name: container.names.into_iter().flatten().next().unwrap_or_default().trim_start_matches('/').to_owned(),
            leftover: !is_alive(&root(paths).join(&run)),
            run,
            zone: label(ZONE_LABEL),
            folder: label(FOLDER_LABEL),
            status: container.status.unwrap_or_default(),
        }
    });
    Ok(listed.collect())
}

/// Removes the containers and folders of dead runs, and names the containers.
pub async fn sweep(engine: &Engine, paths: &Paths) -> Result<Vec<String>, SandboxError> {
    // Listed first: a run that dies after the containers were listed must keep its folder for the next sweep.
    let dead = folders(paths, false)?;
    let leftovers = containers(engine, paths).await?.into_iter().filter(|container| container.leftover);
    let names: Vec<_> = leftovers.map(|container| container.name).collect();
    try_join_all(names.iter().map(|name| remove(engine, name))).await?;
    // What cannot be deleted must keep neither the guard nor the next run from starting. `pi sandbox prune` names it.
    dead.iter().for_each(|folder| drop(picket_trust::files::delete_tree(folder)));
    Ok(names)
}

/// The folders of the runs that are alive, or of those that are dead.
pub(crate) fn folders(paths: &Paths, alive: bool) -> Result<Vec<PathBuf>, FileError> {
    let is_draft = |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut folders = homes::children(&root(paths))?;
    folders.retain(|folder| !is_draft(folder) && is_alive(folder) == alive);
    Ok(folders)
}

/// Kills and removes a container, and returns once it is gone.
pub(crate) async fn remove(engine: &Engine, name: &str) -> Result<(), SandboxError> {
    let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
    let error = match engine.api.remove_container(name, Some(options)).await {
        Err(error) if !is_not_found(&error) => error,
        _ => return Ok(()),
    };
    // The engine refuses when it is already removing the container, as it does by itself after an exit.
    let mut removed =
        engine.api.wait_container(name, Some(WaitContainerOptionsBuilder::new().condition("removed").build()));
    match tokio::time::timeout(REMOVAL_PATIENCE, removed.next()).await {
        Ok(Some(Ok(_) | Err(ApiError::DockerContainerWaitError { .. }))) => Ok(()),
        Ok(Some(Err(gone))) if is_not_found(&gone) => Ok(()),
        _ => Err(engine.failed("remove a container")(error)),
    }
}

fn root(paths: &Paths) -> PathBuf {
    paths.state().join("runs")
}

/// A shared lock, so that two who look at once do not take each other for the run.
fn is_alive(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_err())
}
