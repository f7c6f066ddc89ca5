//! The helper's package, from its install through an upgrade to its removal.

use std::sync::atomic::{AtomicUsize, Ordering};

use keyvouch_tests::{Key, Run, Service, eventually};
use serde_json::json;

use super::{Format, Host};

const HELPER: &str = "keyvouch-helper";

impl Host {
    /// A listing of every file that decides who can log in and what starts at boot.
    fn wiring(&self) -> String {
        let places = "/etc/ssh /etc/pam.d /etc/systemd/system /root/.ssh";
        self.sh(&format!("find {places} -printf '%p %m %l\\n' -type f -exec cksum {{}} + | sort"))
    }

    fn authorize(&self, key: &Key) {
        self.machine.write("/root/.ssh/authorized_keys", &format!("{}\n", key.line()));
    }

    /// Enrols and wires the node. Returns a key that only keyvouch admits as root.
    fn join(&self, service: &Service, url: &str) -> Key {
        let (key, token) = (Key::ed25519(), service.join_token("prod", json!({})));
        service.grant(&key, json!({ "account": "root" }));
        self.sh(&format!("{HELPER} enroll {url} --token {token}; {HELPER} install"));
        key
    }
}

fn install_upgrade_and_remove(format: Format) {
    let Some(mut host) = Host::new(format, &[]) else { return };
    let (service, in_file) = (Service::with_prod(json!({})), Key::ed25519());
    host.authorize(&in_file);
    let blank = host.wiring();

    host.install(HELPER, 1);
    assert_eq!(host.wiring(), blank);
    assert!(host.machine.admits("root", &in_file));

    let granted = host.join(&service, &service.url);
    let wired = host.wiring();
    let logins = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| {
            eventually("logins are running", || logins.load(Ordering::Relaxed) > 0);
            host.install(HELPER, 2);
        });
        // Lookups run far more often than logins can, to catch any moment without a helper.
        let lookups = scope.spawn(|| {
            let look_up = format!("{HELPER} keys -- root {} | grep -q ssh-", granted.line());
            host.sh(&format!("until [ -e /run/upgraded ]; do {look_up}; done"));
        });
        let mut all_got_in = true;
        while !upgrade.is_finished() {
            all_got_in &= host.machine.ssh("root", &granted).arg("true").run().succeeded();
            logins.fetch_add(1, Ordering::Relaxed);
        }
        host.machine.write("/run/upgraded", "");
        assert!(all_got_in && upgrade.join().is_ok() && lookups.join().is_ok());
    });
    assert_eq!(host.wiring(), wired);
    for unit in ["keyvouch-agent", "keyvouch-enforce"] {
        eventually(&format!("{unit} runs the new helper"), || host.is_current(unit));
    }

    host.sh("rm /root/.ssh/authorized_keys");
    host.remove(HELPER).fails_with("nobody could get in");
    assert!(host.machine.admits("root", &granted));

    host.authorize(&in_file);
    host.remove(HELPER).ok();
    assert_eq!(host.wiring(), blank);
    assert_eq!(host.sh("find /usr -name '*keyvouch*'; pgrep keyvouch || true"), "");
    assert!(host.machine.admits("root", &in_file) && !host.machine.admits("root", &granted));
    host.machine.boot();
    assert!(host.machine.admits("root", &in_file));

    // Removing the package kept the enrolment.
    host.install(HELPER, 2);
    host.sh(&format!("{HELPER} install"));
    assert!(host.machine.admits("root", &granted));
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_deb_is_installed_upgraded_and_removed_and_no_login_fails() {
    install_upgrade_and_remove(Format::Deb);
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_rpm_is_installed_upgraded_and_removed_and_no_login_fails() {
    install_upgrade_and_remove(Format::Rpm);
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn a_node_that_runs_another_copy_is_left_alone_until_it_is_moved_to_the_package() {
    let Some(host) = Host::new(Format::Deb, &[]) else { return };
    let service = Service::with_prod(json!({}));
    host.machine.add_programs("/usr/local/bin");
    let granted = host.join(&service, &service.url);
    let wired = host.wiring();
    assert!(host.install(HELPER, 1).contains("sshd goes on running /usr/local/bin/"));
    assert_eq!(host.wiring(), wired);
    host.remove(HELPER).ok();
    assert_eq!(host.wiring(), wired);
    assert!(host.machine.admits("root", &granted));

    host.install(HELPER, 1);
    host.sh("/usr/bin/keyvouch-helper install; rm /usr/local/bin/keyvouch-{helper,node}");
    assert!(host.machine.admits("root", &granted));
    eventually("the agent is the package's", || host.is_current("keyvouch-agent"));
    host.authorize(&Key::ed25519());
    host.remove(HELPER).ok();
    assert_eq!(host.sh("grep -Rl keyvouch /etc/{ssh,pam.d,systemd} || true"), "");
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn an_upgrade_starts_new_units_and_leaves_off_those_that_were_turned_off() {
    let Some(host) = Host::new(Format::Deb, &[]) else { return };
    let service = Service::with_prod(json!({}));
    host.install(HELPER, 1);
    host.join(&service, &service.url);
    // As if the old release had lacked this timer, and had different text in a unit.
    host.sh("systemctl disable --now keyvouch-enforce keyvouch-scan.timer; cd /etc/systemd/system
        rm keyvouch-scan.timer; echo '# old' >>keyvouch-enforce.service; systemctl daemon-reload");
    host.install(HELPER, 2);
    let state = |unit| host.sh(&format!("systemctl show -P UnitFileState,ActiveState {unit}"));
    assert_eq!(state("keyvouch-enforce"), "inactive\ndisabled\n");
    assert_eq!(state("keyvouch-scan.timer"), "active\nenabled\n");
    assert!(!host.sh("systemctl cat keyvouch-enforce").contains("# old"));

    // Without install.json, the node looks as if it was wired by hand.
    host.sh("rm /etc/keyvouch/install.json");
    host.install(HELPER, 2);
    eventually("the agent runs the new helper", || host.is_current("keyvouch-agent"));
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_package_can_be_removed_after_sshd_was() {
    let Some(host) = Host::new(Format::Deb, &[]) else { return };
    let service = Service::with_prod(json!({}));
    host.install(HELPER, 1);
    host.join(&service, &service.url);
    host.sh("dpkg --remove openssh-server");
    host.remove(HELPER).ok();
    assert_eq!(host.sh("grep -Rl keyvouch /etc/{ssh,pam.d,systemd} || true"), "");
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_package_comes_and_goes_in_an_image_that_has_no_proc() {
    let Some(host) = Host::new(Format::Deb, &[]) else { return };
    let script = format!(
        "mount -t tmpfs none /proc; mount -t tmpfs none /run; \
         dpkg -i /srv/1/{HELPER}_*.deb; dpkg --purge {HELPER}"
    );
    let ran = host.machine.sh(&format!("unshare --mount sh -ec '{script}'"));
    assert!(ran.succeeded() && ran.stderr.is_empty(), "{ran:#?}");
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn accounts_groups_and_hosts_that_only_nss_modules_know_are_found() {
    let modules = ["libnss-extrausers", "libnss-myhostname"];
    let Some(host) = Host::new(Format::Deb, &modules) else { return };
    let service = Service::at("127.0.0.1:7422", keyvouch_tests::scratch(), &[]).and_prod(json!({}));
    let sources = "passwd: files extrausers\ngroup: files extrausers\nhosts: myhostname\n";
    host.machine.write("/etc/nsswitch.conf", sources);
    host.machine.write(
        "/var/lib/extrausers/passwd",
        "ann:*:5001:5001::/home/ann:/bin/sh\n123456:*:5003:5002::/home/123456:/bin/sh\n",
    );
    host.machine.write("/var/lib/extrausers/group", "ann:x:5001:\ndomain users:x:5002:ann\n");
    // Ann can read her key file and log in only through that second group.
    let in_file = Key::ed25519();
    host.machine.write("/home/ann/.ssh/authorized_keys", &format!("{}\n", in_file.line()));
    host.machine.write("/etc/ssh/sshd_config.d/groups.conf", "AllowGroups root \"domain*\"\n");
    host.sh("chown root:5002 /home/ann; chmod 750 /home/ann; systemctl restart ssh");
    assert!(host.machine.admits("ann", &in_file));

    host.install(HELPER, 1);
    let granted = host.join(&service, "https://keys.localhost:7422");
    assert!(host.machine.admits("root", &granted));
    // Like SSSD by default, this `getent` lists no accounts but finds them by name.
    let unlisting = "#!/bin/sh\n[ $# = 1 ] || exec /usr/bin/getent \"$@\"\n";
    host.machine.write("/usr/local/bin/getent", unlisting);
    host.machine.write("/home/123456/.ssh/authorized_keys", &format!("{}\n", Key::numbered(1)));
    let scan = host.sh(&format!("chmod +x /usr/local/bin/getent; {HELPER} scan"));
    assert!(scan.contains(&in_file.line()) && scan.contains(&Key::numbered(1)), "{scan}");
    // Only the agent, in its sandbox, can confirm this.
    service.cli(&["revoke", granted.file(), "--wait"]).ok();
    assert!(host.remove(HELPER).ok().contains("there is still a way in to: 123456, ann"));
}
