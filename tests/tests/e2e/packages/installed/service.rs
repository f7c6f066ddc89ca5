//! The service's package under its own unit, with the packaged helper as its node.

use keyvouch_tests::{Key, eventually};

use super::{Format, Host};

fn serve_upgrade_and_purge(format: Format) {
    let Some(mut host) = Host::new(format, &[]) else { return };
    let [ann, bob] = [(); 2].map(|()| Key::ed25519());
    host.machine.copy_in(&ann.public, "/root/ann.pub");
    host.machine.copy_in(&bob.public, "/root/bob.pub");
    let start = |host: &Host, verb: &str| {
        host.sh(&format!("systemctl {verb} keyvouch"));
        eventually("it serves", || host.machine.sh("keyvouch cluster list").succeeded());
    };

    host.install("keyvouch", 1);
    host.install("keyvouch-helper", 1);
    host.machine.boot();
    assert_eq!(host.sh("pgrep keyvouch || true; find /var/lib -name 'keyvouch*' -type d"), "");

    host.sh("echo 'KEYVOUCH_FLAGS=\"--url https://localhost:7422\"' >/etc/default/keyvouch");
    start(&host, "enable --now");
    host.sh("cd; keyvouch cluster create prod
        keyvouch key add prod --account root ann.pub
        keyvouch join-token create prod >join.token
        keyvouch-helper enroll https://localhost:7422 --token-file join.token
        keyvouch-helper install");
    assert!(host.machine.admits("root", &ann) && !host.machine.admits("root", &bob));
    host.sh("cd; keyvouch revoke ann.pub --wait");
    assert!(!host.machine.admits("root", &ann));

    assert!(host.install("keyvouch", 2).contains("systemctl restart keyvouch"));
    assert!(!host.is_current("keyvouch"));
    start(&host, "restart");
    assert!(host.is_current("keyvouch"));

    let keys = "cd /var/lib/keyvouch-server; cksum keys/root.key admin.token ca.pem";
    let before = host.sh(keys);
    assert!(host.remove("keyvouch").ok().contains("the keys and the database stay"));
    assert_eq!(host.sh("pgrep -x keyvouch || true; find /etc/systemd -name keyvouch.service"), "");

    host.install("keyvouch", 2);
    start(&host, "enable --now");
    assert_eq!(host.sh(keys), before);
    let add = |file| host.machine.sh(&format!("cd; keyvouch key add prod --account root {file}"));
    add("ann.pub").fails_with("revoked");
    add("bob.pub").ok();
    eventually("the node has the new key", || host.machine.admits("root", &bob));
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_debs_admit_and_revoke_together_and_a_purge_loses_nothing() {
    serve_upgrade_and_purge(Format::Deb);
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_rpms_admit_and_revoke_together_and_a_removal_loses_nothing() {
    serve_upgrade_and_purge(Format::Rpm);
}
