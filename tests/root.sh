#!/usr/bin/env bash
# Makes a blank Debian machine in a folder, for the tests that install keyvouch on one or boot it.
# It has systemd, sshd, cloud-init and a kernel, and nothing of keyvouch. Needs root and debootstrap.
set -euo pipefail

root=${1:?usage: tests/root.sh FOLDER}
[[ -e $root/etc/debian_version ]] && exit
mkdir -p "$root.partial"

# The mirror that this machine's apt uses. apt expands the field.
# shellcheck disable=SC2016
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}
packages=(systemd-sysv udev dbus openssh-server cloud-init ca-certificates curl iproute2 procps sudo cron
    "linux-image-cloud-$(dpkg --print-architecture)")

# In namespaces of its own, so that no mount or process outlives it.
# shellcheck disable=SC2016
unshare --mount --pid --fork bash -euc '
    debootstrap --variant=minbase bookworm "$1" "$2"
    printf "#!/bin/sh\nexit 101\n" | install -m 755 /dev/stdin "$1/usr/sbin/policy-rc.d"
    mount -t proc proc "$1/proc"
    DEBIAN_FRONTEND=noninteractive chroot "$1" apt-get install -qqy --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io "${@:3}"
    chroot "$1" apt-get clean
    rm "$1/usr/sbin/policy-rc.d"
' - "$root.partial" "${mirror:-http://deb.debian.org/debian}" "${packages[@]}"

# cloud-init would otherwise look for a cloud's metadata service.
echo 'datasource_list: [NoCloud, None]' >"$root.partial/etc/cloud/cloud.cfg.d/99-no-cloud.cfg"
: >"$root.partial/etc/machine-id"
mv -T "$root.partial" "$root"
