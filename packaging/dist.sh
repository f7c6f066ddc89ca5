#!/usr/bin/env bash
# Packages the programs in PROGRAMS into OUT: a .deb, an .rpm and a tarball for the service and for a
# node, and the node's two bare programs. The output is reproducible, and the script does not need root.
#
#   REVISION    the package revision; 1 by default
#   MAINTAINER  the maintainer that the packages name
#   DYNAMIC     if set, accept node programs that are not static, such as a debug build
set -euo pipefail
shopt -s inherit_errexit
umask 022
export LC_ALL=C TZ=UTC

give_up() {
    echo "error: $*" >&2
    exit 1
}

(($# == 2)) || give_up 'usage: packaging/dist.sh PROGRAMS OUT'
programs=$(realpath -m "$1") out=$(realpath -m "$2")
revision=${REVISION:-1} maintainer=${MAINTAINER:-The keyvouch project}
names=(keyvouch keyvouch-helper) on_node=(keyvouch-helper keyvouch-node)
cd "$(dirname "$0")/.."

for need in dpkg-deb:dpkg rpmbuild:rpm readelf:binutils; do
    command -v "${need%:*}" >/dev/null || give_up "there is no ${need%:*}; install the package ${need#*:}"
done
[[ $revision =~ ^[0-9][0-9A-Za-z.]*$ ]] || give_up "REVISION is '$revision'; give a number"
arch=$(uname -m)
case $arch in
x86_64) deb_arch=amd64 ;;
aarch64) deb_arch=arm64 ;;
*) give_up "packages are made on x86_64 and aarch64, not on $arch" ;;
esac

release=$(cargo pkgid --locked -p keyvouch | sed 's/.*[#@]//')
# Both package managers sort 1.0.0~rc.1 before 1.0.0.
version=${release//-/\~}
for name in keyvouch "${on_node[@]}"; do
    [[ -x $programs/$name ]] || give_up "there is no $programs/$name; run 'make release'"
    said=$("$programs/$name" --version)
    [[ $said == "$name $release" ]] || give_up "$programs has $said, but this source is $release; run 'make release'"
done

# Prints the oldest glibc version that a program runs with, or nothing if it is static.
glibc_of() {
    readelf --wide --version-info "$programs/$1" |
        sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort -V | tail -n 1
}

for name in "${on_node[@]}"; do
    [[ -z $(glibc_of "$name") || ${DYNAMIC-} ]] ||
        give_up "$programs/$name is not static; run 'make release-helper', or set DYNAMIC=yes"
done

# Build this before setting SOURCE_DATE_EPOCH, which would make cargo rebuild the C libraries.
cargo build --locked --workspace --example manuals

SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

# Adds the remaining files to the manuals in $work/NAME, laid out as under /usr or /usr/local.
lay_out() {
    local name=$1 tree=$work/$1 doc=$work/$1/share/doc/$1 page
    install -D -m 755 "$programs/$name" "$tree/bin/$name"
    gzip -9n "$tree"/share/man/man1/*
    install -D -m 644 -t "$doc" README.md CHANGELOG.md LICENSE-*
    for page in docs/*.md docs/*/*.md; do
        install -D -m 644 "$page" "$doc/$page"
    done
    packaging/notices.sh "$name" "$(glibc_of "$name")" >"$doc/copyright"
    if [[ $name == keyvouch ]]; then
        install -D -m 644 -t "$tree/lib/systemd/system" keyservice/deploy/keyvouch.service
        install -m 644 -t "$doc" keyservice/deploy/alerts.yml
    else
        install -m 755 -t "$tree/bin" "$programs/keyvouch-node"
    fi
}

# Builds a tarball to unpack in /usr/local.
tarball() {
    local top=$1-$release-linux-$arch
    cp -a "$work/$1" "$work/$top"
    find "$work/$top" -name '*.service' -exec sed -i 's,=/usr/bin/,=/usr/local/bin/,' {} +
    tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
        -c "$top" | gzip -n >"$work/out/$top.tar.gz"
}

deb() {
    local name=$1 root=$work/deb-$1 glibc
    glibc=$(glibc_of "$name")
    mkdir -p "$root/DEBIAN"
    cp -a "$work/$name" "$root/usr"
    mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
    install -m 755 -t "$root/DEBIAN" "packaging/$name"/{postinst,prerm}
    (cd "$root" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
    {
        printf '%s\n' "Package: $name" "Version: $version-$revision" "Architecture: $deb_arch" \
            "Maintainer: $maintainer" "Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f 1)" \
            'Section: admin' 'Priority: optional'
        [[ -z $glibc ]] || echo "Depends: libc6 (>= $glibc), libgcc-s1"
        [[ $name != keyvouch ]] || echo 'Recommends: keyvouch-helper, openssh-client'
        sed '1s/^/Description:/; s/^\(Description:\)\?/& /' "packaging/$name/description"
    } >"$root/DEBIAN/control"
    find "$root" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +
    dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" \
        "$work/out/${name}_$release-${revision}_$deb_arch.deb" >/dev/null
}

rpm() {
    local name=$1 top=$work/rpm-$1
    rpmbuild -bb --quiet packaging/rpm.spec --define "_topdir $top" --define "_tmppath $top" \
        --define "_dbpath $top/db" --define "_rpmdir $work/out" \
        --define "_rpmfilename $name-$release-$revision.$arch.rpm" \
        --define "program $name" --define "program_version $version" --define "revision $revision" \
        --define "maintainer ${maintainer//%/%%}" --define "tree $work/$name" \
        --define "parts $PWD/packaging/$name"
}

"${CARGO_TARGET_DIR:-target}/debug/examples/manuals" "$work"
for name in "${names[@]}"; do
    lay_out "$name"
    tarball "$name"
    deb "$name"
    rpm "$name"
done
for name in "${on_node[@]}"; do install -m 755 "$programs/$name" "$work/out/$name-$release-linux-$arch"; done
(cd "$work/out" && sha256sum keyvouch* >SHA256SUMS)

mkdir -p "$out"
mv -f -t "$out" "$work"/out/*
sed "s,^[^ ]*  ,," "$out/SHA256SUMS"
echo "These are in $out, with SHA256SUMS."
