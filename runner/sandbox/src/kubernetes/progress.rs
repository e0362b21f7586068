//! What a pod's status says: that it runs, why it does not yet, or why it has ended.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::core::WatchEvent;
use kube::core::params::{GetParams, WatchParams};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Cluster, ClusterError, code, failed, text};
use crate::driver::{Whereabouts, describe_exit};

/// An autoscaler may need this long to add a node.
const WITHOUT_A_NODE: Duration = Duration::from_secs(120);
/// A first pull of the image may need this long.
const ON_A_NODE: Duration = Duration::from_secs(600);
const STATUS_PATIENCE: Duration = Duration::from_secs(10);
const PULL_FAILURES: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

pub(super) async fn until_running(cluster: &Cluster, mut pod: Value) -> Result<Whereabouts, ClusterError> {
    let created = Instant::now();
    loop {
        let waiting = &pod["status"]["containerStatuses"][0]["state"]["waiting"];
        let (node, address) = (text(&pod["spec"]["nodeName"]), text(&pod["status"]["podIP"]));
        let reason = text(&waiting["reason"]);
        if let Some(cause) = end_of(&pod) {
            return Err(ClusterError::Unstarted { cause });
        } else if pod["status"]["phase"] == "Running" && !address.is_empty() {
            return Ok(Whereabouts { node, address });
        } else if PULL_FAILURES.contains(&reason.as_str()) {
            let image = text(&pod["spec"]["containers"][0]["image"]);
            return Err(ClusterError::Pull { image, cause: text(&waiting["message"]) });
        } else if reason.ends_with("Error") {
            return Err(ClusterError::Unstarted { cause: text(&waiting["message"]) });
        }
        let deadline = created + if node.is_empty() { WITHOUT_A_NODE } else { ON_A_NODE };
        let Ok(next) = timeout_at(deadline, next_version(cluster, &pod)).await else {
            let unscheduled = condition(&pod, "PodScheduled", "False").map(|it| text(&it["message"]));
            let cause = unscheduled.unwrap_or_else(|| format!("its node says {reason:?}"));
            return Err(ClusterError::Pending { cause });
        };
        let gone = || ClusterError::Unstarted { cause: "it was deleted".to_owned() };
        pod = next.map_err(failed("watch a pod"))?.ok_or_else(gone)?;
    }
}

pub(super) async fn why_ended(cluster: &Cluster, name: &str) -> String {
    let told = async {
        let mut pod = match cluster.send(cluster.pods().get(name, &GetParams::default())).await {
            Err(error) if code(&error) == Some(404) => None,
            found => Some(found.ok()?),
        };
        while let Some(present) = &pod {
            if let Some(cause) = end_of(present) {
                return Some(cause);
            }
            pod = next_version(cluster, present).await.ok()?;
        }
        Some("its pod was evicted or deleted".to_owned())
    };
    let told = timeout(STATUS_PATIENCE, told).await.ok().flatten();
    told.unwrap_or_else(|| "the cluster dropped the connection".to_owned())
}

/// `None` once the pod is gone.
async fn next_version(cluster: &Cluster, pod: &Value) -> Result<Option<Value>, kube::Error> {
    let (name, version) = (text(&pod["metadata"]["name"]), text(&pod["metadata"]["resourceVersion"]));
    let only = WatchParams::default().fields(&format!("metadata.name={name}")).disable_bookmarks();
    let request = cluster.pods().watch(&only, &version).map_err(kube::Error::BuildRequest)?;
    match pin!(cluster.client.request_events::<Value>(request).await?).next().await.transpose()? {
        Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => Ok(Some(pod)),
        Some(WatchEvent::Deleted(_)) => Ok(None),
        _ => cluster.send(cluster.pods().get(&name, &GetParams::default())).await.map(Some),
    }
}

fn end_of(pod: &Value) -> Option<String> {
    let (status, ended) = (&pod["status"], &pod["status"]["containerStatuses"][0]["state"]["terminated"]);
    let evicted = Some(status).filter(|status| status["reason"] == "Evicted");
    if let Some(eviction) = evicted.or(condition(pod, "DisruptionTarget", "True")) {
        Some(format!("the cluster evicted its pod: {}", text(&eviction["message"])))
    } else if status["reason"] == "DeadlineExceeded" {
        Some("its pod reached the deadline of 24 hours".to_owned())
    } else if let Some(message) = ended["message"].as_str().or(status["message"].as_str()) {
        Some(message.to_owned())
    } else {
        ended["exitCode"].as_i64().map(describe_exit)
    }
}

fn condition<'a>(pod: &'a Value, kind: &str, state: &str) -> Option<&'a Value> {
    pod["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind && it["status"] == state)
}
