#!/usr/bin/env bash
# Prints the licences of everything that is linked into a program, without duplicates.
# Usage: notices.sh PROGRAM GLIBC, where GLIBC is empty if the program is static.
set -euo pipefail
shopt -s inherit_errexit nullglob nocaseglob
name=$1 glibc=$2

echo "$name is licensed under MIT or Apache-2.0, at your option: see LICENSE-MIT and LICENSE-APACHE."
if [[ -z $glibc ]]; then
    cat <<TEXT

It is linked statically with the GNU C Library ($(getconf GNU_LIBC_VERSION)), copyright the Free Software Foundation and
others, under the GNU Lesser General Public License 2.1 or later. To link it with another version, run
'make release-helper' in keyvouch's source on a system that has that version.

TEXT
    cat /usr/share/common-licenses/LGPL-2.1
fi

printf '\nIt holds code from the Rust standard library (MIT OR Apache-2.0) and from these crates:\n\n'
crates=$(cargo tree --locked -p "$name" --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
    grep -v ' (/' | sed 's/ (\*)$//' | sort -u)
echo "$crates"

declare -A printed
while read -r crate version _; do
    for file in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$crate-${version#v}"/{licen[cs]e,copying,notice}*; do
        [[ -f $file ]] || continue
        sum=$(tr -d '[:space:]' <"$file" | sha256sum)
        if [[ -n ${printed[$sum]-} ]]; then continue; fi
        printed[$sum]=1
        printf '\n==== %s, of %s and of any other crate with the same text ====\n\n' "${file##*/}" "$crate"
        cat "$file"
    done
done <<<"$crates"
if ((${#printed[@]} == 0)); then
    echo "error: cargo's registry folder has no licence texts; run 'cargo fetch'" >&2
    exit 1
fi
