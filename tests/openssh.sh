#!/usr/bin/env bash
# Unpacks another OpenSSH under target/, unless it is there already, and prints a path.
#
#   8.4       Debian 11's sshd, with PAM
#   10.5      conda-forge's sshd, without PAM. It needs micromamba.
#   sk-dummy  OpenSSH's software stand-in for a security key, for `SecurityKeyProvider`
#
# To run every test against one: KEYVOUCH_SSHD=$(tests/openssh.sh 8.4) make test
set -euo pipefail

target=$(cd "$(dirname "$0")/.." && pwd)/target
folder=$target/openssh-${1-}
mkdir -p "$target"
exec 9>"$folder.lock"
flock 9

# Unpacks exactly these packages of a Debian release, from the mirror that this machine's apt uses.
from_debian() {
    local work=$folder.partial mirror package
    # shellcheck disable=SC2016 # apt expands the field.
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$')}
    rm -rf "$work"
    mkdir -p "$work"/{lists/partial,cache/archives/partial,root/usr/lib}
    ln -s usr/lib "$work/root/lib"
    echo "deb $mirror $1 main" >"$work/sources.list"
    local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
        -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o Acquire::Languages=none
        -o Dir::State::Status=/dev/null -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" download "${@:2}")
    for package in "$work"/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$work/root"
    done
    mv -T "$work/root" "$folder"
    rm -rf "$work"
}

case ${1-} in
8.4)
    path=$folder/usr/sbin/sshd
    [[ -e $path ]] || from_debian bullseye openssh-server libssl1.1 libwrap0 libnsl2 >&2
    ;;
10.5)
    path=$folder/bin/sshd
    [[ -e $path ]] || micromamba create -qy -p "$folder" -c conda-forge openssh=10.5p1 >&2
    ;;
sk-dummy)
    path=$folder/usr/lib/openssh/regress/misc/sk-dummy/sk-dummy.so
    # It must match the machine's own ssh.
    # shellcheck source=/dev/null
    [[ -e $path ]] || from_debian "$(. /etc/os-release && echo "$VERSION_CODENAME")" openssh-tests >&2
    ;;
*) echo 'usage: tests/openssh.sh 8.4 | 10.5 | sk-dummy' >&2 && exit 2 ;;
esac
echo "$path"
