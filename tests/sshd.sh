#!/usr/bin/env bash
# Runs a real sshd with the given arguments, for the tests and the demo, and changes nothing on
# this machine. `sshd.sh --which` only makes sure that there is one, and prints its path.
#
#   KEYVOUCH_SSHD    the sshd to use; by default the system's, else one unpacked under target/
#   KEYVOUCH_PAM_DIR a directory to stand in for /etc/pam.d (as root)
set -euo pipefail

unpacked=$(cd "$(dirname "$0")/.." && pwd)/target/openssh

give_up() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Unpacks Debian's or Ubuntu's packages, with package lists of its own so that it needs no root.
unpack() {
    local work=$unpacked.$$
    local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$work"/{lists/partial,cache/archives/partial,root}
    if command -v apt-get >/dev/null && "${apt[@]}" update &&
        (cd "$work" && "${apt[@]}" download openssh-server openssh-client libwrap0); then
        for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/root"; done
        mv -T "$work/root" "$unpacked" || true
    fi
    rm -rf "$work"
}

sshd=${KEYVOUCH_SSHD:-$(PATH=$PATH:/usr/sbin:/sbin command -v sshd || true)}
extra=()
if [[ -z $sshd ]]; then
    sshd=$unpacked/usr/sbin/sshd
    [[ -x $sshd ]] || unpack >&2
    libraries=("$unpacked"/usr/lib/*-linux-gnu*)
    export LD_LIBRARY_PATH=${libraries[0]}
    if [[ ! -x $sshd ]] || ldd "$sshd" | grep -q 'not found'; then
        give_up "No sshd was found, and none could be unpacked. Install OpenSSH's server and client:" \
            "  sudo apt-get install openssh-server    # or: sudo dnf install openssh-server openssh-clients"
    fi
    # From 9.8, sshd is several programs.
    for part in Session Auth; do
        program=$unpacked/usr/lib/openssh/sshd-${part,}
        [[ ! -x $program ]] || extra+=(-o "Sshd${part}Path=$program")
    done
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
