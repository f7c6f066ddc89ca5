//! The names, paths and policies of other distributions, laid around a real sshd.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Run, eventually, scratch, skip};

use super::fleet::{CONFIG, Fleet};

fn reads_krl(Fleet { machine, service, .. }: &Fleet) -> bool {
    machine.helper("sync").ok();
    service.get("/v1/clusters/prod/nodes/web-1").expect(200)["krl_read_by_sshd"] == true
}

fn await_login_record(Fleet { machine, service, granted, .. }: &Fleet) {
    eventually("the hook has reported the login", || {
        machine.helper("sync").ok();
        service.get("/v1/logins").expect(200).to_string().contains(&granted.fingerprint())
    });
}

#[test]
fn a_listener_with_another_name_and_built_in_config_is_found_and_wired() {
    let Some(mut fleet) = Fleet::new() else { return };
    // As on Alpine, the listener is sshd.pam. This one also has another path compiled in.
    let elsewhere = "/var/ssh/sshd_config";
    let build = format!(
        "LC_ALL=C sed s,{CONFIG},{elsewhere},g /usr/local/sbin/sshd >/usr/local/sbin/sshd.pam; \
         chmod 755 /usr/local/sbin/sshd.pam; cp /etc/pam.d/sshd{{,.pam}}; \
         mkdir /var/ssh; grep -v ^Include {CONFIG} >{elsewhere}"
    );
    fleet.machine.sh(&build).ok();
    fleet.machine.helper("install").ok();
    assert!(reads_krl(&fleet));

    fleet.machine.boot_with(&["/usr/local/sbin/sshd.pam", "-D", "-e"]);
    let Fleet { machine, granted, .. } = &fleet;
    assert!(!machine.admits("ann", granted));
    machine.helper("doctor").fails_with("no command");
    machine.helper("scan --save").ok();
    assert!(machine.scan()["wired"] == false && !reads_krl(&fleet));

    assert!(machine.helper("install").ok().contains("Done: reload sshd"));
    assert!(machine.admits("ann", granted) && reads_krl(&fleet));
    if machine.read(CONFIG).contains("UsePAM yes") {
        await_login_record(&fleet);
    }
}

#[test]
fn suses_files_under_usr_are_left_alone_and_the_node_is_wired_with_the_hook() {
    let Some(mut fleet) = Fleet::new() else { return };
    let vendor = "/usr/etc/ssh/sshd_config /usr/lib/pam.d/sshd";
    let lay_out = format!(
        "mkdir -p /usr/etc/ssh /usr/lib/pam.d; mv {CONFIG} /usr/etc/ssh; mv /etc/pam.d/sshd /usr/lib/pam.d"
    );
    fleet.machine.sh(&lay_out).ok();
    fleet.machine.boot_with(&[
        "/usr/local/sbin/sshd",
        "-D",
        "-e",
        "-f",
        "/usr/etc/ssh/sshd_config",
    ]);
    let Fleet { machine, granted, .. } = &fleet;
    let state = || (machine.snapshot(), machine.read(vendor));
    let before = state();
    let image =
        "mkdir -p /var/image/{etc,usr/bin}; cd /var/image; touch usr/bin/keyvouch-{helper,node}";
    machine
        .sh(&format!("{image}; cp -a --parents /etc/{{ssh,passwd,group,shadow}} {vendor} ."))
        .ok();

    machine.helper("install").ok();
    assert!(machine.admits("ann", granted) && reads_krl(&fleet));
    assert_eq!(state().1, before.1);
    if before.1.contains("UsePAM yes") {
        await_login_record(&fleet);
    }
    machine.helper("uninstall").ok();
    assert_eq!(state(), before);

    // The copy of the PAM file stays once the admin has edited it.
    machine
        .sh("keyvouch-helper install; echo '# mine' >>/etc/pam.d/sshd; keyvouch-helper uninstall")
        .ok();
    assert_eq!(machine.read("/etc/pam.d/sshd"), machine.read("/usr/lib/pam.d/sshd") + "# mine\n");

    machine.helper("install --root /var/image").ok();
    let wired = machine.read("/var/image/etc/{pam.d/sshd,ssh/sshd_config.d/10-keyvouch.conf}");
    assert!(wired.contains("keyvouch-helper hook") && wired.contains("keyvouch-helper keys"));
}

/// The least policy that secilc compiles, with the types and permissions that the module names.
const BASE_POLICY: &str = "
    (class file (getattr setattr open read write append create rename unlink map execute execute_no_trans))
    (class dir (getattr setattr search open read write lock create add_name remove_name))
    (classorder (file dir)) (sid kernel) (sidorder (kernel)) (sensitivity s0) (sensitivityorder (s0))
    (user system_u) (role object_r) (userrole system_u object_r) (userlevel system_u (s0))
    (userrange system_u ((s0) (s0))) (roletype object_r var_auth_t) (allow etc_t etc_t (file (read)))
    (sidcontext kernel (system_u object_r var_auth_t ((s0) (s0))))
    (type var_auth_t) (type bin_t) (type etc_t) (type sysctl_t) (type sysctl_kernel_t) (type var_t)
    (type var_lib_t) (type var_run_t) (type sshd_var_run_t)";

#[test]
fn the_selinux_module_compiles_with_and_without_sshd_session_t() {
    let Some(secilc) = keyvouch_node::program::find("secilc") else { return skip("secilc") };
    for (more, is_skipped) in [("", true), ("(type sshd_session_t)", false)] {
        let folder = scratch();
        fs::write(folder.path().join("base.cil"), format!("{BASE_POLICY} {more}")).unwrap();
        let module = concat!(env!("CARGO_MANIFEST_DIR"), "/../sshd-config/keyvouch.cil");
        let ran =
            Command::new(&secilc).args(["-vv", "base.cil", module]).current_dir(&folder).run();
        assert_eq!(
            ran.stderr.contains("Disabling optional 'keyvouch_session'"),
            is_skipped,
            "{ran:#?}"
        );
        ran.ok();
        let contexts = fs::read_to_string(folder.path().join("file_contexts")).unwrap();
        assert!(contexts.starts_with("/var/lib/keyvouch(/.*)?") && contexts.contains("var_auth_t"));
    }
}
