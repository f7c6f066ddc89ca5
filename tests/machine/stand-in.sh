#!/usr/bin/env bash
# Stands in for systemctl, SELinux's tools and the installer's after-step hook. It
# records the call in /var/calls, then runs /var/on-NAME if a test has written that.
name=$(basename "$0")
echo "$name $*" >>/var/calls
if [[ -e /var/on-$name ]]; then
    exec bash "/var/on-$name" "$@"
elif [[ $name == restorecon ]] && grep -q '^sem' /var/calls; then
    find "$2" -exec python3 -c 'import os, sys
for path in sys.argv[1:]:
    os.setxattr(path, "security.selinux", b"system_u:object_r:var_auth_t:s0\0")' {} +
fi
