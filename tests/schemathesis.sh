#!/usr/bin/env bash
# `make schemathesis`: sends generated requests to every route of a scratch service on loopback, and
# fails on a 5xx or a reply outside the OpenAPI document. Arguments go to `schemathesis run`.
set -euo pipefail

top=$(cd "$(dirname "$0")/.." && pwd)
target=$(cd "${CARGO_TARGET_DIR:-$top/target}" && pwd)
venv=$target/schemathesis
if [[ ! -x $venv/bin/schemathesis ]]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet 'schemathesis>=4,<5'
fi

work=$(mktemp -d -t keyvouch-schemathesis.XXXXXX)
cd "$work"
keyvouch() { env -i "$target/debug/keyvouch" --data-dir data "$@"; }
env -i "$target/debug/keyvouch" serve --data-dir data --listen 127.0.0.1:0 >log 2>&1 &
service=$!
trap 'kill "$service" || true; wait; grep ERROR log || true; rm -rf "$work"' EXIT
until [[ -s data/url ]]; do
    kill -0 "$service" || { cat log && exit 1; }
    sleep 0.1
done
url=$(<data/url)

# Something for the routes to find, or nearly all would answer 404.
ssh-keygen -q -t ed25519 -N '' -f key
{
    keyvouch cluster create prod
    keyvouch key add prod --account core key.pub
    keyvouch person add ann
    keyvouch person key add --person ann key.pub
    keyvouch group create sre
    keyvouch group add-member sre ann
    keyvouch grant add prod --group sre --own-account
    env -i "$target/debug/keyvouch-helper" --config helper.toml enroll "$url" --name web-1 \
        --state-dir "$work/state" --token "$(keyvouch join-token create prod)"
} >set-up.log 2>&1 || { cat set-up.log && exit 1; }
cat >schemathesis.toml <<TOML
[parameters]
"path.cluster" = "prod"
"path.person" = "ann"
"path.group" = "sre"
"path.node" = "web-1"
TOML

# run TOKEN ARGUMENT...
run() {
    no_proxy='*' NO_PROXY='*' "$venv/bin/schemathesis" run "$url/openapi.json" --tls-verify data/ca.pem \
        --checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance \
        --phases examples,coverage,fuzzing --max-examples "${EXAMPLES:-25}" --suppress-health-check all \
        --header "Authorization: Bearer $1" "${@:2}"
}
node=$(python3 -c 'import json; print(json.load(open("state/identity"))["enrolment"]["credential"])')
run "$node" --include-path-regex '^/v1/node/' --exclude-path /v1/node/enroll "$@"
# A join token's bearer is its first 32 bytes.
joiner=$(keyvouch join-token create prod 2>/dev/null |
    python3 -c 'import base64; print(base64.urlsafe_b64decode(input()[5:] + "==")[:32].hex())')
run "$joiner" --include-path /v1/node/enroll "$@"
# Deleting comes last, so that the rest still has something to find.
run "$(<data/admin.token)" --exclude-method DELETE --exclude-path-regex '^/v1/node/' "$@"
run "$(<data/admin.token)" --include-method DELETE "$@"
