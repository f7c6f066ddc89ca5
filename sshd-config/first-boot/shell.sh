#!/bin/sh
# Made by `keyvouch bootstrap`. It holds a join token. Run it as root.
set -eu
script=/etc/keyvouch/first-boot.sh unit=keyvouch-first-boot.service

# A function, so that all of it has been read even if it comes through a pipe.
main() {
    [ "$(id -u)" = 0 ] || { echo 'keyvouch: run this as root' >&2 && exit 1; }
    umask 022
    mkdir -p /etc/keyvouch
    [ ! -d /run/systemd/system ] || systemctl stop $unit 2>/dev/null || true
    rm -f $script
    (umask 077 && cat >$script) <<'END'
@SCRIPT@
END
    if [ -d /run/systemd/system ]; then
        cat >/etc/systemd/system/$unit <<'END'
@UNIT@
END
        systemctl --quiet enable $unit
    fi
    sh $script </dev/null && exit || status=$?
    [ "$status" != 78 ] || exit 1
    if [ ! -d /run/systemd/system ]; then
        echo "keyvouch: not enrolled yet, and there is no systemd; run: sh $script --retry" >&2
        exit 1
    fi
    systemctl start --no-block $unit
    echo "keyvouch: not done yet; it goes on in the background. See: journalctl -u $unit" >&2
    [ "$status" = 75 ]
}
main
