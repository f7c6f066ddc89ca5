#!/bin/sh
# The DaemonSet's entry point. It hands both programs and the token to the host, and has the host's
# systemd run on-host.sh. The install thus sees what sshd sees, and continues if the pod is killed.
set -euf

# This path is the same in the pod and on the host.
handover=/run/keyvouch-daemonset
token=/etc/keyvouch-join/token
token_flag=--token-file
if [ -n "${KEYVOUCH_PIN:-}" ]; then
    token=/etc/keyvouch-identity/token
    token_flag="--pin $KEYVOUCH_PIN --jwt-file"
fi

fail() {
    echo "error: $1" >&2
    exit 1
}

case ${KEYVOUCH_STATE:-present} in
present)
    [ -n "${KEYVOUCH_URLS:-}" ] ||
        fail "set KEYVOUCH_URLS in the ConfigMap keyvouch-helper to the service's URLs"
    [ -n "${NODE_NAME:-}" ] || fail "set NODE_NAME from the pod's spec.nodeName"
    arguments="setup --name $NODE_NAME $KEYVOUCH_URLS ${KEYVOUCH_SETUP_FLAGS:-}"
    ;;
absent) arguments="uninstall ${KEYVOUCH_UNINSTALL_FLAGS:-}" ;;
*) fail "KEYVOUCH_STATE in the ConfigMap keyvouch-helper must be present or absent" ;;
esac

umask 077
chmod 700 "$handover"
# Delete what killed pods left behind. No run lasts an hour.
find "$handover" -mindepth 1 -maxdepth 1 -mmin +60 -exec rm -rf {} +
folder=$(mktemp -d "$handover/XXXXXX")
trap 'rm -rf "$folder"' EXIT

cp /usr/bin/keyvouch-helper /usr/bin/keyvouch-node /usr/libexec/keyvouch/on-host.sh "$folder"
if [ "${KEYVOUCH_STATE:-present}" = present ] && [ -s "$token" ]; then
    cp "$token" "$folder/token"
    arguments="$arguments $token_flag $folder/token"
fi
# Pass the arguments in a file, since systemd would expand a `$` in its command line.
printf '%s\n' "$arguments" >"$folder/arguments"

# A fixed name prevents concurrent runs. KillMode spares the watcher that undoes a crashed install.
status=0
systemd-run --quiet --wait --collect --no-ask-password --unit keyvouch-daemonset \
    --description "keyvouch-helper's DaemonSet" --service-type oneshot \
    --property KillMode=process --property TimeoutStartSec=30min \
    /bin/sh "$folder/on-host.sh" "$folder" || status=$?
[ -e "$folder/log" ] ||
    fail "the host's systemd did not run the installer; see \`journalctl -u keyvouch-daemonset\` there"
cat "$folder/log"
if [ ! -s "$token" ] && grep -q 'give a join token' "$folder/log"; then
    echo "There is no Secret keyvouch-join with the key \`token\`, nor a KEYVOUCH_PIN. A new node needs one." >&2
fi
[ "$status" = 0 ] || exit "$status"

cluster=$(sed -n 's/^Node .* in cluster //p' "$folder/log")
if [ "${KEYVOUCH_STATE:-present}" = present ] && [ "${KEYVOUCH_CLUSTER:-$cluster}" != "$cluster" ]; then
    fail "this node is in $cluster, not $KEYVOUCH_CLUSTER; to move it, run \`keyvouch-helper enroll --force\` there"
fi
