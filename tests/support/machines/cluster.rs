//! A real Kubernetes of one node, with the manual's manifests applied.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::relay::Relay;
use super::{authority, issue, script};
use crate::support::installed;
use crate::support::world::{Outcome, World, eventually, run};

const VOLUMES: usize = 10;

pub struct Cluster {
    pub relay: Relay,
    pub image: String,
    process: Child,
    run: tempfile::TempDir,
    _lock: File,
}

impl Cluster {
    pub fn start(world: &World) -> Self {
        let (store, lock) = super::engine::store("cluster");
        let (run, authority) = (super::engine::run_folder(), authority("the cluster's"));
        let [certificate, key] = issue(&authority);
        for (name, pem) in [("ca.pem", authority.pem()), ("cert.pem", certificate), ("key.pem", key)] {
            fs::write(run.path().join(name), pem).unwrap();
        }
        let mut command = Command::new("bash");
        command.arg(script("cluster.sh")).arg(installed::tool("")).arg(&store).arg(run.path());
        let log = File::create(store.with_extension("log")).unwrap();
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let image = super::engine::image_name(world);
        let mut cluster = Self { relay: Relay::to(run.path().join("api")), image, process, run, _lock: lock };
        cluster.await_file("containerd.sock");
        cluster.load_images(world);
        cluster.await_file("api");

        fs::write(cluster.run.path().join("kubeconfig"), cluster.kubeconfig(json!({ "token": "admin" })).to_string())
            .unwrap();
        let manifests = installed::repository().join("docs/examples/kubernetes/picket.yaml");
        cluster.kubectl(&["apply", "-f", manifests.to_str().unwrap()]).ok();
        cluster.kubectl(&["create", "rolebinding", "ada", "--role=picket", "--user=ada"]).ok();
        let volume = |number| {
            let folder = cluster.run.path().join(format!("volumes/{number}"));
            fs::create_dir_all(&folder).unwrap();
            let term = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "Exists" }] });
            json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": format!("volume-{number}") },
                "spec": { "capacity": { "storage": "20Gi" }, "accessModes": ["ReadWriteOnce"], "local": { "path": folder },
                    "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } } })
        };
        cluster.apply(json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..VOLUMES).map(volume)) }));
        cluster.kubectl(&["wait", "--for=create", "node/node", "--timeout=170s"]).ok();
        cluster.kubectl(&["wait", "--for=condition=Ready", "node/node", "--timeout=170s"]).ok();
        cluster.kubectl(&["wait", "--for=create", "serviceaccount/default", "--timeout=170s"]).ok();
        cluster
    }

    fn await_file(&mut self, name: &str) {
        eventually(name, || {
            assert!(
                self.process.try_wait().unwrap().is_none(),
                "the cluster ended. Its log is in target/tools/engines"
            );
            self.run.path().join(name).exists()
        });
    }

    fn load_images(&self, world: &World) {
        let (socket, image) = (self.run.path().join("containerd.sock"), &self.image);
        let load = format!(
            "images() {{ ctr --address {} --namespace k8s.io images \"$@\"; }}
             images ls -q | grep -qF {image} && exit
             images ls -q | while read -r old; do images rm $old; done
             tar -cC /usr/bin catatonit | docker import --change 'ENTRYPOINT [\"/catatonit\", \"-P\"]' - picket-pause:1
             docker save picket-pause:1 {image} | images import -",
            socket.display()
        );
        // A gigabyte can take longer than a test is otherwise given.
        let loaded = world.program("bash").args(["-ec", &load]).output().unwrap();
        assert!(loaded.status.success(), "{}", String::from_utf8_lossy(&loaded.stderr));
    }

    pub fn kubeconfig(&self, user: Value) -> Value {
        let server = format!("https://127.0.0.1:{}", self.relay.port);
        json!({ "apiVersion": "v1", "kind": "Config", "current-context": "team/test",
            "clusters": [{ "name": "it", "cluster": { "server": server, "certificate-authority": self.run.path().join("ca.pem") } }],
            "users": [{ "name": "it", "user": user }],
            "contexts": [{ "name": "team/test", "context": { "cluster": "it", "user": "it", "namespace": "picket" } }] })
    }

    /// Makes the world's user one who has the manual's role, and sends their zones here. `more` is for `[sandbox]`.
    pub fn admit(&self, world: &World, more: &str) {
        world.write(world.home.join(".kube/config"), self.kubeconfig(json!({ "token": "user" })).to_string());
        let image = if more.contains("image =") { String::new() } else { format!("image = '{}'", self.image) };
        let policy = format!("version = 1\n[sandbox]\nengine = 'kubernetes://team/test/picket'\n{image}\n{more}\n");
        world.write_agent("policy.toml", policy);
    }

    /// As the cluster's administrator.
    pub fn kubectl(&self, args: &[&str]) -> Outcome {
        let mut kubectl = Command::new(installed::tool("cluster/bin/kubectl"));
        kubectl.env("HOME", self.run.path()).arg("--kubeconfig").arg(self.run.path().join("kubeconfig"));
        run(kubectl.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    pub fn apply(&self, manifest: Value) {
        let file = self.run.path().join("manifest.json");
        fs::write(&file, manifest.to_string()).unwrap();
        self.kubectl(&["apply", "-f", file.to_str().unwrap()]).ok();
    }

    pub fn pods_of(&self, world: &World) -> Vec<Value> {
        let label = format!("picket.state={}", picket_trust::paths::project_key(&world.agent.join("picket")));
        self.kubectl(&["get", "pods", "-l", &label, "-o", "json"]).ok().json()["items"].as_array().unwrap().clone()
    }

    pub fn folder(&self) -> &Path {
        self.run.path()
    }

    /// Does with the node's firewall what a network plugin does with the deny-all policy.
    pub fn cut_pods_off(&self) {
        let chain =
            |hook| format!("chain {hook} {{ type filter hook {hook} priority 0; ip saddr 10.98.0.0/24 drop; }};");
        let rules = format!("table ip pods {{ {} {} }}", chain("input"), chain("forward"));
        let node = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.process.id())).unwrap();
        assert!(
            Command::new("nsenter").args(["--net", "--target", node.trim(), "nft", &rules]).status().unwrap().success()
        );
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).ok();
        self.process.wait().unwrap();
    }
}
