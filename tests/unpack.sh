# shellcheck shell=bash
# `unpack FOLDER PACKAGE...` unpacks Debian's or Ubuntu's packages, and the libraries that this
# machine lacks for them, into a new folder. It has package lists of its own, so it needs no root.
unpack() {
    local folder=$1 work=$1.$$ packages=("${@:2}") lacking package
    local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$work"/{lists/partial,cache/archives/partial,root/usr/lib}
    ln -s usr/lib "$work/root/lib"
    if command -v apt-get >/dev/null && "${apt[@]}" update &&
        mapfile -t lacking < <("${apt[@]}" --simulate --no-install-recommends install "${packages[@]}" |
            awk '$1 == "Inst" && $2 ~ /^lib/ && $3 ~ /^\(/ { print $2 }') &&
        (cd "$work" && "${apt[@]}" download "${packages[@]}" "${lacking[@]}"); then
        for package in "$work"/*.deb; do
            dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$work/root"
        done
        mv -T "$work/root" "$folder" || true
    fi
    rm -rf "$work"
    [[ -d $folder ]]
}
