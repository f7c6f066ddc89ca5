#!/usr/bin/env bash
# Runs a real sshd with the given arguments, for the tests and the demo, and changes nothing on
# this machine. `sshd.sh --which` only makes sure that there is one, and prints its path.
# `sshd.sh --with-client COMMAND...` does the same, then runs COMMAND with ssh and ssh-keygen on PATH.
#
#   KEYVOUCH_SSHD    the sshd to use; by default the system's, else one unpacked under target/
#   KEYVOUCH_PAM_DIR a directory to stand in for /etc/pam.d (as root)
set -euo pipefail

unpacked=$(cd "$(dirname "$0")/.." && pwd)/target/openssh
# shellcheck source=tests/unpack.sh
source "$(dirname "$0")/unpack.sh"

give_up() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Makes sure that this unpacked program can run, with $libraries as its library path.
provide() {
    [[ -x $1 ]] || unpack "$unpacked" openssh-server openssh-client >&2 || true
    libraries=$unpacked/usr/lib/$(uname -m)-linux-gnu:$unpacked/lib/$(uname -m)-linux-gnu
    [[ ! -e $1.runs ]] || return 0
    if [[ ! -x $1 || $(LD_LIBRARY_PATH=$libraries ldd "$1") == *'not found'* ]]; then
        give_up "No ${1##*/} was found, and none could be unpacked. Install OpenSSH's server and client:" \
            "  sudo apt-get install openssh-server    # or: sudo dnf install openssh-server openssh-clients"
    fi
    touch "$1.runs"
}

if [[ ${1-} == --with-client ]]; then
    "$0" --which >/dev/null
    for name in ssh ssh-keygen; do
        command -v "$name" >/dev/null && continue
        provide "$unpacked/usr/bin/$name"
        # A wrapper, since some tests keep nothing of the environment but PATH.
        wrapper=$unpacked/client/$name
        mkdir -p "$unpacked/client"
        printf '#!%s\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$BASH" "$libraries" "$unpacked/usr/bin/$name" >"$wrapper.$$"
        chmod +x "$wrapper.$$"
        mv "$wrapper.$$" "$wrapper"
    done
    PATH=$PATH:$unpacked/client exec "${@:2}"
fi

sshd=${KEYVOUCH_SSHD:-$(PATH=$PATH:/usr/sbin:/sbin command -v sshd || true)}
extra=()
if [[ -z $sshd ]]; then
    sshd=$unpacked/usr/sbin/sshd
    provide "$sshd"
    export LD_LIBRARY_PATH=$libraries
    # From 9.8, sshd is several programs.
    for part in Session Auth; do
        program=$unpacked/usr/lib/openssh/sshd-${part,}
        [[ ! -x $program ]] || extra+=(-o "Sshd${part}Path=$program")
    done
elif [[ ${KEYVOUCH_SSHD-} && $sshd != /usr/* ]]; then
    # An unpacked sshd has its libraries with it.
    LD_LIBRARY_PATH=$(dirname "$sshd")/../lib/$(uname -m)-linux-gnu
    export LD_LIBRARY_PATH
fi
if [[ ${1-} == --which ]]; then
    echo "$sshd"
    exit
fi

# As root, sshd needs an account and a directory of its own, and a root account that is not locked.
if [[ $EUID == 0 && ${KEYVOUCH_PRIVATE_MOUNTS-} ]]; then
    passwd=$(grep -v '^sshd:' /etc/passwd)
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir -p /run/sshd
    printf '%s\n' "$passwd" 'sshd:*:65533:65534::/run/sshd:/bin/false' >/run/passwd
    echo 'root:*:20000::::::' >/run/shadow
    mount --bind /run/passwd /etc/passwd
    [[ ! -e /etc/shadow ]] || mount --bind /run/shadow /etc/shadow
    [[ -z ${KEYVOUCH_PAM_DIR-} ]] || mount --bind "$KEYVOUCH_PAM_DIR" /etc/pam.d
    # Builds other than Debian's want /var/empty.
    if [[ ! -d /var/empty ]] && grep -qF /var/empty "$sshd"; then
        mkdir /run/var /run/var/empty /run/var.work
        mount -t overlay -o lowerdir=/var,upperdir=/run/var,workdir=/run/var.work overlay /var
    fi
elif [[ $EUID == 0 ]] && unshare --mount true 2>/dev/null; then
    KEYVOUCH_PRIVATE_MOUNTS=1 exec unshare --mount "$0" "$@"
elif [[ $EUID == 0 ]] && ! { id sshd >/dev/null 2>&1 && [[ -d /run/sshd || -d /var/empty ]]; }; then
    give_up "As root without mount namespaces, sshd needs its account and directory. Run:" \
        "  useradd --system sshd; mkdir -p /run/sshd"
fi
exec "$sshd" "${extra[@]}" "$@"
