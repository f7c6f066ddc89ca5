#!/bin/sh
# Makes this machine a keyvouch node. Harmless to repeat. Arguments go to `keyvouch-helper setup`.
# Exits 75 if it should be tried again later, and 78 if that would not help.
set -eu
umask 077
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin

# `keyvouch bootstrap` fills these in.
token=''
list=''
pins=''
sources=''
proxy=''
keep=''
set -- "$@"

work=/etc/keyvouch/first-boot.tmp
rm -rf "$work"
mkdir "$work"
finish() {
    case $?$keep in 0 | 78) rm -f /etc/keyvouch/first-boot.sh ;; esac
    rm -rf "$work"
}
trap finish EXIT
trap 'exit 75' HUP INT TERM

fail() {
    echo "keyvouch: $2" >&2
    exit "$1"
}

# The pinned hash vouches for the file, and nothing secret is sent. So the server's certificate is
# not checked, and neither a private authority nor a wrong clock is in the way.
fetch() {
    if command -v curl >/dev/null; then
        curl -fsSLk --connect-timeout 10 -m 600 --max-filesize 100000000 -x "$proxy" -o "$2" -g "$1"
    elif command -v wget >/dev/null; then
        http_proxy=$proxy https_proxy=$proxy wget -q -T 30 -t 1 --no-check-certificate -O "$2" "$1"
    else
        fail 75 'cannot download keyvouch-helper; install curl or wget'
    fi
}

download() {
    arch=$(uname -m) hash='' file=$work/$1
    for pin in $pins; do
        case ${pin%=*} in "$arch" | any) hash=$(echo "${pin#*=}," | cut -d, -f"$2") ;; esac
    done
    [ "$hash" ] || fail 78 "this machine has no $1, and none for $arch is pinned"
    for source in $sources; do
        url=$(printf %s "$source" | sed "s/{arch}/$arch/g; s/{sha256}/$hash/g; s,keyvouch-helper\([^/]*\)$,$1\1,")
        fetch "$url" "$file" || continue
        [ "$(sha256sum <"$file")" = "$hash  -" ] && chmod 700 "$file" && return
        echo "keyvouch: $url does not have the pinned hash" >&2
    done
    fail 75 "could not download $1"
}

only_root_can_change() {
    while [ "$1" ]; do
        case $(stat -c '%u %A' "$1" 2>&1) in '0 '?????-??-?) set -- "${1%/*}" ;; *) return 1 ;; esac
    done
}

set -f
for folder in /usr/bin /usr/local/bin /opt/bin /etc/keyvouch/bin "$work"; do
    helper=$(readlink -f "$folder/keyvouch-helper") || continue
    only_root_can_change "$helper" && "$helper" help setup >/dev/null 2>&1 && break
    [ "$folder" = "$work" ] || continue
    download keyvouch-helper 1
    "$helper" help setup >/dev/null 2>&1 || download keyvouch-node 2
done

printf %s "$token" >"$work/token"
printf %s "$list" >"$work/list"
"$helper" setup --token-file "$work/token" --bootstrap "$work/list" --replace-command --force "$@"
