//! Which runs are alive, and the removal of what dead ones left.
//!
//! A run holds a lock on its folder, `runs/ID`, and its containers carry its id in a label. The kernel drops the lock
//! however the run ends, so an unlocked folder marks leftovers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::future::try_join_all;
use picket_trust::files::{self, FileError, create_private_dir};
use picket_trust::paths::Paths;
use serde::Serialize;
use tempfile::TempPath;
use uuid::Uuid;

use crate::blueprint::text;
use crate::driver::Found;
use crate::{Engine, SandboxError, Sight, homes};

/// The state folder of the `pi` that made a container. Only a `pi` with the same one may call it a leftover.
pub const STATE_LABEL: &str = "picket.state";
/// Several users of one engine may have a state folder of one name: see [`owner`].
pub const OWNER_LABEL: &str = "picket.owner";
/// Set where the engine sees the state folder, which is then on its own machine.
const NEAR_LABEL: &str = "picket.near";
pub const RUN_LABEL: &str = "picket.run";
pub const ZONE_LABEL: &str = "picket.zone";
pub const FOLDER_LABEL: &str = "picket.folder";

const CREATING: &str = "creating";
/// The files of a run's folder that name its engine, and the volume that ends with it.
const ENGINE: &str = "engine";
const VOLUME: &str = "volume";
/// How long a dead run's folder waits for a sweep on its own engine.
const KEPT_FOR_ITS_ENGINE: Duration = Duration::from_secs(7 * 24 * 3600);

/// The sign of one run's life.
pub(crate) struct Record {
    pub id: String,
    pub folder: PathBuf,
    labels: BTreeMap<&'static str, String>,
    containers: AtomicU32,
    _lock: File,
}

impl Record {
    pub fn open(paths: &Paths, engine: &str, sight: Sight) -> Result<Self, SandboxError> {
        let id = random_id();
        let mut labels = BTreeMap::from([
            (STATE_LABEL, text(&paths.state())?),
            (OWNER_LABEL, owner(paths)?),
            (RUN_LABEL, id.clone()),
        ]);
        labels.extend((sight == Sight::Near).then(|| (NEAR_LABEL, "true".to_owned())));
        let (draft, folder) = (root(paths).join(format!(".{id}")), root(paths).join(&id));
        create_private_dir(&draft)?;
        // It gets its name only once it is locked, so that no sweep takes it for a dead run's.
        let locked = File::open(&draft).and_then(|lock| {
            lock.lock()?;
            fs::write(draft.join(ENGINE), engine)?;
            fs::rename(&draft, &folder)?;
            Ok(lock)
        });
        let _lock = locked.map_err(FileError::writing(&folder))?;
        Ok(Self { id, folder, labels, containers: AtomicU32::new(0), _lock })
    }

    pub fn container_name(&self, role: &str) -> String {
        let role = role.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        format!("picket-{}-{role}-{}", self.id, self.containers.fetch_add(1, Ordering::Relaxed))
    }

    pub fn labels(&self, role: &str) -> BTreeMap<&'static str, String> {
        self.labels.clone().into_iter().chain([(ZONE_LABEL, role.to_owned())]).collect()
    }

    /// Notes, while the result lives, that the engine may be creating a container which no listing shows yet.
    pub fn creating(&self, container: &str) -> Result<TempPath, FileError> {
        let note = tempfile::Builder::new().prefix(container).suffix(&format!(".{CREATING}")).tempfile_in(&self.folder);
        Ok(note.map_err(FileError::writing(&self.folder))?.into_temp_path())
    }

    /// Has a sweep drop this volume if the run dies.
    pub fn dispose_of(&self, volume: &str) -> Result<(), FileError> {
        fs::write(self.folder.join(VOLUME), volume).map_err(FileError::writing(&self.folder))
    }
}

fn random_id() -> String {
    hex::encode(&Uuid::new_v4().as_bytes()[..6])
}

/// What tells this state folder from every other. It is random, and made on first use.
pub(crate) fn owner(paths: &Paths) -> Result<String, FileError> {
    let link = paths.state().join("owner");
    create_private_dir(&paths.state())?;
    // Of two runs that try at once, one makes the link and both read it.
    let _ = std::os::unix::fs::symlink(random_id(), &link);
    Ok(fs::read_link(&link).map_err(FileError::reading(&link))?.to_string_lossy().into_owned())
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
    let (mut found, us) = (engine.driver().containers(&text(&paths.state())?).await?, owner(paths)?);
    found.retain(|container| container.labels.get(OWNER_LABEL).is_none_or(|owner| *owner == us));
    let listed = found.into_iter().map(|Found { name, mut labels, status }| {
        let is_near = labels.contains_key(NEAR_LABEL);
        let mut label = |name| labels.remove(name).unwrap_or_default();
        let (run, zone, folder) = (label(RUN_LABEL), label(ZONE_LABEL), label(FOLDER_LABEL));
        // Machines that were cloned from one image have the same owner, but not each other's run folders.
        let record = root(paths).join(&run);
        Listed { leftover: !is_alive(&record) && (is_near || record.exists()), name, run, zone, folder, status }
    });
    Ok(listed.collect())
}

/// Removes the containers and folders of dead runs, and names the containers.
pub async fn sweep(engine: &Engine, paths: &Paths) -> Result<Vec<String>, SandboxError> {
    // Listed first: a run that dies after the containers were listed must keep its folder for the next sweep.
    let dead = folders(paths, false)?;
    let leftovers = containers(engine, paths).await?.into_iter().filter(|container| container.leftover);
    let names: Vec<_> = leftovers.map(|container| container.name).collect();
    try_join_all(names.iter().map(|name| engine.driver().remove(name))).await?;
    for folder in dead {
        let note = |name| fs::read_to_string(folder.join(name)).ok();
        let age = fs::metadata(&folder).and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if note(ENGINE).is_none_or(|host| host == engine.host()) {
            if let Some(volume) = note(VOLUME) {
                engine.driver().drop_volume(&volume).await?;
            }
        } else if age.is_some_and(|age| age < KEPT_FOR_ITS_ENGINE) {
            continue;
        }
        // What cannot be deleted must keep neither the guard nor the next run from starting. `pi sandbox prune` names it.
        let _ = files::delete_tree(&folder);
    }
    Ok(names)
}

/// The folders of the runs that are alive, or of those that are dead.
pub(crate) fn folders(paths: &Paths, alive: bool) -> Result<Vec<PathBuf>, FileError> {
    let is_draft = |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut folders = homes::children(&root(paths))?;
    folders.retain(|folder| !is_draft(folder) && is_alive(folder) == alive);
    Ok(folders)
}

fn root(paths: &Paths) -> PathBuf {
    paths.state().join("runs")
}

/// A shared lock, so that two who look at once do not take each other for the run.
fn is_alive(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_err())
}
