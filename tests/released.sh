#!/usr/bin/env bash
# Makes the packages of the last release from this repository's history, once, and prints their folder.
# They hold debug builds, which store and send the same bytes.
set -euo pipefail
cd "$(dirname "$0")/.."

release=d50ac0e
folder=$PWD/target/released-$release
if [[ ! -e $folder/dist/SHA256SUMS ]]; then
    mkdir -p "$folder/source"
    git archive "$release" | tar -xC "$folder/source"
    (
        cd "$folder/source"
        unset CARGO_TARGET_DIR
        cargo build --locked --workspace --bins --example manuals
        strip target/debug/keyvouch{,-helper}
        cp target/debug/keyvouch{,-helper} .
        DYNAMIC=yes packaging/dist.sh . "$folder/dist"
    ) >&2
    rm -rf "$folder/source"
fi
echo "$folder/dist"
