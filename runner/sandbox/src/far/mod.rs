//! The back end for an engine that cannot see the host's files.
//!
//! Zones mount copies, which lie in a volume on the engine. One further container, the courier, lays them out, sends
//! back what has changed in drafts, and renews the lease without which every container of the run ends itself.
//!
//! ```text
//! blobs/ID                          content that has travelled, so that it does only once
//! trees/ID                          read-only copies, which runs share
//! homes/…, runs/RUN/ZONE            as on the host: see `homes`
//! runs/RUN/draft-N, runs/RUN/lease-N
//! ```

mod courier;
pub(crate) mod homecoming;
mod packing;
mod shipment;
mod store;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use picket_image::layout;
use picket_image::link::Closed;
use picket_image::messages::courier::Leave;
use picket_trust::paths::Paths;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::blueprint::{Abroad, Bind, Blueprint};
use crate::driver::in_zone;
use crate::homes::ZoneFolders;
use crate::scaffold::Scaffold;
use crate::tenure::Tenure;
use crate::{Access, Backend, Engine, Image, Launched, Limits, SandboxError, Settings, Terminal, ZoneSpec};
use courier::Courier;
use packing::Digests;
use shipment::{Draft, Shipment};
use store::Store;

pub(crate) struct Far {
    paths: Paths,
    tenure: Arc<Tenure>,
    store: Store,
    scaffold: Scaffold,
    /// Held for the whole of a transfer.
    post: Mutex<Post>,
}

#[derive(Default)]
struct Post {
    courier: Option<Arc<Courier>>,
    /// How many have been started.
    couriers: usize,
    /// By the host's folder.
    drafts: BTreeMap<PathBuf, Draft>,
    digests: Digests,
}

impl Far {
    pub async fn open(engine: &Engine, settings: &Settings<'_>) -> Result<Self, SandboxError> {
        let tenure = Tenure::open(engine, settings).await?;
        let store = Store::choose(settings, &tenure)?;
        let scaffold = Scaffold::unpack(settings.paths, store.user)?;
        Ok(Self { paths: settings.paths.clone(), tenure, store, scaffold, post: Mutex::default() })
    }

    /// The run's folder, from the volume's root.
    fn run_folder(&self) -> PathBuf {
        Path::new("runs").join(&self.tenure.record.id)
    }

    /// After a lost connection this is a fresh one, which finds the drafts as they were.
    async fn courier(&self, post: &mut Post) -> Result<Arc<Courier>, SandboxError> {
        match post.courier.take() {
            Some(courier) if courier.link.why_closed().is_none() => return Ok(post.courier.insert(courier).clone()),
            Some(lost) => self.tenure.remove(lost.name.clone()).await,
            None => {}
        }
        post.couriers += 1;
        let lease = self.run_folder().join(format!("lease-{}", post.couriers));
        Ok(post.courier.insert(Arc::new(Courier::start(&self.tenure, &self.store, lease).await?)).clone())
    }

    async fn bring_back(&self, post: &mut Post) -> std::io::Result<()> {
        if post.drafts.values().any(Draft::may_have_changed) {
            let courier = self.courier(post).await.map_err(std::io::Error::other)?;
            for draft in post.drafts.values_mut().filter(|draft| draft.may_have_changed()) {
                draft.collect(&courier.link).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for Far {
    async fn launch(&self, spec: &ZoneSpec) -> Result<Launched, SandboxError> {
        self.settle().await?;
        let folders = ZoneFolders::of(&self.paths, &self.tenure.record.folder, spec);
        let (courier, mut binds, in_use) = {
            let post = &mut *self.post.lock().await;
            let courier = self.courier(post).await?;
            let mut shipment = Shipment::new(&mut post.digests, &mut post.drafts, self.run_folder());
            block_in_place(|| {
                shipment.add_mounts(&[spec.mounts.clone(), self.scaffold.mounts()?].concat())?;
                shipment.add_home(&self.paths, &folders)
            })?;
            let (binds, in_use) = shipment.deliver(&courier.link).await?;
            (courier, binds, in_use)
        };
        binds.push(Bind { target: layout::LEASE.into(), source: courier.lease.clone(), access: Access::Read });
        binds.sort_by(|a, b| a.target.cmp(&b.target));

        let mut blueprint = Blueprint::of_zone(&self.tenure.record, spec, &self.tenure.terms, binds)?;
        let abroad = Abroad { volume: &courier.volume, courier: courier.whereabouts.as_ref() };
        self.store.send_abroad(&mut blueprint, abroad, Path::new(layout::LEASE));
        let started = self.tenure.start(&blueprint, async |mut attached| {
            attached.prove_cut_off("").await?;
            // No zone can change where a source leads, so the mount table is all there is to check.
            attached.mounts(&blueprint.binds).await?;
            attached.into_link().await
        });
        let link = started.await?;

        let (tenure, container, own_link) = (self.tenure.clone(), blueprint.name.clone(), link.clone());
        let name = blueprint.name;
        let ended = async move {
            tokio::select! {
                _ = own_link.closed() => {}
                lost = courier.link.closed() => own_link.close(Closed::Ended { cause: format!("the engine's courier {lost}") }),
            }
            tenure.remove(container).await;
            drop(in_use);
        };
        Ok(Launched { name, link, ended: ended.boxed() })
    }

    async fn terminal(&self, name: &str, command: Vec<String>, cwd: String) -> Result<Terminal, SandboxError> {
        self.tenure.engine.driver().terminal(name, in_zone(cwd, command)).await
    }

    async fn pause(&self, _: &str, _: bool) -> Result<(), SandboxError> {
        Err(SandboxError::Engine { action: "pause a container", cause: "it is on another machine".to_owned() })
    }

    async fn collect(&self) -> Result<(), SandboxError> {
        let post = &mut *self.post.lock().await;
        let mut outcome = self.bring_back(post).await;
        if outcome.is_err() && post.courier.as_ref().is_some_and(|it| it.link.why_closed().is_some()) {
            outcome = self.bring_back(post).await;
        }
        let place = format!("{}, under {}", self.store.name, self.run_folder().display());
        outcome.map_err(|error| SandboxError::Uncollected { cause: error.to_string(), place })
    }

    async fn settle(&self) -> Result<(), SandboxError> {
        self.tenure.settle().await
    }

    async fn release(&self) -> Result<(), SandboxError> {
        if let Some(courier) = self.post.lock().await.courier.take() {
            // What stays is removed by a later courier.
            let _ = courier.link.call(Leave { folder: self.run_folder().to_string_lossy().into_owned() }).await;
            courier.link.close(Closed::Stopped { reason: "the run is over".to_owned() });
            self.tenure.remove(courier.name.clone()).await;
        }
        self.settle().await?;
        if self.store.is_disposable {
            self.tenure.engine.driver().drop_volume(&self.store.name).await?;
        }
        self.tenure.end()
    }

    fn image(&self) -> &Image {
        &self.tenure.terms.image
    }

    fn limits(&self) -> Limits {
        self.tenure.terms.limits
    }
}
