//! The real units, with systemd, sshd, sudo and cron.

use keyvouch_tests::{Booted, Run, Service, eventually};
use serde_json::json;

use super::site::person;
use crate::support::team::Typist;

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn joining_a_group_gives_sudo_and_a_suspension_ends_processes_and_cron_jobs() {
    let Some(mut machine) = Booted::new() else { return };
    let service = Service::with_prod(json!({}));
    service.does("group create sre\ngrant add prod --group sre --own-account --sudo");
    let [cat, dan] = ["cat", "dan"].map(|name| person(&service, name));
    machine.add_programs("/usr/local/bin");
    machine.boot();
    let token = service.join_token("prod", json!({}));
    machine
        .sh(&format!("keyvouch-helper setup {} --token {token} --accounts --force", service.url))
        .ok();

    let has_sudo = |machine: &Booted, login, key| {
        machine.ssh(login, key).arg("sudo -n id -u").run().stdout == "0\n"
    };
    service.does("group add-member sre cat");
    eventually("sudo works", || has_sudo(&machine, "cat", &cat));
    machine.boot();
    service.does("group add-member sre dan");
    eventually("sudo works after a boot", || has_sudo(&machine, "dan", &dan));

    let job = "echo '* * * * * touch ran' | crontab -";
    machine
        .ssh("cat", &cat)
        .arg(format!("{job}; setsid sudo sleep 901 </dev/null >/dev/null 2>&1 &"))
        .run()
        .ok();
    let sleeps = || machine.sh("pgrep -fx 'sleep 901'").succeeded();
    eventually("it runs", sleeps);
    service.does("person suspend cat --wait");
    eventually("all has ended", || !sleeps() && !machine.sh("pgrep -U cat").succeeded());
    assert!(!has_sudo(&machine, "cat", &cat));
    machine.sh("rm -f ~cat/ran; ! sudo -l -U cat id").ok();
    machine.ssh("dan", &dan).arg(job).run().ok();
    machine.sh("for _ in {1..130}; do test -e ~dan/ran && break; sleep 1; done; sleep 2; test -e ~dan/ran -a ! -e ~cat/ran").ok();
    assert_eq!(machine.sh("systemctl --failed --no-legend").ok(), "");
}
