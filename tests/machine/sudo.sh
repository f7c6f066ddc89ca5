#!/usr/bin/env bash
# On the throw-away machine: installs the sudo that is unpacked in a folder.
# Usage: sudo.sh FOLDER
set -euo pipefail
[[ -e /usr/local/sbin/after-step ]] || exit 2

rm -rf /etc/sudoers.d
tar -C "$1" -c etc usr | tar -C / -x --keep-directory-symlink --no-overwrite-dir
chmod 440 /etc/sudoers /etc/sudoers.d/*
# sudo looks its own host up.
echo 'hosts: files' >>/etc/nsswitch.conf
echo "127.0.0.1 localhost $(uname -n)" >/etc/hosts
sed -i 's/^account .*/account required pam_unix.so/' /etc/pam.d/sshd
groupadd --system adm
