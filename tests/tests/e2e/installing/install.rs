//! `install` and `uninstall` on each kind of machine.

use keyvouch_tests::{Key, Machine, Service, eventually};
use serde_json::json;

use super::fleet::{CONFIG, DROP_IN, Fleet};

#[test]
fn install_wires_a_node_once_and_uninstall_puts_every_byte_back() {
    let Some(Fleet { machine, service, in_file, granted, .. }) = Fleet::new() else { return };
    let before = machine.snapshot();
    let plan = machine.helper("install --dry-run").ok();
    assert!(
        plan.contains("AuthorizedKeysCommand /usr/local/bin/keyvouch-helper keys -- %u"),
        "{plan}"
    );
    assert_eq!(machine.snapshot(), before);
    assert!(!machine.sh("id keyvouch").succeeded() && !machine.admits("ann", &granted));

    machine.sh("umask 077; keyvouch-helper install").ok();
    assert!(machine.admits("ann", &granted) && machine.admits("ann", &in_file));
    assert!(!machine.admits("bob", &granted));
    assert_eq!(machine.sh("find /var/lib/keyvouch ! -user keyvouch").ok(), "");
    let pam = machine.read("/etc/pam.d/sshd");
    let first = pam.lines().find(|line| line.starts_with("session")).unwrap();
    assert!(first.ends_with("/usr/local/bin/keyvouch-helper hook") && pam.starts_with("#%PAM"));
    let timer = machine.read("/etc/systemd/system/timers.target.wants/keyvouch-scan.timer");
    assert_eq!(timer, include_str!("../../../../sshd-config/systemd/keyvouch-scan.timer"));
    let (installed, calls) = (machine.snapshot(), machine.read("/var/calls"));
    assert!(calls.contains("systemctl restart keyvouch-repair.service keyvouch-agent.service"));

    assert!(machine.helper("install").ok().contains("Already installed"));
    assert_eq!((machine.snapshot(), machine.read("/var/calls")), (installed, calls));

    // A revoked key stays in the key file, but is still refused.
    let leaver = Key::ed25519();
    machine.authorize("bob", "authorized_keys", &leaver.line());
    assert!(machine.admits("bob", &leaver));
    service.revoke(&leaver.line());
    // The node has not heard of the revocation until `uninstall` asks.
    machine.helper("uninstall").fails_with("add --force").fails_with(&leaver.fingerprint());
    assert!(!machine.admits("bob", &leaver));
    // The KRL tells even where the cache is gone.
    machine
        .sh("rm -r /var/lib/keyvouch/cache; keyvouch-helper uninstall")
        .fails_with("add --force");
    assert!(!machine.admits("bob", &leaver) && machine.admits("ann", &granted));
    let plan = machine.helper("uninstall --dry-run --force").ok();
    assert!(plan.contains("will work again") && plan.contains(&leaver.fingerprint()), "{plan}");
    machine.sh("rm ~bob/.ssh/authorized_keys").ok();

    machine.helper("uninstall").ok();
    assert_eq!(machine.snapshot(), before);
    assert!(machine.admits("ann", &in_file) && !machine.admits("ann", &granted));
    assert!(machine.read("/var/calls").contains("systemctl stop keyvouch-repair.service"));
    assert!(machine.helper("uninstall").ok().contains("Nothing to put back"));
}

#[test]
fn without_include_or_systemd_marked_lines_go_in_and_later_edits_outlive_them() {
    let Some(Fleet { machine, in_file, granted, .. }) = &mut Fleet::new() else { return };
    let block = "Match User ann\\n  AuthorizedKeysFile .ssh/authorized_keys";
    machine
        .sh(&format!(
            "sed -i /^Include/d {CONFIG}; printf '{block}' >>{CONFIG}; chmod 600 {CONFIG}"
        ))
        .ok();
    machine.boot(&[]);
    machine.sh("rm -r /run/systemd; for f in $(type -P systemd-sysusers); do mount --bind /dev/null $f; done").ok();
    let before = machine.read(CONFIG);

    assert!(machine.helper("install").ok().contains("There is no systemd"));
    assert!(machine.admits("ann", granted) && machine.admits("ann", in_file));
    machine.helper("install --exclusive --force").ok();
    assert!(machine.admits("ann", granted) && !machine.admits("ann", in_file));
    assert_eq!(machine.sh("ls /etc/ssh/sshd_config.d/* /var/calls").stdout, "");

    machine.sh(&format!("sed -i 's/^PidFile.*/&\\nUseDNS no/' {CONFIG}")).ok();
    machine.helper("uninstall").ok();
    assert_eq!(machine.read(CONFIG), before.replace("PidFile none", "PidFile none\nUseDNS no"));
    assert_eq!(machine.sh(&format!("stat -c %a {CONFIG}")).ok(), "600\n");
    assert!(machine.admits("ann", in_file));
}

