#!/usr/bin/env bash
# Builds both Containerfiles from the programs in BIN_DIR, on a base that debootstrap makes, so that
# no registry is asked. Leaves each image's archive and settings in target/platforms/images.
set -euo pipefail

# In namespaces of its own, so that no mount or process outlives it.
[[ $$ == 1 ]] || exec unshare --mount --pid --fork --mount-proc "$0" "$@"
bin_dir=$(realpath "${1:?usage: images.sh BIN_DIR}")
cd "$(dirname "$0")/../.."
store=$PWD/target/platforms/buildah out=$PWD/target/platforms/images
mkdir -p "$store"
exec 9>"$store/lock"
flock 9

inputs=$(cksum "$bin_dir"/keyvouch{,-helper,-node} sshd-config/kubernetes/{Containerfile,*.sh} \
    keyservice/deploy/Containerfile .dockerignore tests/platforms/images.sh)
[[ ! -e $out/inputs || $(<"$out/inputs") != "$inputs" ]] || exit 0

printf '[engine]\nhelper_binaries_dir = ["%s"]\n' "$PWD/target/platforms/containerd/usr/lib/podman" \
    >"$store/containers.conf"
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$store/policy.json"
policy=(--signature-policy "$store/policy.json")
buildah() {
    CONTAINERS_CONF=$store/containers.conf target/platforms/kubernetes/bin/buildah \
        --root "$store/layers" --runroot "$store/run" --storage-driver overlay "$@"
}
build() {
    # By default it asks for higher limits than a machine may grant.
    buildah build "${policy[@]}" --layers --isolation chroot --pull=never \
        --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --tag "localhost/$1" "${@:2}"
}

if ! buildah inspect localhost/base &>/dev/null; then
    # apt expands the field.
    # shellcheck disable=SC2016
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}
    if [[ ! -e $store/base/Containerfile ]]; then
        rm -rf "$store/base"
        debootstrap --variant=minbase bookworm "$store/base/root" ${mirror:+"$mirror"}
        rm -rf "$store"/base/root/{dev/*,var/cache/apt/{*.bin,archives/*.deb},var/lib/apt/lists/*,usr/share/{doc,locale}}
        printf 'FROM scratch\nCOPY root /\n' >"$store/base/Containerfile"
    fi
    build base "$store/base"
    rm -rf "$store/base"
fi

context=$store/context programs=$store/context/target/release
rm -rf "$context" "$out"
mkdir -p "$programs" "$out"
cp -r .dockerignore sshd-config "$context"
for program in keyvouch{,-helper,-node}; do strip -o "$programs/$program" "$bin_dir/$program"; done
image() {
    build "$1" --build-arg BASE=localhost/base --file "$2" "$context"
    buildah push "${policy[@]}" "localhost/$1" "docker-archive:$out/${1/:/-}.tar:localhost/$1"
    buildah inspect --type image "localhost/$1" >"$out/${1/:/-}.json"
}

# It holds a pod's namespaces, in place of Kubernetes's own.
printf 'FROM localhost/base\nENTRYPOINT ["sleep", "infinity"]\n' >"$context/pause"
image pause:1 "$context/pause"
image keyvouch:1 keyservice/deploy/Containerfile
image keyvouch-helper:1 sshd-config/kubernetes/Containerfile
echo 'the next release' >>"$programs/keyvouch-node"
image keyvouch-helper:2 sshd-config/kubernetes/Containerfile
truncate --size 1000 "$programs/keyvouch-node"
image keyvouch-helper:broken sshd-config/kubernetes/Containerfile
buildah rmi --prune >/dev/null
echo "$inputs" >"$out/inputs"
