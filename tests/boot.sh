#!/usr/bin/env bash
# Boots an overlay of a root from tests/root.sh, with its own systemd as process 1. The changes go
# to DISK/upper. It shares the caller's network, which must have loopback alone, and can change
# nothing else of this machine: kernel settings are read-only, and there are no real devices.
set -euo pipefail

root=${1:?usage: tests/boot.sh ROOT DISK CGROUP} disk=${2:?} cgroup=${3:?}

if [[ $$ != 1 ]]; then
    if [[ $(ip -o link show up | cut -d: -f2) != " lo" ]]; then
        echo 'run it in a network namespace of its own' >&2
        exit 1
    fi
    mkdir -p "$cgroup"
    echo $$ >"$cgroup/cgroup.procs"
    exec unshare --mount --pid --uts --ipc --cgroup --kill-child "$0" "$@"
fi

mkdir -p "$disk"/{upper,work,root}
mount -t overlay -o "lowerdir=$root,upperdir=$disk/upper,workdir=$disk/work" overlay "$disk/root"
cd "$disk/root"

mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do cp -a "/dev/$device" dev/; done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t proc proc proc
for path in proc/sys proc/sysrq-trigger; do
    [[ ! -e $path ]] || mount --bind -o ro "$path" "$path"
done

mkdir run/old
pivot_root . run/old
hash -r
umount --lazy /run/old
exec setpriv --bounding-set \
    -sys_module,-sys_time,-sys_rawio,-sys_boot,-mknod,-syslog,-audit_control,-audit_read,-wake_alarm \
    env -i container=other /lib/systemd/systemd
