//! The driver for Kubernetes. A container is a pod, and a volume is a claim.

mod access;
mod channels;
mod findings;
mod pod;
mod progress;

use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use hyper::Request;
use kube::core::Request as Collection;
use kube::core::params::{DeleteParams, GetParams, ListParams, PostParams};
use kube::core::subresource::AttachParams;
use picket_outbound::root_cause;
use picket_policy::SandboxPolicy;
use picket_trust::paths::Paths;
use serde_json::Value;

use crate::blueprint::Blueprint;
use crate::driver::{Attached, Driver, Found, Terms, Volume, output_of};
use crate::{Image, Limits, SandboxError, Terminal, runs};
use channels::Channels;
pub use findings::Finding;

pub(crate) const SCHEME: &str = "kubernetes://";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot use {host}: {cause}. Check your kubeconfig, and `sandbox.engine`")]
    Access { host: String, cause: String },
    #[error(
        "a cluster needs a ready image. Set `sandbox.image` to a name that its nodes can pull, run `pi image build` \
         on a machine with Docker, and push that image"
    )]
    NoImage,
    #[error("the cluster cannot pull {image}: {cause}. Push it, or give the namespace's service account a pull secret")]
    Pull { image: String, cause: String },
    #[error("a pod is still pending: {cause}. Free room in the cluster, or check its storage class")]
    Pending { cause: String },
    #[error("the namespace's quota has no room for this run: {cause}. Wait for another run to end, or raise the quota")]
    Quota { cause: String },
    #[error("a pod did not start: {cause}")]
    Unstarted { cause: String },
    #[error("the cluster did not let Picket {action}: {cause}. `pi doctor` checks the set-up")]
    Refused { action: &'static str, cause: String },
    #[error("cannot reach the cluster to {action}: {cause}")]
    Unreached { action: &'static str, cause: String },
    #[error(
        "a pod could connect to {reached}, so nothing was run in it. The namespace needs the deny-all NetworkPolicy, \
         and the cluster a network plugin that enforces it"
    )]
    NotCutOff { reached: String },
}

#[derive(Clone)]
pub(crate) struct Cluster {
    client: kube::Client,
    host: String,
    namespace: String,
}

type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;

impl Cluster {
    pub async fn connect(paths: &Paths, host: &str) -> Result<Self, ClusterError> {
        let connected = access::client(paths, host.trim_start_matches(SCHEME)).await;
        let (client, namespace) =
            connected.map_err(|cause| ClusterError::Access { host: host.to_owned(), cause: cause.to_string() })?;
        Ok(Self { client, host: host.to_owned(), namespace })
    }

    fn pods(&self) -> Collection {
        Collection::new(format!("/api/v1/namespaces/{}/pods", self.namespace))
    }

