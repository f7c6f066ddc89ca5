#!/bin/sh
# Runs the helper that in-pod.sh has left in a folder, as root on the host.
set -euf

folder=$1
exec >"$folder/log" 2>&1
copy=
# The pod may be gone by then, and the token must not stay.
trap 'rm -rf "$folder/token" "$folder/keyvouch-helper" "$folder/keyvouch-node" "$copy"' EXIT
trap 'exit 1' TERM

# Many systems mount /run noexec, and hardened ones /var too.
for place in /run /var/lib /opt /etc /usr/local; do
    copy=$(mktemp -d "$place/.keyvouch-XXXXXX" 2>/dev/null) || continue
    if problem=$(install -m 700 "$folder/keyvouch-helper" "$folder/keyvouch-node" "$copy" 2>&1 &&
        "$copy/keyvouch-helper" --version 2>&1 && "$copy/keyvouch-node" --version 2>&1); then
        # shellcheck disable=SC2046 # The file is a list of words.
        "$copy/keyvouch-helper" $(cat "$folder/arguments")
        # For the pod's log. A node that is merely offline is no failure.
        [ "$(cut -d ' ' -f 1 "$folder/arguments")" != setup ] || "$copy/keyvouch-helper" status || true
        exit
    fi
    rm -rf "$copy"
done
echo "error: the image's helper does not run on this host, so nothing was changed: ${problem:-}"
exit 1
