#!/usr/bin/env bash
# `make demo`: the whole story with the real programs, in a scratch directory and on loopback.
# It fails if a step does not do what it says, and leaves nothing behind.
# With `browse`, it then fills the service with sample data and stays up, for the console.
set -euo pipefail

if [[ $# -gt 1 || ${1:-browse} != browse ]]; then
    echo "usage: $0 [browse]" >&2
    exit 2
fi

top=$(cd "$(dirname "$0")/.." && pwd)
programs=$(cd "${KEYVOUCH_BIN_DIR:-${CARGO_TARGET_DIR:-$top/target}/debug}" && pwd)
account=$(id -un)
work=$(mktemp -d -t keyvouch-demo.XXXXXX)
cd "$work"

clean_up() {
    local status=$? job
    ((status == 0)) || tail -n 20 ./*.log >&2 || true
    for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
    wait
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# Whatever service this shell is set up for, the demo must talk to its own.
unset KEYVOUCH_URL KEYVOUCH_TOKEN KEYVOUCH_TOKEN_FILE KEYVOUCH_CA KEYVOUCH_CONTEXT KEYVOUCH_JOIN_TOKEN
export PATH=$programs:$PATH KEYVOUCH_DATA_DIR=$work/service XDG_CONFIG_HOME=$work no_proxy='*' NO_PROXY='*'

bold='' plain=''
[[ ! -t 1 ]] || bold=$'\e[1m' plain=$'\e[0m'

step() { printf '\n%s# %s%s\n' "$bold" "$*" "$plain"; }

fail() {
    echo "The demo failed: $*" >&2
    exit 1
}

# expect succeeds|fails TEXT COMMAND...: prints and runs COMMAND, whose output must hold TEXT.
expect() {
    local wanted=$1 text=$2 outcome=succeeds output
    shift 2
    echo "\$ $*"
    output=$("$@" 2>&1 </dev/null) || outcome=fails
    [[ -z $output ]] || echo "$output"
    [[ $outcome == "$wanted" && $output == *"$text"* ]] || fail "expected that it $wanted, saying '$text'"
}

run() { expect succeeds '' "$@"; }

# start NAME COMMAND...: runs COMMAND in the background, with its output in NAME.log.
start() {
    echo "\$ ${*:2} &"
    "${@:2}" >"$1.log" 2>&1 </dev/null &
}

# says NAME TEXT: waits until the job started last logs TEXT, and fails if it ends first.
says() {
    local deadline=$((SECONDS + 60))
    until grep -qsF "$2" "$1.log"; do
        kill -0 $! 2>/dev/null && ((SECONDS < deadline)) || return 1
        sleep 0.05
    done
}

# The shipped drop-in, with this demo's paths and user, and no key files at all.
configure_sshd() {
    local wiring
    wiring=$(<"$top/sshd-config/10-keyvouch.conf")
    wiring=${wiring//\/usr\/bin\/keyvouch-helper/"/usr/bin/env \"$programs/keyvouch-helper\" --config \"$work/helper.toml\""}
    wiring=${wiring//User keyvouch/"User $account"}
    wiring=${wiring//\/var\/lib\/keyvouch\/revoked.krl/"\"$work/node/revoked.krl\""}
    printf '%s\n' "$wiring" 'AuthorizedKeysFile none' "HostKey \"$work/host\"" 'PidFile none' 'UsePAM no' \
        'PasswordAuthentication no' 'KbdInteractiveAuthentication no' >sshd_config
    # From 9.8, a few refusals would block loopback; before, the setting is unknown.
    if "$top/tests/sshd.sh" -t -f sshd_config -o PerSourcePenalties=no 2>/dev/null; then
        echo 'PerSourcePenalties no' >>sshd_config
    fi
    printf '%s\n' "sshd_config = \"$work/sshd_config\"" "run_dir = \"$work/run\"" >>helper.toml
}

start_sshd() {
    for _ in 1 2 3 4 5; do
        port=$((20000 + RANDOM % 10000))
        start sshd "$top/tests/sshd.sh" -D -e -f "$work/sshd_config" -o "ListenAddress=127.0.0.1:$port"
        says sshd 'Server listening' && return
    done
    fail 'sshd did not start'
}

configure_ssh() {
    echo "web-1 $(<host.pub)" >known_hosts
    printf '%s\n' 'HostName 127.0.0.1' "Port $port" 'HostKeyAlias web-1' "UserKnownHostsFile \"$work/known_hosts\"" \
        'BatchMode yes' 'IdentitiesOnly yes' 'IdentityAgent none' >ssh_config
}

gets_in() { expect succeeds "$1 is in" ssh -F ssh_config -i "$1" "$account@web-1" echo "$1" is in; }
is_refused() { expect fails 'Permission denied' ssh -F ssh_config -i "$1" "$account@web-1" true; }

for name in ann bob host; do ssh-keygen -q -t ed25519 -N '' -C "$name" -f "$name"; done
helper=(keyvouch-helper --config helper.toml)

step 'Start the service, and make a cluster. Ending connections needs root, so this one leaves them open.'
start service keyvouch serve --listen 127.0.0.1:0
service=$!
says service 'is serving' || fail 'the service did not start'
run keyvouch cluster create prod --end-connections never

step 'Enrol a node. Its sshd reads no authorized_keys file: it asks the helper.'
echo '$ keyvouch join-token create prod >join.token'
keyvouch join-token create prod >join.token
run "${helper[@]}" enroll "$(<service/url)" --token-file join.token --name web-1 --state-dir node --host-key host.pub
configure_sshd
start agent "${helper[@]}" agent
agent=$!
says agent 'installed generation' || fail 'the agent did not start'
start_sshd
configure_ssh

step "Ann's key is not in the list yet."
is_refused ann

step 'Add keys for Ann and Bob. Ann logs in.'
run keyvouch key add prod --account "$account" --person bob bob.pub
run keyvouch key add prod --account "$account" --person ann ann.pub
gets_in ann

step "Ann's laptop is stolen. Revoke her key, and wait until every node has confirmed it."
expect succeeds 'confirmed by 1 of 1 node' keyvouch revoke ann.pub --reason stolen --wait
is_refused ann
expect fails revoked "${helper[@]}" explain "$account" ann.pub

if (($#)); then
    step 'Add people, grants and more nodes, and stay up.'
    "$top/tests/demo-console.sh"
    exit
fi

step 'Stop the service and the agent.'
run kill "$service" "$agent"
wait "$service" "$agent" || true
expect fails 'could not refresh' "${helper[@]}" sync

step 'Bob has never logged in here, and gets in from the signed cache. Ann stays out.'
gets_in bob
is_refused ann

step 'Every step did what it says. docs/guide/getting-started.md sets up a real node.'
