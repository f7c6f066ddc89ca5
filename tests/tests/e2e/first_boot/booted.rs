//! On a machine that really boots, with systemd and cloud-init.

use keyvouch_tests::{Booted, Key, Ran, Run, Service, binary, eventually};
use serde_json::json;

use super::{config, nodes, service_with_break_glass};
use crate::platforms::{install_tools, tool};

const UNIT: &str = "keyvouch-first-boot";

fn run_shell_form(machine: &Booted, config: &str) -> Ran {
    machine.shell("sh").run_with(config.as_bytes())
}

/// A second service, which the machine uses only to download the helper.
fn mirror() -> (Service, String) {
    let mirror = Service::start(&[]);
    let argument = format!("--helper-url {}/v1/helpers/{{sha256}}", mirror.url);
    (mirror, argument)
}

fn wait_until_done(machine: &Booted) {
    eventually("the first boot is done", || {
        !machine.path("/etc/keyvouch/first-boot.sh").exists()
            && !machine.sh(&format!("systemctl is-active {UNIT}")).succeeded()
    });
    assert_eq!(machine.sh("grep -rl kvj1_ /etc/keyvouch /var/lib/keyvouch").stdout, "");
}

/// The full life cycle of a machine that gets its config while the service is down.
fn outage_then_enrolment(format: &str, deliver: impl FnOnce(&mut Booted, &str)) {
    let Some(mut machine) = Booted::new() else { return };
    let ((mut service, glass), (_mirror, helper_url)) =
        (service_with_break_glass(json!({})), mirror());
    let [daily, added] = [(); 2].map(|()| Key::ed25519());
    service.grant(&daily, json!({ "account": "root" }));
    let config = config(&service, format, &format!("{helper_url} --label role=worker"));
    service.stop();

    deliver(&mut machine, &config);
    // The installer may be reloading sshd, which closes its port for a moment.
    let login = || machine.ssh("root", &glass).arg("true").run();
    eventually("the break-glass key logs in", || login().succeeded());
    assert!(!machine.admits("root", &daily));
    machine.boot();
    assert!(machine.admits("root", &glass));

    service.restart();
    wait_until_done(&machine);
    assert_eq!(nodes(&service)[0]["labels"], json!({ "role": "worker" }));
    assert!(machine.admits("root", &daily));
    service.grant(&added, json!({ "account": "root" }));
    eventually("the new key logs in", || machine.admits("root", &added));
    service.cli(&["revoke", daily.file(), "--wait"]).ok();
    assert!(!machine.admits("root", &daily));

    assert_eq!(machine.sh("systemctl --failed --no-legend").ok(), "");
    let doctor = machine.sh("keyvouch-helper doctor");
    assert!(doctor.status.code() < Some(2), "{doctor:#?}");
    assert!(!machine.sh("journalctl --no-pager").ok().contains("kvj1_"));
    assert_eq!(nodes(&service).len(), 1);
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_shell_form_admits_break_glass_in_an_outage_and_enrols_after_it() {
    outage_then_enrolment("shell", |machine, config| {
        machine.boot();
        for _ in 0..2 {
            run_shell_form(machine, config).ok();
        }
    });
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_cloud_init_form_admits_break_glass_in_an_outage_and_enrols_after_it() {
    outage_then_enrolment("cloud-init", |machine, config| {
        machine.seed("web-1", config);
        machine.boot();
        machine.sh("cloud-init status --wait").ok();
        machine.sh("cloud-init schema --config-file /var/lib/cloud/seed/nocloud/user-data").ok();
    });
}

/// Ignition itself writes the files, but from the running machine instead of an initramfs.
#[test]
#[ignore = "boots a machine, and needs ignition; run by `make test-packages`"]
fn the_ignition_form_admits_break_glass_in_an_outage_and_enrols_after_it() {
    install_tools(&["ignition"]);
    let ignition = tool("ignition", "../lib/dracut/modules.d/30ignition/ignition");
    outage_then_enrolment("ignition", |machine, config| {
        machine.copy_in(ignition, "/root/ignition");
        machine.write("/root/config.ign", config);
        machine.boot();
        // Ignition always labels the files that it writes, and this machine has no SELinux.
        machine.write("/etc/selinux/config", "SELINUXTYPE=none\n");
        machine.sh("ln -s /bin/true /usr/sbin/setfiles").ok();
        let stage = "IGNITION_CONFIG_FILE=/root/config.ign /root/ignition -platform file -root /";
        machine.sh(&format!("{stage} -log-to-stdout -stage fetch-offline")).ok();
        machine.sh(&format!("{stage} -log-to-stdout -stage files; systemctl preset {UNIT}")).ok();
        machine.boot();
    });
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn with_a_read_only_usr_the_helper_comes_from_the_service_once_that_is_up() {
    let Some(mut machine) = Booted::new() else { return };
    let (mut service, glass) = service_with_break_glass(json!({}));
    let config = config(&service, "shell", "");
    service.stop();
    machine.boot();
    machine.sh("mount --bind -o ro /usr /usr").ok();
    assert!(run_shell_form(&machine, &config).stderr.contains("goes on in the background"));

    service.restart();
    wait_until_done(&machine);
    assert!(machine.path("/opt/bin/keyvouch-helper").exists());
    assert!(machine.admits("root", &glass));
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn a_helper_with_another_hash_architecture_or_owner_is_not_run() {
    let Some(mut machine) = Booted::new() else { return };
    let (service, _) = service_with_break_glass(json!({}));
    let real = keylist::Digest::of(std::fs::read(binary("keyvouch-helper")).unwrap());
    let source = format!("--helper-url {}/v1/helpers/{real} --helper-sha256", service.url);
    machine.boot();
    let other_cpu = config(&service, "shell", &format!("{source} m68k={real}"));
    machine.sh("install -d -o nobody /opt/bin; install -d -m 775 /usr/local/bin").ok();
    machine.write("/root/planted", "#!/bin/sh\ntouch /run/planted\n");
    machine
        .sh("for to in /opt /usr/local; do install /root/planted $to/bin/keyvouch-helper; done")
        .ok();
    run_shell_form(&machine, &other_cpu).fails_with("is pinned");
    assert!(!machine.path("/etc/keyvouch/first-boot.sh").exists());
    let other_hash = config(&service, "shell", &format!("{source} {}", "0".repeat(64)));
    assert!(run_shell_form(&machine, &other_hash).stderr.contains("does not have the pinned hash"));
    machine.sh("test ! -e /run/planted && test ! -e /etc/keyvouch/helper.toml").ok();
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn an_image_with_the_helper_needs_no_download_and_its_clone_enrols_anew() {
    let Some(mut machine) = Booted::new() else { return };
    let (service, glass) = service_with_break_glass(json!({}));
    let config = config(&service, "cloud-init", "--no-download --exclusive");
    machine.add_programs("/usr/bin");
    for instance in ["web-1", "web-2"] {
        machine.power_off();
        machine.write("/etc/machine-id", "");
        machine.write("/var/lib/dbus/machine-id", "");
        machine.seed(instance, &config);
        machine.boot();
        machine.sh("cloud-init status --wait").ok();
        wait_until_done(&machine);
        assert!(machine.admits("root", &glass));
    }
    let names = Vec::from_iter(nodes(&service).into_iter().map(|node| node["name"].clone()));
    assert_eq!(names, ["web-1", "web-2"]);
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn every_unit_works_under_systemd_and_after_a_power_cut() {
    let Some(mut machine) = Booted::new() else { return };
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({ "account": "root" }));
    machine.add_programs("/usr/local/bin");
    machine.boot();
    let token = service.join_token("prod", json!({}));
    machine.sh(&format!("keyvouch-helper enroll {} --token {token}", service.url)).ok();
    machine.sh("keyvouch-helper install").ok();
    assert!(machine.admits("root", &key));

    machine.sh("rm /var/lib/keyvouch/revoked.krl").ok();
    machine.boot();
    machine.sh("systemctl start keyvouch-sync keyvouch-scan").ok();
    assert_eq!(machine.sh("systemctl --failed --no-legend").ok(), "");
    let mut open = machine.ssh("root", &key);
    let mut open = open.arg("touch /run/open; sleep 600").spawn().unwrap();
    eventually("the connection is open", || machine.path("/run/open").exists());
    service.revoke(&key.line());
    eventually("the connection is ended", || open.try_wait().unwrap().is_some());
    open.wait().unwrap();
    assert!(!machine.admits("root", &key));
}

/// As on Ubuntu for EC2: systemd holds the socket, and the unit names a key command with `-o`.
#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn it_takes_over_a_socket_activated_sshd_whose_unit_names_a_key_command() {
    let Some(mut machine) = Booted::new() else { return };
    let ((service, glass), platforms) = (service_with_break_glass(json!({})), Key::ed25519());
    machine.write("/etc/platform.keys", &platforms.line());
    machine.write(
        "/etc/systemd/system/ssh.service.d/platform.conf",
        "[Service]\nExecStart=\nExecStart=/usr/sbin/sshd -D -o \"AuthorizedKeysCommand \
         /usr/bin/grep -e ssh- -e %%u /etc/platform.keys\" -o \"AuthorizedKeysCommandUser nobody\"\n",
    );
    machine.boot();
    machine.sh("systemctl disable ssh.service; systemctl enable ssh.socket").ok();
    for is_listening in [true, false] {
        machine.boot();
        assert!(!is_listening || machine.admits("root", &platforms));
        run_shell_form(&machine, &config(&service, "shell", "")).ok();
        wait_until_done(&machine);
        assert!(machine.admits("root", &glass));
        assert!(!machine.admits("root", &platforms));
        machine.sh("keyvouch-helper uninstall --force").ok();
        assert!(machine.admits("root", &platforms) && !machine.admits("root", &glass));
    }
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn an_unconfirmed_trial_is_undone_by_its_unit_after_a_power_cut() {
    let Some(mut machine) = Booted::new() else { return };
    machine.add_programs("/usr/local/bin");
    machine.boot();
    machine.sh("keyvouch-helper install --confirm-within 10s").ok();
    machine.boot();
    eventually("the install is undone", || !machine.path("/etc/keyvouch/install.json").exists());
    assert_eq!(machine.sh("grep -rl keyvouch /etc/ssh /etc/pam.d /etc/systemd").stdout, "");
    machine.sh("systemctl is-active ssh; ! systemctl is-active keyvouch-agent").ok();
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn stopping_the_unit_only_puts_the_first_boot_off_and_uninstalling_calls_it_off() {
    let Some(mut machine) = Booted::new() else { return };
    let (mut service, glass) = service_with_break_glass(json!({}));
    let config = config(&service, "shell", "--no-download");
    service.stop();
    machine.add_programs("/usr/bin");
    machine.boot();
    run_shell_form(&machine, &config).ok();
    // bash, which is Fedora's sh, runs the script's exit trap even on SIGTERM.
    machine.sh(&format!("ln -sf bash /bin/sh; systemctl restart {UNIT}")).ok();
    eventually("it is retrying", || machine.sh("pgrep -f 'helper setup .*--retr[y]'").succeeded());
    machine.sh(&format!("systemctl stop {UNIT}; test -e /etc/keyvouch/first-boot.sh")).ok();
    assert!(machine.admits("root", &glass));
    machine.sh("keyvouch-helper uninstall --force").ok();
    machine.boot();
    wait_until_done(&machine);
    assert!(!machine.admits("root", &glass));
}
