//! What `pi doctor` asks a cluster before it starts a pod.

use kube::core::Request as Collection;
use kube::core::params::PostParams;
use serde_json::json;

use super::{Cluster, ClusterError, failed};

/// A resource, its part, and the verbs that a run uses on it.
const RIGHTS: [(&str, &str, &[&str]); 3] = [
    ("pods", "", &["create", "get", "list", "watch", "delete"]),
    ("pods", "attach", &["get", "create"]),
    ("persistentvolumeclaims", "", &["create", "get", "list", "delete"]),
];

pub struct Finding {
    pub name: &'static str,
    pub holds: bool,
    /// Whether no run can start unless it holds.
    pub is_vital: bool,
    pub detail: String,
}

impl Cluster {
    pub async fn findings(&self) -> Result<Vec<Finding>, ClusterError> {
        Ok(vec![self.rights().await?, self.admission().await])
    }

    async fn rights(&self) -> Result<Finding, ClusterError> {
        let (reviews, mut lacking) =
            (Collection::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"), Vec::new());
        for (resource, part, verb) in
            RIGHTS.iter().flat_map(|(it, part, verbs)| verbs.iter().map(move |verb| (it, part, verb)))
        {
            let asked = json!({ "namespace": self.namespace, "resource": resource, "subresource": part, "verb": verb });
            let review = json!({ "spec": { "resourceAttributes": asked } }).to_string();
            let answer = self.send(reviews.create(&PostParams::default(), review.into())).await;
            if answer.map_err(failed("ask for its rights"))?["status"]["allowed"] != true {
                lacking.push(format!("{verb} {resource}/{part}").trim_end_matches('/').to_owned());
            }
        }
        let detail = match lacking.is_empty() {
            true => format!("you may run pods in {}", self.namespace),
            false => format!("in {} you may not {}. Ask for the role `picket`", self.namespace, lacking.join(", ")),
        };
        Ok(Finding { name: "rights", holds: lacking.is_empty(), is_vital: true, detail })
    }

    /// A pod with the defaults passes every level but `restricted`. It is only tried, never stored.
    async fn admission(&self) -> Finding {
        let containers = json!([{ "name": "trial", "image": "trial" }]);
        let pod = json!({ "metadata": { "generateName": "picket-trial-" }, "spec": { "containers": containers } });
        let trial = PostParams { dry_run: true, ..PostParams::default() };
        let answer = self.send(self.pods().create(&trial, pod.to_string().into())).await;
        let holds =
            matches!(answer, Err(kube::Error::Api(status)) if status.message.contains("PodSecurity \"restricted"));
        let detail = match holds {
            true => "the namespace enforces the restricted Pod Security level",
            false => "the namespace does not show that it enforces the restricted level. Apply Picket's manifests",
        };
        Finding { name: "admission", holds, is_vital: false, detail: detail.to_owned() }
    }
}
