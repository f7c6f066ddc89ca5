#!/usr/bin/env bash
# Run on a booted test machine: starts an API server and containerd from /opt/kubernetes/bin, and
# imports the archives in /opt/kubernetes/images. With the argument `kubelet`, it also makes the machine
# a node, for pods on the host's network. Without, the tests run each pod's containers themselves.
set -euo pipefail

cd /opt/kubernetes
export PATH=$PWD/bin:$PATH KUBECONFIG=$PWD/kubeconfig
start() { systemd-run --quiet --unit "$1" --setenv PATH --same-dir "$PWD/bin/$1" "${@:2}"; }
await() {
    timeout 90 bash -c "until $1; do systemctl is-failed kubelet && exit 1; sleep 1; done" &>/dev/null && return
    echo "gave up waiting for: $1" >&2
    journalctl --no-pager --output cat --unit kubelet --lines 8 >&2
    exit 1
}

# An overlay cannot hold another's layers.
for folder in /var/lib/{containerd,kubelet,etcd}; do mount --mkdir -t tmpfs tmpfs "$folder"; done

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
END

start etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-account-issuer https://127.0.0.1 --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.1.0.0/24 \
    --token-auth-file tokens.csv --authorization-mode RBAC
# The machine has no cgroup controllers, and cannot change the kernel's settings.
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "$PWD/runc-without-mknod"}
END
# Nor can it give a pod's sandbox the right to make devices, which containerd asks for.
install /dev/stdin runc-without-mknod <<'END'
#!/bin/sh
[ ! -e config.json ] || sed -i 's/"CAP_MKNOD",//g' config.json
exec runc "$@"
END
start containerd --config containerd.toml
await '[[ -S /run/containerd/containerd.sock ]]'
for image in images/*.tar; do ctr images import "$image" >/dev/null; done
await 'kubectl get --raw /readyz'
[[ ${1-} == kubelet ]] || exit 0

for image in images/*.tar; do ctr --namespace k8s.io images import "$image" >/dev/null; done
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
localStorageCapacityIsolation: false
END
mount --make-rshared /
# The kubelet insists on the kernel's log and on its own kernel settings. It gets plain files instead.
ln -s null /dev/kmsg
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"${setting##*/}"
    mount --bind "${setting##*/}" "/proc/sys/${setting%=*}"
done
ip address add 192.0.2.1/32 dev lo
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip 192.0.2.1
await 'kubectl get node web-1 && kubectl get serviceaccount default'
