#!/usr/bin/env bash
# Runs the named fuzz targets, or all, side by side: fuzz/run.sh [SECONDS [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")/.."

if ! cargo fuzz --version >/dev/null 2>&1; then
    echo "cargo-fuzz is missing; run: cargo install cargo-fuzz" >&2
    exit 1
fi
seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(cargo fuzz list)

# The project has no unsafe code for a sanitizer to watch, and without one stable Rust will do.
options=(--sanitizer none --features targets)
# The release profile is slow to build, and would leave a failure with no line numbers.
export CARGO_PROFILE_RELEASE_LTO=false CARGO_PROFILE_RELEASE_OPT_LEVEL=1
export CARGO_PROFILE_RELEASE_STRIP=false CARGO_PROFILE_RELEASE_DEBUG=line-tables-only
cargo fuzz build "${options[@]}"

runs=()
for target in "${targets[@]}"; do
    # New inputs go to the first directory alone.
    inputs=("fuzz/corpus/$target" "fuzz/seeds/$target")
    [[ $target != import ]] || inputs+=(tests/tests/e2e/import/cases)
    mkdir -p "${inputs[0]}"
    cargo fuzz run "${options[@]}" "$target" "${inputs[@]}" -- \
        -max_total_time="$seconds" -max_len=4096 -timeout=60 >"fuzz/corpus/$target.log" 2>&1 &
    runs+=($!)
done

status=0
for index in "${!targets[@]}"; do
    log=fuzz/corpus/${targets[index]}.log
    if wait "${runs[index]}"; then
        echo "${targets[index]}: $(grep -w DONE "$log")"
    else
        echo "${targets[index]}: FAILED; see $log"
        status=1
    fi
done
exit "$status"
