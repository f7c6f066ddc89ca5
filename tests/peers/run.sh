#!/usr/bin/env bash
# The programs that tests and benchmarks run beside keyvouch. It installs nothing and changes nothing on
# this machine: Debian's packages are unpacked under target/, and run in namespaces of their own.
#
#   run.sh with COMMAND...   unpacks what it can, and runs COMMAND with KEYVOUCH_PEERS naming the folder
#   run.sh unpack PACKAGE    unpacks one package, and prints its folder
#   run.sh nginx FOLDER      serves as FOLDER/nginx.conf says
#   run.sh sssd FOLDER       runs slapd on FOLDER/people.ldif, and SSSD on that; only inside `with`
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
peers=${KEYVOUCH_PEERS:-$(cd "$here/../.." && pwd)/target/peers}
libraries=usr/lib/$(uname -m)-linux-gnu
# shellcheck source=tests/unpack.sh
source "$here/../unpack.sh"

provide() {
    [[ -d $peers/$1 ]] || unpack "$peers/$1" "${@:2}" >&2 || echo "$1 could not be unpacked" >&2
}

# Lays the second folder over the first, and keeps what is written there in the third.
overlay() {
    mkdir -p "$3/upper" "$3/work"
    mount -t overlay -o "lowerdir=$2:$1,upperdir=$3/upper,workdir=$3/work" overlay "$1"
}

case ${1-} in
with)
    provide nginx nginx
    provide nchan libnginx-mod-nchan
    provide wrk wrk
    provide sssd slapd sssd-common sssd-ldap
    export KEYVOUCH_PEERS=$peers
    if [[ $EUID == 0 && -d $peers/sssd ]] && unshare --mount true 2>/dev/null; then
        exec unshare --mount "$0" with-sssd-sockets "${@:2}"
    fi
    exec "${@:2}"
    ;;
unpack)
    provide "$2" "$2"
    [[ -d $peers/$2 ]] && echo "$peers/$2"
    ;;
with-sssd-sockets)
    # SSSD's client has its socket's path built in, and a wrapper would add to its time.
    mkdir -p "$peers/mounts"
    mount -t tmpfs tmpfs "$peers/mounts"
    mkdir -p "$peers/mounts/lower/sss"
    if overlay /var/lib "$peers/mounts/lower" "$peers/mounts"; then
        mount -t tmpfs -o mode=755 tmpfs /var/lib/sss
        # It then finds its libraries as quickly as an installed one does.
        PATH=$PATH:/sbin ldconfig -X -i -C "$peers/mounts/ld.so.cache" "$peers/sssd/$libraries"{,/sssd}
        mount --bind "$peers/mounts/ld.so.cache" /etc/ld.so.cache
        export KEYVOUCH_SSSD_SOCKETS=private
    fi
    exec "${@:2}"
    ;;
nginx)
    LD_LIBRARY_PATH=$peers/nginx/$libraries exec "$peers/nginx/usr/sbin/nginx" -e stderr -p "$2" -c nginx.conf
    ;;
nchan)
    # The module makes a folder under /var/lib/nginx, whatever its settings say.
    # shellcheck disable=SC2016 # The inner shell expands them.
    exec unshare --mount sh -ec 'mount -t tmpfs tmpfs /var/lib; mkdir /var/lib/nginx; exec "$0" nginx "$1"' "$0" "$2"
    ;;
sssd)
    [[ ${KEYVOUCH_SSSD_SOCKETS-} == private ]] || exit 2
    exec unshare --mount --net --pid --mount-proc --kill-child "$0" sssd-inside "$2"
    ;;
sssd-inside)
    [[ $$ == 1 ]] || exit 2
    ip link set lo up
    cd "$2"
    for folder in /usr /etc /var/log; do
        overlay "$folder" "$peers/sssd$folder" "$PWD/overlays$folder"
    done
    mount -t tmpfs tmpfs /run
    rm -rf /var/lib/sss/* /etc/sssd
    mkdir -p /var/lib/sss/{db,mc,pipes/private,pubconf/krb5.include.d} /etc/sssd/conf.d ldap
    install -m 600 sssd.conf /etc/sssd/sssd.conf
    slapadd -q -f "$here/slapd.conf" -l people.ldif
    slapd -d 0 -f "$here/slapd.conf" -h ldap://127.0.0.1:389 &
    until (: </dev/tcp/127.0.0.1/389) 2>/dev/null; do
        kill -0 $!
        sleep 0.02
    done
    sssd -i --logger=stderr
    ;;
*)
    sed -n '5,7s/^# *//p' "$0" >&2
    exit 2
    ;;
esac
