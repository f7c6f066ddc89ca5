//! The shipped helper on systems unlike the one that built it. Their C libraries are conda-forge's
//! copies of CentOS 7's and AlmaLinux 8's, so these need `micromamba`.

use std::fs;
use std::path::Path;
use std::process::Command;

use keyvouch_tests::{Key, Ran, Run, Service, node_programs, root_or_skip, scratch};
use serde_json::json;
use tempfile::TempDir;

/// A root with the helper, and a hosts file that calls the service `keys.test`.
struct System(TempDir);

impl System {
    fn new(service: &Service) -> Self {
        let system = Self(scratch());
        let at = |path| system.0.path().join(path);
        for folder in ["dev", "etc", "proc", "lib64", "usr/bin"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        Command::new("cp").args(node_programs()).arg(at("usr/bin")).run().ok();
        let (address, _) = service.address().rsplit_once(':').unwrap();
        fs::write(at("etc/hosts"), format!("{address} keys.test\n")).unwrap();
        fs::write(at("etc/nsswitch.conf"), "passwd: files\nhosts: files\n").unwrap();
        fs::write(at("etc/passwd"), "keyvouch:x:990:990::/var/lib/keyvouch:/bin/false\n").unwrap();
        system
    }

    /// Adds this glibc's libraries and its `getent`.
    fn add_glibc(&self, version: &str) {
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("glibc-{version}"));
        let arch = std::env::consts::ARCH;
        let sysroot = prefix.join(format!("{arch}-conda-linux-gnu/sysroot"));
        if !sysroot.exists() {
            let package = format!("sysroot_linux-{}={version}", arch.replace("x86_", ""));
            let mut create = Command::new("micromamba");
            create.args(["create", "-qy", "-c", "conda-forge", &package, "-p"]).arg(&prefix);
            create.run().ok();
        }
        let script = "cp -a lib64/*.so* $0/lib64; cp usr/bin/getent $0/usr/bin; ln -s lib64 $0/lib";
        Command::new("sh").args(["-ec", script]).arg(self.0.path()).current_dir(sysroot).run().ok();
    }

    fn helper(&self, arguments: &str) -> Ran {
        let script = "mount -t proc proc proc; touch dev/null; mount --bind /dev/null dev/null; \
                      exec chroot . /usr/bin/keyvouch-helper \"$@\"";
        let mut helper = Command::new("unshare");
        helper.args(["--mount", "sh", "-ec", script, "sh"]).args(arguments.split(' '));
        helper.current_dir(&self.0).run()
    }

    fn follows_a_grant_and_a_revocation(&self, service: &Service) {
        let (_, port) = service.address().rsplit_once(':').unwrap();
        let (token, key) = (service.join_token("prod", json!({})), Key::ed25519());
        self.helper(&format!("enroll https://keys.test:{port} --token {token} --name web-1")).ok();
        let state = fs::metadata(self.0.path().join("var/lib/keyvouch")).unwrap();
        assert_eq!(std::os::unix::fs::MetadataExt::uid(&state), 990);

        let look_up = || {
            self.helper("sync").ok();
            self.helper(&format!("keys -- ann {}", key.line())).ok()
        };
        service.grant(&key, json!({ "account": "ann" }));
        assert!(look_up().contains(&key.line()));
        service.revoke(&key.line());
        assert_eq!(look_up(), "");
    }
}

#[test]
#[ignore = "needs the shipped helper; run by `make test-packages`"]
fn the_helper_works_beside_the_c_libraries_of_rhel_7_and_8() {
    for version in ["2.17", "2.28"].into_iter().filter(|_| root_or_skip()) {
        let service = Service::with_prod(json!({}));
        let system = System::new(&service);
        system.add_glibc(version);
        system.follows_a_grant_and_a_revocation(&service);
    }
}

#[test]
#[ignore = "needs the shipped helper; run by `make test-packages`"]
fn the_helper_works_with_no_c_library_and_then_loads_no_module() {
    let true = root_or_skip() else { return };
    let service = Service::with_prod(json!({}));
    let system = System::new(&service);
    system.follows_a_grant_and_a_revocation(&service);
    fs::write(system.0.path().join("etc/nsswitch.conf"), "hosts: myhostname files\n").unwrap();
    system.helper("sync").fails_with("with myhostname; install `getent`");
}
