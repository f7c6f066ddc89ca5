#!/usr/bin/env bash
# The end of `make demo ARGS=browse`: sample data in the demo's service, and links to its console.
# The nodes are real helpers, so a revocation made in the browser is really confirmed.
set -euo pipefail

history=$(dirname "$0")/src/console/history.sql
trap 'jobs -p | xargs -r kill; wait' EXIT
trap 'exit 0' INT TERM HUP

quietly() { "$@" >>sample.log 2>&1; }
make_key() { ssh-keygen -q -t ed25519 -N '' -C "$2" -f "$1"; }

quietly keyvouch cluster create staging
for name in cat dan eve fay; do
    make_key "$name" "$name@laptop"
    quietly keyvouch person add "$name"
    quietly keyvouch person key add --person "$name" "$name.pub"
done
make_key safe 'in the safe'
make_key ci ci
make_key desktop 'old desktop'
make_key guest contractor
while read -ra words; do quietly keyvouch "${words[@]}"; done <<'END'
group create sre
group create devs
group add-member sre cat dan
group add-member devs dan eve fay
role add operator --group sre
grant add prod --group sre --account core
grant add prod --group sre --account root --on-request
grant add prod --group devs --own-account --nodes role=worker
grant add staging --group devs --account core
key add prod --account root --break-glass safe.pub
key add prod --account deploy --options restrict,command="/bin/deploy" ci.pub
key add prod --account core --person eve desktop.pub
key add prod --account core --ttl 3d guest.pub
END

# enrol CLUSTER ROLE NAME
enrol() {
    keyvouch join-token create "$1" --label "role=$2" --uses 1 >join.token 2>>sample.log
    mkdir "$3"
    quietly keyvouch-helper --config "$3/helper.toml" enroll "$(<service/url)" --token-file join.token \
        --name "$3" --state-dir "$3/state" --host-key host.pub
    printf '%s\n' "sshd_config = \"$PWD/sshd_config\"" "run_dir = \"$PWD/$3/run\"" >>"$3/helper.toml"
}
for node in prod:web:web-2 prod:db:db-1 prod:worker:worker-{1,2,3} staging:web:stage-{1,2}; do
    IFS=: read -r cluster role name <<<"$node"
    enrol "$cluster" "$role" "$name"
    keyvouch-helper --config "$name/helper.toml" agent >"$name.log" 2>&1 </dev/null &
done
# It runs no agent, so it stays pending in every receipt.
enrol prod worker worker-4
python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1], 60).executescript(sys.stdin.read())' \
    service/keyvouch.db <"$history"

echo "The browser will warn, since the service has its own TLS authority: $PWD/service/ca.pem"
echo "The sample keys are in $PWD. Press Enter for a new link, and Ctrl-C to stop."
keyvouch console
while read -r; do keyvouch console; done
# With no terminal, it stays up until it is signalled.
wait
