//! A pod's manifest. Everything that a cluster is told about a zone's isolation is in this file.

use std::path::Path;

use picket_image::layout::COURIER_PORT;
use picket_trust::paths::project_key;
use serde_json::{Map, Value, json};

use crate::blueprint::{Blueprint, HOSTNAME, text};
use crate::{Access, SandboxError, runs};

pub(super) const CONTAINER: &str = "zone";
const DEADLINE_SECONDS: u32 = 24 * 3600;
const KUBELET_PORT: u16 = 10250;
/// What the scheduler sets aside for a pod. Its limits are policy's.
const REQUESTED_MEMORY: u64 = 128 << 20;
const REQUESTED_CPUS: f64 = 0.05;

/// A label's value is short and plain, so the real one is an annotation.
pub(super) fn label_of(state: &str) -> String {
    project_key(Path::new(state))
}

pub(super) fn claim(name: &str, owner: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "name": name, "labels": { "app.kubernetes.io/managed-by": "picket", runs::OWNER_LABEL: owner } },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "20Gi" } } },
    })
}

pub(super) fn manifest(blueprint: &Blueprint) -> Result<Value, SandboxError> {
    let Blueprint { name, terms, user: (uid, gid), labels: notes, abroad, .. } = blueprint;
    let courier = abroad.and_then(|abroad| abroad.courier);
    let mut labels = Map::from_iter([("app.kubernetes.io/managed-by".to_owned(), "picket".into())]);
    for (name, value) in notes {
        match *name {
            runs::STATE_LABEL => labels.insert(name.to_string(), label_of(value).into()),
            runs::OWNER_LABEL | runs::RUN_LABEL => labels.insert(name.to_string(), value.as_str().into()),
            _ => None,
        };
    }

    let claim = abroad.map(|abroad| &abroad.volume.name);
    let mut volumes = vec![json!({ "name": "store", "persistentVolumeClaim": { "claimName": claim } })];
    let mut mounts = Vec::new();
    for (number, folder) in blueprint.scratch.iter().map(String::as_str).chain(["/dev/shm"]).enumerate() {
        volumes.push(json!({ "name": format!("scratch-{number}"), "emptyDir": { "medium": "Memory" } }));
        mounts.push(json!({ "name": format!("scratch-{number}"), "mountPath": folder }));
    }
    for bind in &blueprint.binds {
        let (target, source, is_read_only) = (text(&bind.target)?, text(&bind.source)?, bind.access == Access::Read);
        mounts.push(json!({ "name": "store", "mountPath": target, "subPath": source, "readOnly": is_read_only }));
    }

    // The kubelet would take `$(NAME)` for a variable.
    let literal = |text: &String| text.replace('$', "$$");
    let mut env: Vec<_> =
        blueprint.env.iter().map(|(name, it)| json!({ "name": name, "value": literal(it) })).collect();
    // Each of these is known to listen, so a zone that cannot connect is cut off.
    let probes = courier.map(|courier| {
        format!(
            "$(KUBERNETES_SERVICE_HOST) $(KUBERNETES_SERVICE_PORT) $(PICKET_NODE) {KUBELET_PORT} {} {COURIER_PORT}",
            courier.address
        )
    });
    env.push(json!({ "name": "PICKET_NODE", "valueFrom": { "fieldRef": { "fieldPath": "status.hostIP" } } }));
    env.push(json!({ "name": "PICKET_PROBES", "value": probes.unwrap_or_default() }));

    let (memory, cpus) = (terms.limits.memory.unwrap_or(u64::MAX), terms.limits.cpus);
    let millis = |cpus: f64| format!("{}m", (cpus * 1000.0).ceil());
    let mut limits = json!({ "memory": memory.to_string() });
    cpus.into_iter().for_each(|cpus| limits["cpu"] = millis(cpus).into());
    let requests = json!({
        "memory": memory.min(REQUESTED_MEMORY).to_string(),
        "cpu": millis(cpus.map_or(REQUESTED_CPUS, |cpus| cpus.min(REQUESTED_CPUS))),
    });
    // A claim is mounted on one node at a time.
    let affinity = courier.map(|courier| {
        let term = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [courier.node] }] });
        json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } } })
    });
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": labels, "annotations": notes },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": HOSTNAME,
            "dnsPolicy": "None",
            "dnsConfig": { "nameservers": ["127.0.0.1"] },
            "runtimeClassName": terms.runtime,
            "affinity": affinity,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": uid,
                "runAsGroup": gid,
                "fsGroup": gid,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "volumes": volumes,
            "containers": [{
                "name": CONTAINER,
                "image": terms.image.id,
                "command": blueprint.command.iter().map(literal).collect::<Vec<_>>(),
                "workingDir": "/",
                "env": env,
                "stdin": true,
                "stdinOnce": true,
                "volumeMounts": mounts,
                "resources": { "limits": limits, "requests": requests },
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": { "drop": ["ALL"] },
                },
            }],
        },
    }))
}
