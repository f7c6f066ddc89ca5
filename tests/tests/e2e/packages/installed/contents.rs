//! The packages' contents and dependencies, as the packaging tools report them.

use std::process::Command;

use keyvouch_tests::{Run, eventually, scratch};

use super::{Format, Host, dist};

#[track_caller]
fn in_dist(script: &str) -> String {
    let mut shell = Command::new("bash");
    shell.args(["-eo", "pipefail", "-c", script]).current_dir(dist(1)).run().ok()
}

#[test]
#[ignore = "needs the packages; run by `make test-packages`"]
fn every_file_has_a_checksum_and_every_form_holds_the_same_programs() {
    let checked = in_dist("sha256sum --check SHA256SUMS | cut -d: -f1 | sort");
    assert_eq!(checked, in_dist("ls keyvouch* | sort"));
    assert_eq!(checked.lines().count(), 8);
    let helper = "keyvouch-helper";
    for (package, name) in [("keyvouch", "keyvouch"), (helper, helper), (helper, "keyvouch-node")] {
        let built = in_dist(&format!("sha256sum <{}", keyvouch_tests::binary(name).display()));
        for unpack in [
            format!("dpkg-deb --fsys-tarfile {package}_*.deb | tar -xO ./usr/bin/{name}"),
            format!("rpm2archive -n - <{package}-[0-9]*.rpm | tar -xO ./usr/bin/{name}"),
            format!("tar -xOf {package}-[0-9]*.tar.gz --wildcards '*/bin/{name}'"),
        ] {
            assert_eq!(in_dist(&format!("{unpack} | sha256sum")), built, "{unpack}");
        }
    }
}

#[test]
#[ignore = "needs the packages; run by `make test-packages`"]
fn the_helper_needs_no_library_and_the_service_no_newer_glibc_than_rhel_9_has() {
    let database = scratch();
    let requires = |name| {
        let rpm = format!("rpm --dbpath {}", database.path().display());
        in_dist(&format!("{rpm} -qp --requires {name}-[0-9]*.rpm"))
    };
    assert_eq!(in_dist("dpkg-deb --field keyvouch-helper_*.deb Depends").trim(), "");
    assert!(!requires("keyvouch-helper").contains(".so"));

    let depends = in_dist("dpkg-deb --field keyvouch_*.deb Depends");
    assert_eq!(depends, "libc6 (>= 2.34), libgcc-s1\n");
    assert!(requires("keyvouch").contains("libc.so.6(GLIBC_2.34)"));
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_tarballs_serve_from_usr_local_with_the_same_manuals_as_the_debs() {
    let Some(host) = Host::new(Format::Deb, &["man-db"]) else { return };
    let check = |prefix: &str| {
        assert!(host.sh("man keyvouch-key-add").contains("--break-glass"));
        assert!(host.sh("man keyvouch-helper-install").contains("--confirm-within"));
        host.machine.sh("man keyvouch-helper-as-user").fails_with("No manual entry");
        let complete = format!(
            "source {prefix}/share/bash-completion/completions/keyvouch
            COMP_WORDS=(keyvouch key add --bre) COMP_CWORD=3
            _keyvouch keyvouch --bre add; echo $COMPREPLY"
        );
        assert_eq!(host.sh(&complete), "--break-glass\n");
        let notices = host.sh(&format!("cat {prefix}/share/doc/keyvouch-helper/copyright"));
        assert!(notices.contains("\nrustls v") && !notices.contains("\nsqlx v"));
    };
    host.sh("dpkg -i /srv/1/*.deb; [ -z \"$(dpkg --verify keyvouch keyvouch-helper)\" ]");
    check("/usr");
    host.sh("dpkg --purge keyvouch keyvouch-helper");

    super::copy_all(&host.machine, &dist(1), "gz", "/srv/1");
    host.sh("for f in /srv/1/*.tar.gz; do
        tar -xf $f -C /usr/local --strip-components=1 --keep-directory-symlink --no-overwrite-dir
    done");
    check("/usr/local");
    host.sh("keyvouch-helper --version; systemctl enable --now keyvouch");
    eventually("it serves", || host.machine.sh("keyvouch cluster list").succeeded());
}