#[test]
fn a_node_that_is_wired_before_it_enrols_keeps_its_key_files_working() {
    let Some(machine) = Machine::new() else { return };
    let (service, old, new) = (Service::with_prod(json!({})), Key::ed25519(), Key::ed25519());
    machine.authorize("ann", "authorized_keys", &old.line());
    machine.enable_selinux(true);
    assert!(machine.helper("install").ok().contains("not enrolled yet"));
    assert!(machine.read("/var/calls").starts_with(
        "semanage fcontext -a -t var_auth_t /var/lib/keyvouch(/.*)?\nrestorecon -R /var/lib/keyvouch\n"
    ));
    assert!(machine.admits("ann", &old));
    machine.helper("install --exclusive").fails_with("not enrolled");

    service.grant(&new, json!({ "account": "ann" }));
    machine.enroll(&service, "");
    assert!(machine.admits("ann", &new));
}

#[test]
fn the_policy_module_is_loaded_once_and_also_where_the_label_is_there_already() {
    let Some(machine) = Machine::new() else { return };
    machine.enable_selinux(true);
    machine.helper("install").ok();
    machine.sh("mv /usr/local/sbin/{semanage,semodule}").ok();
    machine.helper("doctor").fails_with("policy module is not loaded");
    machine.sh("for f in $(type -P semanage); do mount --bind /dev/null $f; done").ok();
    machine.write("/var/on-semodule", "cp $2 /var/module");
    machine.helper("install").ok();
    assert_eq!(machine.read("/var/module"), include_str!("../../../../sshd-config/keyvouch.cil"));
    machine.helper("install").ok();
    assert_eq!(machine.read("/var/calls").matches("semodule").count(), 1);
}

#[test]
fn other_paths_reach_sshd_pam_and_the_units() {
    let Some(machine) = Machine::new() else { return };
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({ "account": "ann" }));
    let config = "--config /etc/keyvouch/other.toml";
    machine.enroll(&service, &format!("{config} --state-dir /var/lib/keyvouch-2"));
    machine.helper(&format!("{config} install")).ok();
    assert!(machine.admits("ann", &key));
    assert!(machine.read(DROP_IN).contains("RevokedKeys /var/lib/keyvouch-2/revoked.krl\n"));
    let unit = machine.read("/etc/systemd/system/keyvouch-sync.service");
    assert!(unit.contains(&format!("=/usr/local/bin/keyvouch-helper {config} sync\n")));
    assert!(
        unit.contains("=/var/lib/keyvouch-2\n") && unit.contains("=/etc/keyvouch/other.toml\n")
    );
    if machine.read(CONFIG).contains("UsePAM yes") {
        eventually("the hook has reported the login", || {
            machine.helper(&format!("{config} sync")).ok();
            service.get("/v1/logins").expect(200).to_string().contains(&key.fingerprint())
        });
    }
}

#[test]
fn an_existing_revocation_list_stays_in_force_and_ours_is_reported_as_unread() {
    let Some(Fleet { machine, in_file, granted, .. }) = &mut Fleet::new() else { return };
    machine.write("/etc/ssh/banned", &in_file.line());
    machine.configure("50-banned.conf", "RevokedKeys /etc/ssh/banned\n");
    let said = machine.helper("install").ok();
    assert!(
        said.contains("50-banned.conf:1 stays in place, so keyvouch's KRL is unread"),
        "{said}"
    );
    assert!(machine.admits("ann", granted) && !machine.admits("ann", in_file));
    assert_eq!(machine.scan()["reads_krl"], false);
}

