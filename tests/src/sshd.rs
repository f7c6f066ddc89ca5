//! A private sshd for a node, and the real `ssh` to log in to it.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use crate::{Daemon, Key, Node, Ran, Run, binary, eventually, user};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sshd.sh");
const DROP_IN: &str = include_str!("../../sshd-config/10-keyvouch.conf");

pub struct Sshd {
    pub daemon: Daemon,
    pub port: u16,
    pub host_key: Key,
    known_hosts: PathBuf,
}

impl Sshd {
    /// Wired as the shipped drop-in does it, and with no key files.
    pub fn start(node: &Node) -> Self {
        Self::start_with(node, "", &[])
    }

    /// `settings` come first in its config, and so win. `environment` is for `sshd.sh`.
    pub fn start_with(node: &Node, settings: &str, environment: &[(&str, PathBuf)]) -> Self {
        let (host_key, config) = (Key::ed25519(), node.path("sshd_config"));
        let command = || {
            let mut command = Command::new(SCRIPT);
            command.envs(environment.iter().cloned()).arg("-f").arg(&config);
            command
        };
        let helper = format!(
            "/usr/bin/env {} --config {}",
            binary("keyvouch-helper").display(),
            node.config().display()
        );
        let wiring = DROP_IN
            .replace("/usr/bin/keyvouch-helper", &helper)
            .replace("User keyvouch", &format!("User {}", user()))
            .replace("/var/lib/keyvouch", node.path("state").to_str().unwrap());
        let text = format!(
            "{settings}\n{wiring}HostKey {}\nPidFile none\nAuthorizedKeysFile none\nStrictModes no\nUsePAM no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nLogLevel VERBOSE\n",
            host_key.private.display()
        );
        // From 9.8, a few refusals would block loopback; before, the setting is unknown.
        fs::write(&config, format!("PerSourcePenalties no\n{text}")).unwrap();
        if !command().arg("-t").run().succeeded() {
            fs::write(&config, &text).unwrap();
        }

        let known_hosts = node.path("known_hosts");
        fs::write(&known_hosts, format!("* {}\n", host_key.line())).unwrap();
        loop {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut command = command();
            command.args(["-D", "-e", "-o", &format!("ListenAddress=127.0.0.1:{port}")]);
            let mut daemon = Daemon::start(&mut command, &node.path(&format!("sshd-{port}.log")));
            eventually("sshd listens", || {
                !daemon.is_running() || daemon.log().contains("Server listening")
            });
            if daemon.is_running() {
                return Self { daemon, port, host_key, known_hosts };
            }
            assert!(daemon.log().contains("Address already in use"), "sshd did not start");
        }
    }

    /// `ssh` to this sshd as the tests' user with this key alone; add options or a remote command.
    pub fn ssh(&self, key: &Key) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-p", &self.port.to_string(), "-l", &user(), "-i"])
            .arg(&key.private);
        let known_hosts = format!("UserKnownHostsFile={}", self.known_hosts.display());
        // The default key exchange of some releases takes most of a login's time.
        let options = [
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
            "KexAlgorithms=curve25519-sha256",
        ];
        for option in options.into_iter().chain([&*known_hosts]) {
            ssh.args(["-o", option]);
        }
        ssh.arg("127.0.0.1");
        ssh
    }

    pub fn run(&self, key: &Key, command: &str) -> Ran {
        self.ssh(key).arg(command).run()
    }

    /// Whether the key logs in. Any failure but a refusal fails the test.
    #[track_caller]
    pub fn admits(&self, key: &Key) -> bool {
        let ran = self.run(key, "true");
        ran.succeeded() || {
            ran.fails_with("Permission denied");
            false
        }
    }
}
