//! Which volume a run keeps its copies in, and as which user.

use std::fs::File;
use std::path::Path;

use picket_image::layout;
use picket_trust::files::{FileError, create_private_dir};
use sha2::{Digest, Sha256};

use crate::blueprint::{Abroad, Blueprint};
use crate::docker::variable;
use crate::driver::Attached;
use crate::tenure::Tenure;
use crate::{ClusterError, SandboxError, Settings, runs};

/// A container that has not seen its lease renewed for this long ends itself.
const LEASE_SECONDS: u32 = 60;
/// It fits the range that an engine with user namespaces has.
const DOCKER_USER: u32 = 65532;
const FIRST_CLUSTER_USER: u32 = 1_000_000;

pub(super) struct Store {
    pub name: String,
    pub owner: String,
    pub user: (u32, u32),
    /// Whether it ends with the run.
    pub is_disposable: bool,
    is_on_cluster: bool,
    _slot: Option<File>,
}

impl Store {
    pub fn choose(settings: &Settings, tenure: &Tenure) -> Result<Self, FileError> {
        let (owner, is_on_cluster) = (runs::owner(settings.paths)?, tenure.engine.is_cluster());
        // A CI job's machine is thrown away, and nobody would use or remove its volume.
        let is_disposable = settings.is_ephemeral || variable("CI").is_some();
        let slot = (is_on_cluster && !is_disposable).then(|| free_slot(&settings.paths.state())).transpose()?;
        let name = match &slot {
            _ if is_disposable => format!("picket-{owner}-{}", tenure.record.id),
            Some((number, _)) => format!("picket-{owner}-{number}"),
            None => format!("picket-{owner}"),
        };
        if is_disposable {
            tenure.record.dispose_of(&name)?;
        }
        // A pod's processes can be limited only by their user, so each claim has its own.
        let digest = Sha256::digest(&name);
        let own = FIRST_CLUSTER_USER + u32::from_be_bytes([0, digest[0], digest[1], digest[2]]);
        let id = if is_on_cluster { own } else { DOCKER_USER };
        Ok(Self { name, owner, user: (id, id), is_disposable, is_on_cluster, _slot: slot.map(|slot| slot.1) })
    }

    /// Puts the container under `keeper.c`. `lease` is the lease's folder as the container sees it.
    pub fn send_abroad<'a>(&self, blueprint: &mut Blueprint<'a>, abroad: Abroad<'a>, lease: &Path) {
        let is_limited = self.is_on_cluster && abroad.courier.is_some();
        let processes = blueprint.terms.limits.pids.filter(|_| is_limited).unwrap_or(0);
        let beat = format!("{}/beat", lease.display());
        blueprint
            .command
            .splice(..0, [layout::KEEPER.to_owned(), beat, LEASE_SECONDS.to_string(), processes.to_string()]);
        (blueprint.user, blueprint.abroad) = (self.user, Some(abroad));
    }
}

/// A claim binds its pods to one node. So runs at the same time get one each, and a later run takes one up again.
fn free_slot(state: &Path) -> Result<(usize, File), FileError> {
    let (folder, mut number) = (state.join("claims"), 1);
    create_private_dir(&folder)?;
    loop {
        let slot = File::create(folder.join(number.to_string())).map_err(FileError::writing(&folder))?;
        match slot.try_lock() {
            Ok(()) => return Ok((number, slot)),
            Err(std::fs::TryLockError::WouldBlock) => number += 1,
            Err(std::fs::TryLockError::Error(error)) => return Err(FileError::writing(&folder)(error)),
        }
    }
}

impl Attached {
    /// Tells the keeper that the host is listening, and takes its word on the network. `input` is for its program.
    pub(super) async fn prove_cut_off(&mut self, input: &str) -> Result<(), SandboxError> {
        self.say(&format!("\n{input}")).await?;
        match self.hear("\n").await? {
            reached if reached.is_empty() => Ok(()),
            reached => Err(ClusterError::NotCutOff { reached }.into()),
        }
    }
}