#[test]
fn another_command_is_named_and_replaced_only_when_its_keys_are_granted() {
    for place in ["05-early.conf", "40-late.conf", "Match", "-o"] {
        let Some(mut fleet) = Fleet::new() else { return };
        let (served, [command, user]) = (Key::ed25519(), fleet.machine.key_dir_command());
        fleet.machine.authorize("ann", "authorized_keys.d/ignition", &served.line());
        match place {
            "-o" => fleet.machine.boot(&["-o", command, "-o", user]),
            "Match" => {
                fleet.machine.configure("50.conf", &format!("Match Group ann\n{command}\n{user}\n"))
            }
            file => fleet.machine.configure(file, &format!("{command}\n{user}\n")),
        }
        let (machine, before) = (&fleet.machine, fleet.machine.snapshot());
        machine.helper("install").fails_with("ssh-key-dir %u").fails_with(place);
        machine.helper("doctor").fails_with("ssh-key-dir %u").fails_with(place);
        machine.helper("install --replace-command").fails_with(&served.fingerprint());
        assert_eq!(machine.snapshot(), before);

        fleet.import(&served);
        machine.helper("install --replace-command").ok();
        assert!(
            [&served, &fleet.in_file, &fleet.granted].iter().all(|key| machine.admits("ann", key))
        );
        assert!(machine.helper("install").ok().contains("Already installed"));

        machine.helper("uninstall").ok();
        assert_eq!(machine.snapshot(), before);
        assert!(machine.admits("ann", &served) && !machine.admits("ann", &fleet.granted));
    }
}

#[test]
fn uninstall_stops_if_nobody_could_get_in_afterwards() {
    let Some(Fleet { machine, service, in_file, granted, .. }) = Fleet::new() else { return };
    machine.helper("install").ok();
    // None of these gives a shell: a revoked key, a file that sshd rejects, a forced command.
    service.revoke(&in_file.line());
    machine.helper("sync").ok();
    machine.authorize("bob", "authorized_keys", &Key::numbered(1));
    machine.sh("chmod 666 ~bob/.ssh/authorized_keys").ok();
    machine.authorize("root", "authorized_keys", &format!("command=\"true\" {}", Key::numbered(2)));
    machine.helper("uninstall").fails_with("nobody could get in");
    assert!(machine.admits("ann", &granted));

    machine.helper("uninstall --force").ok();
    assert!(!machine.admits("ann", &granted));
}

#[test]
fn root_wires_an_image_and_leaves_the_running_system_alone() {
    let Some(machine) = Machine::new() else { return };
    let before = machine.snapshot();
    let image = "mkdir -p /var/image/{etc,usr/bin,usr/lib/systemd}; cd /var/image; \
                 cp -a /etc/{ssh,pam.d,passwd,group,shadow} etc/; touch usr/lib/systemd/systemd";
    machine.sh(image).ok();
    machine
        .helper("install --root /var/image")
        .fails_with("copy keyvouch-helper to /var/image/usr/bin");
    machine.sh("touch /var/image/usr/bin/keyvouch-helper").ok();
    machine.helper("install --root /var/image").fails_with("copy keyvouch-node beside");
    machine.sh("touch /var/image/usr/bin/keyvouch-node").ok();
    machine.helper("install --root /var/image --exclusive").fails_with("--force");
    machine.sh("ln -s /etc/systemd /var/image/etc/systemd").ok();
    machine.helper("install --root /var/image").fails_with("leads out of /var/image");
    machine.sh("rm /var/image/etc/systemd").ok();

    machine.helper("install --root /var/image").ok();
    let shipped = include_str!("../../../../sshd-config/10-keyvouch.conf");
    let drop_in = machine.read(&format!("/var/image{DROP_IN}"));
    assert!(shipped.lines().all(|line| line.starts_with('#') || drop_in.contains(line)));
    let owner = machine.sh("stat -c %u /var/image/var/lib/keyvouch/revoked.krl").ok();
    assert!(
        machine.read("/var/image/etc/passwd").contains(&format!("keyvouch:x:{}:", owner.trim()))
    );
    let link = machine.sh("readlink /var/image/etc/systemd/system/*/keyvouch-agent.service").ok();
    assert_eq!(link, "/etc/systemd/system/keyvouch-agent.service\n");

    machine.helper("uninstall --root /var/image").ok();
    machine
        .sh("cd /var/image; diff -r {,/}etc/ssh; diff -r {,/}etc/pam.d; test ! -e etc/systemd")
        .ok();
    machine.sh("test ! -e /var/calls; test ! -e /var/lib/keyvouch; ! id keyvouch").ok();
    assert_eq!(machine.snapshot(), before);
}
