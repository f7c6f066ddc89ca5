#!/usr/bin/env bash
# In a new mount namespace: lays a throw-away system over this machine's, and holds it open.
# Usage: disk.sh SCRATCH HELPER SSHD ADDRESS
set -euo pipefail
scratch=$1 helper=$2 sshd=$3 address=$4 here=$(dirname "$0")
umask 022

mkdir "$scratch/disk"
mount -t tmpfs -o mode=755 tmpfs "$scratch/disk"
for top in etc var home usr; do
    layer=$scratch/disk/$top
    mkdir -p "$layer"/{upper,work}
    mount -t overlay -o "lowerdir=/$top,upperdir=$layer/upper,workdir=$layer/work" overlay "/$top"
done
mount -t tmpfs -o mode=755 tmpfs /sys/fs

rm -rf /etc/{ssh,keyvouch,selinux,systemd/system} /var/lib/keyvouch /home/{ann,bob,ops}
install -d -m 755 -o 0 -g 0 /etc/{ssh/sshd_config.d,systemd/system} /var/empty /usr/local/{bin,sbin}
printf '%s: files\n' passwd group shadow >/etc/nsswitch.conf
printf '%s\n' root:x:0:0::/home/ops:/bin/sh sshd:x:900:900::/var/empty:/bin/false \
    ann:x:2001:2001::/home/ann:/bin/sh bob:x:2002:2002::/home/bob:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: sshd:x:900: ann:x:2001: bob:x:2002: >/etc/group
printf '%s:*:20000::::::\n' root sshd ann bob >/etc/shadow
printf '%s:*::\n' root sshd ann bob >/etc/gshadow
for home in ann:2001 bob:2002 ops:0; do
    install -d -m 700 -o "${home#*:}" -g "${home#*:}" "/home/${home%:*}"{,/.ssh}
done
echo '#%PAM-1.0' >/etc/pam.d/sshd
printf '%s required pam_permit.so\n' auth account session >>/etc/pam.d/sshd

install -m 755 "$helper" "$(dirname "$helper")/keyvouch-node" /usr/local/bin
for name in systemctl semanage restorecon after-step; do
    install -m 755 "$here/stand-in.sh" "/usr/local/sbin/$name"
done
ln -sf "$sshd" /usr/local/sbin/sshd

ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
printf '%s\n' 'Include /etc/ssh/sshd_config.d/*.conf' "ListenAddress $address:2222" 'PidFile none' \
    'HostKey /etc/ssh/ssh_host_ed25519_key' 'PasswordAuthentication no' \
    'KbdInteractiveAuthentication no' >/etc/ssh/sshd_config
# What only some releases and builds know.
programs=$(dirname "$sshd")/../lib/openssh
for setting in 'UsePAM yes' 'PerSourcePenalties no' "SshdSessionPath $programs/sshd-session" \
    "SshdAuthPath $programs/sshd-auth"; do
    [[ $setting != Sshd* || -x ${setting#* } ]] || continue
    said=$("$sshd" -t -f /etc/ssh/sshd_config -o "$setting" 2>&1 || true)
    [[ $said == *"option"* ]] || echo "$setting" >>/etc/ssh/sshd_config
done

echo ready
exec sleep 3600
