//! Frees what no run needs any more.

use std::path::PathBuf;

use picket_trust::paths::Paths;
use serde::Serialize;

use crate::engine::Kind;
use crate::scaffold::Scaffold;
use crate::{Engine, SandboxError, homes, near, runs};

/// What to remove beyond leftovers, caches, and the homes of projects that are gone.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub all_homes: bool,
    pub outdated_images: bool,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pruned {
    pub containers: Vec<String>,
    pub folders: Vec<PathBuf>,
    pub images: Vec<String>,
    /// What runs have kept on an engine that is far.
    pub volumes: Vec<String>,
    /// While any run is alive, every folder is left alone.
    pub live_runs: usize,
}

pub async fn prune(engine: &Engine, paths: &Paths, extent: Extent) -> Result<Pruned, SandboxError> {
    let containers = runs::sweep(engine, paths).await?;
    let mut pruned = Pruned { containers, live_runs: runs::folders(paths, true)?.len(), ..Pruned::default() };
    if pruned.live_runs == 0 {
        pruned.folders = homes::children(&Scaffold::root(paths))?;
        pruned.folders.extend(runs::folders(paths, false)?);
        pruned.folders.extend(Some(near::sight::answers(paths)).filter(|answers| answers.exists()));
        pruned.volumes = engine.driver().volumes(&runs::owner(paths)?).await?;
        for volume in &pruned.volumes {
            engine.driver().drop_volume(volume).await?;
        }
        for kept in homes::list(paths)? {
            if extent.all_homes
                || kept.project.as_ref().is_some_and(|project| matches!(project.try_exists(), Ok(false)))
            {
                pruned.folders.push(kept.folder);
            } else {
                pruned.folders.extend(kept.caches().filter(|cache| cache.exists()));
            }
        }
        pruned.folders.iter().try_for_each(|folder| picket_trust::files::delete_tree(folder))?;
    }
    if let (true, Kind::Docker(docker)) = (extent.outdated_images, &engine.0) {
        pruned.images = docker.remove_outdated_images().await?;
    }
    Ok(pruned)
}
