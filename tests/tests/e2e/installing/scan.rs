//! `scan`: every source of keys, hostile home directories, and the saved report.

use keyvouch_tests::{Key, Machine, Run};
use serde_json::Value;

use super::fleet::{CONFIG, Fleet};

/// Each stray as `ACCOUNT live|inert SOURCE`, sorted.
fn summary(scan: &Value) -> Vec<String> {
    let scan: keylist::scan::Scan = serde_json::from_value(scan.clone()).unwrap();
    let row = |stray: &keylist::scan::Stray| {
        format!("{} {} {}", stray.account, if stray.live { "live" } else { "inert" }, stray.source)
    };
    let mut rows: Vec<_> = scan.strays.iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn it_finds_files_match_blocks_authorities_and_another_command() {
    let Some(Fleet { machine, in_file, .. }) = &mut Fleet::new() else { return };
    let [command, user] = machine.key_dir_command();
    let line = format!("from=\"10.0.0.0/8\",no-pty {} ann's laptop", Key::numbered(1));
    machine.authorize("ann", "authorized_keys2", &format!("# old\n\n{line}\r"));
    machine.authorize("ann", "authorized_keys.d/ignition", &Key::numbered(2));
    machine.authorize("bob", "authorized_keys", &Key::numbered(3));
    machine.write("/etc/ssh/keys/2002", &Key::numbered(4));
    machine.write("/etc/ssh/ca.pub", &Key::numbered(5));
    let bob =
        "Match User bob\nAuthorizedKeysFile /etc/ssh/keys/%U\nTrustedUserCAKeys /etc/ssh/ca.pub\n";
    machine.configure("50.conf", bob);

    let mut expected = vec![
        "ann inert /home/ann/.ssh/authorized_keys.d/ignition:1",
        "ann live /home/ann/.ssh/authorized_keys2:3",
        "ann live /home/ann/.ssh/authorized_keys:1",
        "bob inert /home/bob/.ssh/authorized_keys:1",
        "bob live /etc/ssh/ca.pub:1",
        "bob live /etc/ssh/keys/2002:1",
    ];
    let scan = machine.scan();
    assert_eq!(summary(&scan), expected);
    assert_eq!(
        (&scan["node"], &scan["wired"], &scan["gaps"][0]),
        (&"web-1".into(), &false.into(), &Value::Null)
    );
    let has =
        |line: String| scan["strays"].as_array().unwrap().iter().any(|stray| stray["line"] == line);
    assert!(has(line) && has(format!("cert-authority,principals=\"bob\" {}", Key::numbered(5))));
    assert!(machine.helper("scan -o text").ok().contains(&in_file.fingerprint()));

    machine.boot(&["-o", command, "-o", user]);
    expected[0] = "ann live command /usr/local/bin/ssh-key-dir";
    expected.sort_unstable();
    assert_eq!(summary(&machine.scan()), expected);
}

#[test]
fn a_key_is_live_exactly_when_sshd_takes_it() {
    let Some(mut machine) = Machine::new() else { return };
    let (anns, bobs, roots) = (Key::ed25519(), Key::ed25519(), Key::ed25519());
    // Wildcards work from OpenSSH 10.0, and a file name need not be UTF-8.
    machine.authorize("ann", "keys/x", &anns.line());
    machine.sh("mv ~ann/.ssh/keys/{x,$'\\xff'}").ok();
    machine.authorize("bob", "authorized_keys", &bobs.line());
    machine.sh("chmod 777 ~bob/.ssh").ok();
    machine.write("/etc/ssh/root-keys", &roots.line());
    let root = "Match User root Address 127.0.0.0/8\nAuthorizedKeysFile /etc/ssh/root-keys\n";
    machine.configure(
        "50.conf",
        &format!("AuthorizedKeysFile .ssh/authorized_keys .ssh/keys/*\n{root}"),
    );
    let rows = summary(&machine.scan());
    for (account, key) in [("ann", &anns), ("bob", &bobs), ("root", &roots)] {
        let is_live = rows.iter().any(|row| row.starts_with(&format!("{account} live")));
        assert_eq!(is_live, machine.admits(account, key), "{account}: {rows:?}");
    }
}

#[test]
fn a_key_that_works_only_for_an_excepted_network_or_a_quoted_group_is_live() {
    let Some(Fleet { machine, in_file, .. }) = &mut Fleet::new() else { return };
    machine.sh("echo 'domain users:x:3000:ann' >>/etc/group").ok();
    let inside = "Match Address *,!127.0.0.0/8\nPubkeyAuthentication no\n";
    machine.configure("50.conf", &format!("AllowGroups root \"domain users\"\n{inside}"));
    assert!(machine.admits("ann", in_file));
    let scan = machine.scan();
    assert_eq!(summary(&scan), ["ann live /home/ann/.ssh/authorized_keys:1"]);
    assert!(scan["gaps"][0].as_str().unwrap().starts_with("ann: a Match block limits"));
}

#[test]
fn a_hostile_home_leaks_nothing_hangs_nothing_and_hides_nobody() {
    let Some(Fleet { machine, .. }) = &Fleet::new() else { return };
    machine.write("/etc/secret", &format!("{} hunter2\n", Key::numbered(1)));
    machine.authorize("bob", "authorized_keys.d/loud", &format!("{} \x1b[2J", Key::numbered(2)));
    let traps = "chmod 600 /etc/secret; cd ~bob/.ssh; ln -s /etc/secret authorized_keys; \
        mkfifo authorized_keys2; cd authorized_keys.d; ln -s /dev/zero zero; ln -s loop loop; \
        ln -s /etc/passwd passwd; ln -s /etc/ssh/ssh_host_ed25519_key host; mkdir folder; \
        truncate -s 100G vast; chown -hR bob: ~bob/.ssh";
    machine.sh(traps).ok();
    let scan = machine.scan();
    let expected = [
        "ann live /home/ann/.ssh/authorized_keys:1",
        "bob inert /home/bob/.ssh/authorized_keys.d/loud:1",
    ];
    assert_eq!(summary(&scan), expected);
    assert_eq!(
        scan["gaps"],
        serde_json::json!(["/home/bob/.ssh/authorized_keys.d/vast: only 16 MiB were read"])
    );
    assert!(!machine.helper("scan -o text").ok().contains('\x1b'));
}

#[test]
fn a_home_on_a_dead_mount_is_a_gap_that_stops_an_exclusive_install() {
    let Some(fleet) = Fleet::new() else { return };
    fleet.import(&fleet.in_file);
    // A FUSE file system whose server never answers.
    let mount = "exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0,\
                 allow_other dead /home/bob/.ssh; keyvouch-helper install --exclusive";
    fleet.machine.sh(mount).fails_with("perhaps others: the key files of bob could not be read");
}

#[test]
fn a_saved_scan_is_bounded_fair_and_tells_the_agent_what_it_cannot_read() {
    let Some(Fleet { machine, .. }) = &Fleet::new() else { return };
    machine.helper("install").ok();
    let flood = |padding: usize| {
        let line = |number| format!("{} {}", Key::numbered(number), "x".repeat(padding));
        Vec::from_iter((0..600).map(line)).join("\n")
    };
    machine.authorize("root", "authorized_keys", &Key::numbered(1000));
    for padding in [1, 4000] {
        machine.authorize("bob", "authorized_keys", &flood(padding));
        assert_eq!(machine.helper("scan --save").ok(), "");
        let saved = machine.read("/var/lib/keyvouch/scan");
        let scan: keylist::scan::Scan = serde_json::from_str(&saved).unwrap();
        assert!(saved.len() < 1 << 20 && scan.strays.len() <= keylist::scan::MOST_REPORTED);
        assert!(scan.wired && scan.strays.iter().any(|stray| stray.account == "root"));
        assert!(scan.gaps[0].starts_with(&format!("{} more keys", 602 - scan.strays.len())));
    }
    assert_eq!(machine.sh("stat -c %U /var/lib/keyvouch/scan").ok(), "keyvouch\n");

    machine.sh(&format!("chmod 600 {CONFIG}")).ok();
    let reads_krl = || machine.helper("status -o json").json()["krl"]["read_by_sshd"].clone();
    assert_eq!(reads_krl(), true);
    machine.sh("rm /var/lib/keyvouch/scan").ok();
    assert_eq!(reads_krl(), Value::Null);
}

#[test]
fn a_key_in_a_file_that_a_shared_group_can_write_is_inert() {
    let Some(Fleet { machine, in_file, .. }) = &Fleet::new() else { return };
    let file = "/home/ann/.ssh/authorized_keys";
    machine.sh(&format!("echo staff:x:3000:ann,bob >>/etc/group; chmod g+w {file}")).ok();
    assert_eq!(summary(&machine.scan()), [format!("ann live {file}:1")]);
    for group in ["staff", "bob"] {
        machine.sh(&format!("chgrp {group} {file}")).ok();
        assert!(!machine.admits("ann", in_file));
        assert_eq!(summary(&machine.scan()), [format!("ann inert {file}:1")]);
    }
}

#[test]
fn blanks_that_sshd_skips_inside_a_key_do_not_hide_it() {
    let Some(Fleet { machine, .. }) = &Fleet::new() else { return };
    let key = Key::ed25519();
    machine.authorize("bob", "authorized_keys", &key.line().replacen(" AA", " \x0bA\x0cA", 1));
    assert!(machine.admits("bob", &key));
    assert_eq!(machine.scan()["strays"][1]["line"], key.line());
}

#[test]
fn an_imported_authority_admits_only_the_certificates_that_sshd_did() {
    let Some(Fleet { machine, service, .. }) = &mut Fleet::new() else { return };
    let [ca, bobs, nameless] = [(); 3].map(|()| Key::ed25519());
    bobs.certify(&ca, "bob");
    machine.sh(&format!("ssh-keygen -s {} -I test {}", ca.private.display(), nameless.file())).ok();
    machine.write("/etc/ssh/ca.pub", &ca.line());
    machine.configure("50.conf", "TrustedUserCAKeys /etc/ssh/ca.pub\n");
    let admitted = |machine: &Machine| {
        [("bob", &bobs), ("root", &bobs), ("root", &nameless)]
            .map(|(a, key)| machine.admits(a, key))
    };
    assert_eq!(admitted(machine), [true, false, false]);

    let scan = machine.helper("scan").ok();
    service.command().args(["import", "prod", "-"]).run_with(scan.as_bytes()).ok();
    machine.configure("50.conf", "");
    machine.helper("install").ok();
    assert_eq!(admitted(machine), [true, false, false]);
}

#[test]
fn adopting_a_key_that_a_match_block_limits_needs_options_that_say_the_same() {
    let Some(Fleet { machine, service, in_file, .. }) = &mut Fleet::new() else { return };
    machine.configure("50.conf", "Match Address *,!127.0.0.0/8\nAuthorizedKeysFile none\n");
    machine.sh("keyvouch-helper scan --save; keyvouch-helper sync").ok();
    let adopt = ["drift", "prod", "--adopt", &in_file.fingerprint(), "--dry-run"];
    service
        .cli(&adopt)
        .fails_with("on web-1, a Match block limits where the keys of ann work from");
    let limited = service.cli(&[&adopt[..], &["--options", "from=\"127.0.0.0/8\""]].concat()).ok();
    assert!(limited.contains("from=\"127.0.0.0/8\""), "{limited}");
}
