//! Kubernetes and Ansible. The slow tests install their tools with `tests/platforms/tools.sh`.

mod ansible;
mod chart;
mod cluster;
mod daemonset;
mod init;
mod kubelet;
mod pod;
mod releases;

use std::path::{Path, PathBuf};
use std::process::Command;

use keyvouch_tests::{Booted, Key, Run};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

pub fn install_tools(names: &[&str]) {
    Command::new(repository("tests/platforms/tools.sh")).args(names).run().ok();
}

/// A program that `install_tools` has installed under this name.
pub fn tool(name: &str, program: &str) -> PathBuf {
    repository(&format!("target/platforms/{name}/bin/{program}"))
}

/// Asserts that the key logs in as root again and again, from before `work` until after it.
pub fn logins_go_on(machine: &Booted, key: &Key, work: impl FnOnce() + Send) {
    assert!(machine.admits("root", key));
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            assert!(machine.admits("root", key), "a login failed meanwhile");
        }
    });
    assert!(machine.admits("root", key));
}

/// The hash of the program that the agent is running.
fn agents_program(machine: &Booted) -> String {
    machine.sh("sha256sum </proc/$(systemctl show -P MainPID keyvouch-agent)/exe").stdout
}

/// The files that hold a secret, in the places where an installer might leave one, logs included.
fn traces_of(machine: &Booted, secret: &str) -> String {
    let search = "journalctl -o export >/tmp/journal.txt
        grep -rlsFf - -D skip --exclude-dir={containerd,kubelet,etcd,kubernetes} \
            /etc /home /opt /root /run /tmp /var/lib /var/log /var/tmp || true";
    machine.shell(search).run_with(secret.as_bytes()).ok()
}