    fn claims(&self) -> Collection {
        Collection::new(format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.namespace))
    }

    async fn send(&self, request: Built) -> Result<Value, kube::Error> {
        in_time(self.client.request(request.map_err(kube::Error::BuildRequest)?)).await
    }

    async fn list(&self, of: Collection, label: &str, value: &str) -> Result<Vec<Value>, kube::Error> {
        let listed = self.send(of.list(&ListParams::default().labels(&format!("{label}={value}")))).await?;
        Ok(listed["items"].as_array().cloned().unwrap_or_default())
    }

    async fn delete(&self, of: Collection, name: &str) -> Result<(), kube::Error> {
        match self.send(of.delete(name, &DeleteParams::default().grace_period(0))).await {
            Err(error) if code(&error) != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    async fn open(&self, request: Built) -> Result<Channels, kube::Error> {
        Ok(Channels::of(in_time(self.client.connect(request.map_err(kube::Error::BuildRequest)?)).await?))
    }
}

#[async_trait]
impl Driver for Cluster {
    fn host(&self) -> &str {
        &self.host
    }

    async fn version(&self) -> Result<String, SandboxError> {
        let answer = self.send(Ok(Request::get("/version").body(Vec::new()).unwrap_or_default())).await;
        Ok(format!("Kubernetes {}", text(&answer.map_err(failed("read its version"))?["gitVersion"])))
    }

    async fn terms(&self, policy: &SandboxPolicy) -> Result<Terms, SandboxError> {
        let name = policy.image.as_ref().ok_or(ClusterError::NoImage)?.value.clone();
        let cpus = policy.cpus.as_ref().map(|cpus| cpus.value.0);
        Ok(Terms {
            image: Image { id: name.clone(), name, bytes: 0, recipe: None },
            limits: Limits { memory: Some(policy.memory.value.0), cpus, pids: Some(policy.pids.value) },
            runtime: policy.runtime.as_ref().map(|runtime| runtime.value.clone()),
            user: (0, 0),
            has_selinux: false,
        })
    }

    async fn volume(&self, name: &str, owner: &str) -> Result<Volume, SandboxError> {
        // A quota refuses a second claim before the name is found to be taken.
        if self.send(self.claims().get(name, &GetParams::default())).await.is_err() {
            let claim = pod::claim(name, owner).to_string().into();
            self.send(self.claims().create(&PostParams::default(), claim)).await.map_err(failed("claim a volume"))?;
        }
        Ok(Volume { name: name.to_owned(), folder: Default::default() })
    }

    async fn volumes(&self, owner: &str) -> Result<Vec<String>, SandboxError> {
        let claims = self.list(self.claims(), runs::OWNER_LABEL, owner).await.map_err(failed("list claims"))?;
        Ok(claims.iter().map(|claim| text(&claim["metadata"]["name"])).collect())
    }

    async fn drop_volume(&self, name: &str) -> Result<(), SandboxError> {
        Ok(self.delete(self.claims(), name).await.map_err(failed("delete a claim"))?)
    }

    async fn start(&self, blueprint: &Blueprint<'_>) -> Result<Attached, SandboxError> {
        let (name, manifest) = (blueprint.name.clone(), pod::manifest(blueprint)?.to_string().into());
        let created = self.send(self.pods().create(&PostParams::default(), manifest)).await;
        let whereabouts = progress::until_running(self, created.map_err(failed("create a pod"))?).await?;
        let streams = AttachParams::default().container(pod::CONTAINER).stdin(true);
        let channels = self.open(self.pods().attach(&name, &streams)).await.map_err(failed("attach to a pod"))?;
        let (cluster, (input, printed)) = (self.clone(), channels.into_streams());
        let end = async move { progress::why_ended(&cluster, &name).await };
        Ok(Attached { input, output: output_of(printed, end.boxed()), whereabouts: Some(whereabouts) })
    }

    async fn remove(&self, name: &str) -> Result<(), SandboxError> {
        Ok(self.delete(self.pods(), name).await.map_err(failed("delete a pod"))?)
    }

    async fn terminal(&self, name: &str, command: Vec<String>) -> Result<Terminal, SandboxError> {
        let streams = AttachParams::interactive_tty().container(pod::CONTAINER);
        Ok(self
            .open(self.pods().exec(name, command, &streams))
            .await
            .map_err(failed("open a terminal"))?
            .into_terminal())
    }

    async fn containers(&self, state: &str) -> Result<Vec<Found>, SandboxError> {
        let pods =
            self.list(self.pods(), runs::STATE_LABEL, &pod::label_of(state)).await.map_err(failed("list pods"))?;
        let found = |pod: &Value| {
            let notes = pod["metadata"]["annotations"].as_object().into_iter().flatten();
            let labels = notes.map(|(name, value)| (name.clone(), text(value))).collect();
            Found { name: text(&pod["metadata"]["name"]), labels, status: text(&pod["status"]["phase"]) }
        };
        Ok(pods.iter().map(found).collect())
    }
}

async fn in_time<T>(answer: impl Future<Output = Result<T, kube::Error>>) -> Result<T, kube::Error> {
    tokio::time::timeout(PATIENCE, answer).await.map_err(|late| kube::Error::Service(late.into()))?
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

fn failed(action: &'static str) -> impl Fn(kube::Error) -> ClusterError {
    move |error| match error {
        kube::Error::Api(status) if status.message.contains(" quota: ") => {
            ClusterError::Quota { cause: status.message }
        }
        kube::Error::Api(status) => ClusterError::Refused { action, cause: status.message },
        error @ kube::Error::UpgradeConnection(_) => ClusterError::Refused { action, cause: error.to_string() },
        error => ClusterError::Unreached { action, cause: root_cause(&error) },
    }
}
