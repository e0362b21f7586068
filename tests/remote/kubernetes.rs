//! Zones as pods. A cluster takes long to start, so one test goes through all of it.

use serde_json::json;

use super::a_days_work_goes_there_and_comes_back;
use crate::sandbox::isolation::{Reach, isolation_holds_on};
use crate::support::installed;
use crate::support::machines::cluster::Cluster;
use crate::support::model::Reply;
use crate::support::session::Session;
use crate::support::terminal::Terminal;
use crate::support::world::{PI, World, assert_contains, assert_lacks, eventually, finish};

const SHELL: [&str; 3] = ["sandbox", "shell", "true"];

fn member(cluster: &Cluster, more: &str) -> World {
    let world = World::new();
    cluster.admit(&world, more);
    world
}

#[test]
fn zones_run_as_restricted_pods_that_are_cut_off_and_each_trouble_has_its_message() {
    let cluster = Cluster::start(&World::new());
    let selector = json!({ "nodeSelector": { "has": "no-node" } });
    for (name, scheduling) in [("nowhere", selector), ("other", json!({}))] {
        let class = json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": name },
            "handler": "other", "scheduling": scheduling });
        cluster.apply(class);
    }
    let unplaced = member(&cluster, "runtime = 'nowhere'");
    let pending = unplaced.command(&SHELL).spawn().unwrap();

    nothing_runs_in_a_pod_that_has_a_network(&cluster);
    cluster.cut_pods_off();
    let mut world = member(&cluster, "");
    isolation_holds_on(Reach::Cluster, &mut world, World::pi);
    world.pi(&["doctor"]).ok().says("ok       rights").says("ok       admission").says("ok       limits");
    zones_share_only_the_workspace_and_an_eviction_costs_one_call(&cluster);
    a_days_work_goes_there_and_comes_back(&mut member(&cluster, ""), &cluster.relay, &cluster.folder().join("volumes"));
    a_job_in_a_pod_uses_its_service_account(&cluster);
    a_login_plugin_starts_outside_the_workspace(&cluster, &world);

    member(&cluster, "image = '127.0.0.1:1/absent:1'").pi(&SHELL).fails("the cluster cannot pull 127.0.0.1:1/absent:1");
    finish(pending).fails("is still pending");
    cluster.kubectl(&["create", "quota", "none", "--hard=pods=0"]).ok();
    cluster.kubectl(&["wait", "--for=jsonpath={.status.hard.pods}=0", "quota/none"]).ok();
    world.pi(&SHELL).fails("quota has no room");
    cluster.kubectl(&["delete", "rolebinding", "ada"]).ok();
    world.pi(&["doctor"]).fails("you may not create pods");
    cluster.kubectl(&["get", "pods"]).ok().says("No resources found");
}

fn nothing_runs_in_a_pod_that_has_a_network(cluster: &Cluster) {
    let world = member(cluster, "");
    let refused = world.pi(&["sandbox", "shell", "touch", "ran"]).fails("needs the deny-all NetworkPolicy");
    refused.says("10.96.0.1:443, 10.97.0.1:10250, 10.98.0.").says("Nothing has changed");
}

