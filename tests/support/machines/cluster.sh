#!/usr/bin/env bash
# cluster.sh TOOLS STORE RUN: a Kubernetes of one node, in namespaces of its own: network, mounts, cgroups, processes and
# name. It changes nothing else on the machine, and ends with this script. RUN/api leads to the API server.
set -euo pipefail
tools=$1 store=$2 run=$3
hierarchies() { awk '$3 ~ /^cgroup/ { print $2, $3, $4 }' /proc/mounts; }

if [ $$ != 1 ]; then
  group=$(basename "$run")
  join() {
    hierarchies | while read -r point _; do
      mkdir "$point/$group"
      for file in cpuset.cpus cpuset.mems; do
        [ ! -e "$point/$file" ] || cat "$point/$file" >"$point/$group/$file"
      done
      echo "$1" >"$point/$group/cgroup.procs"
    done
  }
  (
    node=$BASHPID
    join "$node"
    exec unshare --net --mount --cgroup --uts --pid --fork --kill-child --mount-proc bash "$0" "$@"
  ) &
  trap 'kill -KILL $!' TERM
  wait || wait || true
  for _ in $(seq 100); do
    hierarchies | while read -r point _; do
      [ ! -d "$point/$group" ] || find "$point/$group" -depth -type d -delete 2>/dev/null || exit
    done && exit
    sleep 0.1
  done
  exit 1
fi

hierarchies >"$run/hierarchies"
while read -r point kind options; do
  umount -l "$point"
  mount -t "$kind" -o "$options" cgroup "$point"
done <"$run/hierarchies"
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir /sys/fs/cgroup/node
  echo 1 >/sys/fs/cgroup/node/cgroup.procs
fi
# The checkout may lie in a folder that is about to be covered.
mkdir "$run/checkout" "$run/store" "$run/tools"
mount --bind "$(dirname "$0")/../../.." "$run/checkout"
mount --bind "$store" "$run/store"
mount --bind "$tools" "$run/tools"
export PATH=$run/tools/cluster/bin:$PATH
for folder in /tmp /run /var/log /var/lib; do mount -t tmpfs none $folder; done
mount --make-rshared /
# The kubelet would set these for the whole machine.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  stand_in=/run/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$stand_in"
  mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done
hostname node
ip link set lo up
ip address add 10.96.0.1/32 dev lo
ip address add 10.97.0.1/32 dev lo
cd "$run"

mkdir cni
cat >cni/pods.conflist <<END
{ "cniVersion": "0.4.0", "name": "pods", "plugins": [{ "type": "ptp",
  "ipam": { "type": "host-local", "subnet": "10.98.0.0/24", "routes": [{ "dst": "0.0.0.0/0" }] } }] }
END
cat >containerd.toml <<END
version = 2
root = "$run/store"
grpc.address = "$run/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "picket-pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$run/cni" }
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.other.runtime_type = "io.containerd.runc.v2"
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$run/containerd.sock
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
failSwapOn: false
failCgroupV1: false
protectKernelDefaults: true
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 1Mi }
resolvConf: ""
END
printf '%s\n' admin,admin,1,system:masters user,ada,2 >tokens
openssl genrsa -out accounts.key 2048
cat >admin <<END
{ "apiVersion": "v1", "kind": "Config", "current-context": "it",
  "clusters": [{ "name": "it", "cluster": { "server": "https://127.0.0.1", "certificate-authority": "$run/ca.pem" } }],
  "users": [{ "name": "it", "user": { "token": "admin" } }],
  "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }] }
END

containerd --config containerd.toml --log-level warn &
etcd --data-dir /run/etcd --log-level error --unsafe-no-fsync &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address 10.97.0.1 \
  --service-cluster-ip-range 10.96.0.0/24 --tls-cert-file cert.pem --tls-private-key-file key.pem \
  --token-auth-file tokens --authorization-mode RBAC --service-account-issuer https://node \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --kubelet-preferred-address-types InternalIP &
until kubectl --kubeconfig admin get --raw /readyz >/dev/null 2>&1; do sleep 1; done
kube-controller-manager --kubeconfig admin --leader-elect=false --secure-port 0 --root-ca-file ca.pem \
  --service-account-private-key-file accounts.key --pvclaimbinder-sync-period 1s &
kube-scheduler --kubeconfig admin --leader-elect=false --secure-port 0 &
kubelet --kubeconfig admin --config kubelet.yaml --node-ip 10.97.0.1 &
socat UNIX-LISTEN:api,fork,backlog=200 TCP:127.0.0.1:443,nodelay &
wait
