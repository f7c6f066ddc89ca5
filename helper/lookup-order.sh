#!/usr/bin/env bash
# `make lookup-order`: prints a linker script that puts the code of a warm lookup side by side. It
# finds that code by running lookups under QEMU (Debian's qemu-user), which names what it executes.
set -euo pipefail
export LC_ALL=C

keyvouch=${1:?usage: lookup-order.sh KEYVOUCH STATIC_HELPER_WITH_SYMBOLS} helper=$2
work=$(mktemp -d)
"$keyvouch" serve --data-dir "$work/data" --listen 127.0.0.1:0 >"$work/log" 2>&1 &
trap 'kill $!; rm -rf "$work"' EXIT
until [[ -s $work/data/url ]]; do
    kill -0 $!
    sleep 0.1
done
KEYVOUCH_URL=$(<"$work/data/url") KEYVOUCH_TOKEN=$(<"$work/data/admin.token")
export KEYVOUCH_URL KEYVOUCH_TOKEN KEYVOUCH_CA=$work/data/ca.pem

types=(ed25519 ecdsa rsa)
{
    "$keyvouch" cluster create prod --refresh-after 1d
    for type in "${types[@]}"; do
        ssh-keygen -q -t "$type" -N '' -C '' -f "$work/$type"
        "$keyvouch" key add prod --account core "$work/$type.pub"
    done
    token=$("$keyvouch" join-token create prod)
    "$helper" --config "$work/helper.toml" enroll "$KEYVOUCH_URL" --token "$token" --name node \
        --state-dir "$work/state"
} >&2
for type in "${types[@]}"; do
    read -ra key <"$work/$type.pub"
    "qemu-$(uname -m)" -d in_asm -D "$work/$type.trace" \
        "$helper" --config "$work/helper.toml" keys -- core "${key[@]}" | grep -qF "${key[1]}"
done
awk '$1 == "IN:" && $2 { print $2 }' "$work"/*.trace | sort -u >"$work/functions"

cat <<'END'
/* Made by `make lookup-order`; do not edit. The kernel maps a program in runs of 64 KiB, so a lookup
   is quicker if its code is in few of them. A line that no longer matches costs only time. */
SECTIONS { .text.lookup : {
END
{
    # The C library has a section for each file, and variants for several kinds of processor.
    nm -A --defined-only "$(cc -print-file-name=libc.a)" 2>/dev/null |
        awk -F '[: ]' 'NR == FNR { ran[$1]; next } $4 ~ /[TtWi]/ && $5 in ran { print $2 }' "$work/functions" - |
        sed -E 's/-(avx|evex|sse).*/-[ae]v*.o/; s/.*/*libc.a:&(.text .text.*)/'
    # The rest has a section for each function. Hashes and versions differ from build to build.
    grep -E '^(_ZN|_R|aws_lc_)' "$work/functions" |
        sed -E 's/17h[0-9a-f]{16}E.*/17h*/; s/Cs[0-9A-Za-z]{10,11}_/Cs*_/g; s/\.[0-9]+$/*/' |
        sed -E 's/^aws_lc(_[0-9]+)+_/aws_lc_*/; s/.*/*(.text*.&)/'
    # What a real machine runs and QEMU does not: SHA instructions, and finding the vDSO.
    printf '*(.text*.%s)\n' '_ZN4sha2*' '_ZN6rustix7backend*vdso*' '_ZN6rustix7backend*auxv*'
    printf '*libc.a:%s.o(.text .text.*)\n' calloc dl-{lookup,object,setup_hash} pthread_mutex_{,un}lock str{cmp,str}'-[ae]v*'
    # What a hash table runs only with some of its random keys.
    printf '*(.text*.%s)\n' '*hashbrown*find_insert_index*' '*hashbrown*reserve_rehash*'
    # What runs before and after `main`.
    printf '*(.text*.%s)\n' main do_library_init rand_thread_local_state_clear_all '*CRYPTO_STATIC_MUTEX*'
    printf '*%s.o(.text)\n' 'crt*' 'libgcc.a:letf2' 'libgcc_eh.a:unwind-dw2-fde*'
} | sort -u
echo '} } INSERT BEFORE .text;'