fn zones_share_only_the_workspace_and_an_eviction_costs_one_call(cluster: &Cluster) {
    let mut world = member(cluster, "runtime = 'other'\nmemory = '1GiB'\ncpus = 1\npids = 300\nenv = ['PRICE']");
    world.set_env("PRICE", "$(HOME) $$");
    let neighbour = "import fs from 'node:fs'; import net from 'node:net'; import { spawn } from 'node:child_process';
        export default async () => { spawn('sleep', ['4242']); fs.writeFileSync(process.env.HOME + '/own', '');
        await new Promise((up) => net.createServer().listen(7000, up)); fs.writeFileSync('shared', 'from the user zone'); };";
    world.write_agent("extensions/neighbour.ts", neighbour);
    let mut session = Session::start(&world, &[]);
    let seen = session.bash(
        "cat shared; ps ax; ls ~; echo > /dev/tcp/127.0.0.1/7000; ulimit -u; echo \"$PRICE\"; ls /var/run/secrets",
    );
    for part in ["from the user zone", "Connection refused", "\n300\n$(HOME) $$\n", "No such file"] {
        assert_contains(&seen, part);
    }
    for part in ["4242", "\nown"] {
        assert_lacks(&seen, part);
    }

    let pods = cluster.pods_of(&world);
    assert_eq!(pods.len(), 3);
    for spec in pods.iter().map(|pod| &pod["spec"]) {
        assert_eq!((&spec["runtimeClassName"], &spec["activeDeadlineSeconds"]), (&json!("other"), &json!(86400)));
        assert_eq!(spec["containers"][0]["resources"]["limits"], json!({ "cpu": "1", "memory": "1073741824" }));
        assert_lacks(&spec.to_string(), crate::support::model::KEY);
    }
    world.pi(&["sandbox", "list"]).ok().says("courier").says("Running");

    let tools = pods.iter().find(|pod| pod["metadata"]["annotations"]["picket.zone"] == "tools").unwrap();
    let name = tools["metadata"]["name"].as_str().unwrap();
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } });
    let (file, address) = (
        world.write(world.root.join("eviction"), eviction.to_string()),
        format!("/api/v1/namespaces/picket/pods/{name}/eviction"),
    );
    cluster.kubectl(&["create", "--raw", &address, "-f", file.to_str().unwrap()]).ok();
    session.rpc.notice("evicted");
    assert_eq!(session.bash("cat shared; (sleep 1; pkill -STOP deno) >/dev/null 2>&1 &"), "from the user zone");
    drop(session);
    eventually("no pod is left", || cluster.pods_of(&world).is_empty());

    let mut shell = Terminal::start(&world, &["sandbox", "shell"]);
    shell.wait_for("$ ");
    shell.submit("echo size $(stty size); exit 7").wait_for("size 40 100");
    assert_eq!(shell.ends(), 7);
}

fn a_job_in_a_pod_uses_its_service_account(cluster: &Cluster) {
    cluster.kubectl(&["create", "rolebinding", "ci", "--role=picket", "--serviceaccount=default:default"]).ok();
    let job = format!(
        "mkdir -p ~/.pi/agent /tmp/project && cd /tmp/project && echo checked out > file
         printf '%s\\n' 'version = 1' 'sandbox.engine = \"kubernetes:///picket\"' 'sandbox.image = \"{}\"' > ~/.pi/agent/policy.toml
         CI=true {PI} sandbox shell sh -c 'cat file > copy' && {PI} changes apply && cat copy",
        cluster.image
    );
    // A debug build reads the guest from the checkout.
    let folder = cluster.folder().join("checkout");
    let spec = json!({ "restartPolicy": "Never", "hostNetwork": true, "volumes": [{ "name": "it", "hostPath": { "path": folder } }],
        "containers": [{ "name": "job", "image": cluster.image, "command": ["sh", "-c", job],
            "volumeMounts": [{ "name": "it", "mountPath": installed::repository(), "readOnly": true }] }] });
    let claims = || cluster.kubectl(&["get", "pvc", "-o", "name"]).ok().stdout;
    let before = claims();
    cluster.apply(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "job", "namespace": "default" }, "spec": spec }));
    cluster
        .kubectl(&[
            "wait",
            "-n",
            "default",
            "--for=jsonpath={.status.containerStatuses[0].state.terminated}",
            "pod/job",
            "--timeout=170s",
        ])
        .ok();
    cluster.kubectl(&["logs", "-n", "default", "job"]).ok().says("checked out");
    eventually("the job's claim is gone", || claims() == before);
}

fn a_login_plugin_starts_outside_the_workspace(cluster: &Cluster, world: &World) {
    world.write("login.py", "open('ran', 'w')");
    let token = json!({ "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": { "token": "user" } });
    let arguments = ["-c", r#"python3 -m login 2>/dev/null; echo "$0""#, &token.to_string()];
    let plugin = json!({ "exec": { "apiVersion": token["apiVersion"], "command": "sh", "args": arguments } });
    world.write(world.home.join(".kube/config"), cluster.kubeconfig(plugin).to_string());
    assert_eq!(world.calls(&["--no-extensions"], [Reply::bash("echo in")]).results, ["in\n"]);
    assert!(!world.project.join("ran").exists());
}
