#!/usr/bin/env bash
# Installs the named tools under target/platforms/NAME/bin, where the tests look, unless they are
# there. ansible, scim, webhooks and jsonschema come from PyPI, oidc and issuer from npm, ignition and containerd (with runc, and
# netavark for buildah) from Debian, and the rest from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/unpack.sh
source tests/unpack.sh

mkdir -p target/platforms
exec 9>target/platforms/lock
flock 9
for tool; do
    folder=$PWD/target/platforms/$tool
    [[ ! -e $folder/complete ]] || continue
    rm -rf "$folder"
    conda() { micromamba create -qy -p "$folder" -c conda-forge "$@"; }
    pypi() {
        python3 -m venv "$folder"
        "$folder/bin/pip" install --quiet --no-compile --disable-pip-version-check "$@"
    }
    case $tool in
    helm) conda kubernetes-helm ;;
    rsync) conda rsync ;;
    tofu) conda opentofu ;;
    actionlint) conda actionlint ;;
    jsonschema) pypi check-jsonschema ;;
    kubernetes) conda kubernetes-server kubernetes-client etcd buildah ;;
    containerd) unpack "$folder" containerd runc netavark && ln -s usr/bin "$folder/bin" ;;
    ignition) unpack "$folder" ignition && ln -s usr/bin "$folder/bin" ;;
    ansible) pypi ansible-lint ;;
    scim) pypi scim2-cli==0.6.0 scim2-tester==0.6.5 ;;
    oidc) npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" oidc-provider@9.16.1 ;;
    issuer) npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" oauth2-mock-server@8 ;;
    webhooks) pypi standardwebhooks ruff ;;
    *)
        echo "usage: $0 helm|kubernetes|containerd|ignition|rsync|ansible|scim|oidc|issuer|webhooks|tofu|actionlint|jsonschema..." >&2
        exit 2
        ;;
    esac
    touch "$folder/complete"
done
