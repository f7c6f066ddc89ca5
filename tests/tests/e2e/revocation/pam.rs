//! A node whose sshd runs the session hook through real PAM, in a private mount namespace.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Daemon, Key, Node, Run, Service, Sshd, binary, eventually};
use serde_json::json;

const PAM_LINE: &str = include_str!("../../../../sshd-config/keyvouch.pam");

pub struct PamNode {
    pub sshd: Sshd,
    pub node: Node,
}

impl PamNode {
    /// The node's sshd also reads the key file `stray`. As usual, root does not own the state.
    pub fn start(service: &Service) -> Self {
        let (node, token) = (Node::blank(), service.join_token("prod", json!({})));
        // A short grant needs some host key on record.
        node.enroll(&[&service.url, "--host-key", Key::ed25519().file()], &token, "web-1").ok();
        node.set("timeout", "60s");
        Command::new("chown").args(["-R", "64123:64123"]).arg(node.state("")).run().ok();
        let helper =
            format!("{} --config {}", binary("keyvouch-helper").display(), node.config().display());
        let hook = PAM_LINE.replace("/usr/bin/keyvouch-helper", &helper);
        let permit =
            ["auth", "account", "session"].map(|s| format!("{s} required pam_permit.so\n"));
        fs::create_dir(node.path("pam.d")).unwrap();
        fs::write(node.path("pam.d/sshd"), hook + &permit.concat()).unwrap();
        let settings = format!("UsePAM yes\nAuthorizedKeysFile {}", node.path("stray").display());
        let sshd = Sshd::start_with(&node, &settings, &[("KEYVOUCH_PAM_DIR", node.path("pam.d"))]);
        Self { sshd, node }
    }

    /// `enforce`, with no network and only the capabilities that its unit leaves it.
    pub fn enforcer(&self) -> Daemon {
        let mut command = Command::new("unshare");
        command.args(["--net", "setpriv", "--no-new-privs"]);
        command.args(["--bounding-set", "-all,+kill,+setuid,+setgid"]);
        command.arg(binary("keyvouch-helper")).arg("--config").arg(self.node.config());
        Daemon::start(command.arg("enforce"), &self.node.path("enforce.log"))
    }

    /// A ControlMaster connection that has been through the hook.
    pub fn connect(&self, key: &Key, account: &str) -> Master {
        let scratch = keyvouch_tests::scratch();
        let plain = self.sshd.ssh(key);
        let mut ssh = Command::new("ssh");
        // ssh uses the first user name that it is given.
        ssh.args(["-l", account, "-v", "-N", "-M", "-S"]).arg(scratch.path().join("socket"));
        let ssh = Daemon::start(ssh.args(plain.get_args()), &scratch.path().join("log"));
        // sshd answers with its host keys only after the session's PAM stage.
        eventually("the connection is open", || ssh.log().contains("hostkeys-00@openssh.com"));
        Master { ssh, scratch }
    }
}

pub struct Master {
    pub ssh: Daemon,
    scratch: tempfile::TempDir,
}

impl Master {
    /// `ssh` through this connection, with no fallback to a new one; add a remote command.
    pub fn channel(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-o", "ProxyCommand=false", "-S"]);
        ssh.arg(self.scratch.path().join("socket")).arg("127.0.0.1");
        ssh
    }

    pub fn opens_shells(&self) -> bool {
        self.channel().arg("true").run().succeeded()
    }

    #[track_caller]
    pub fn await_end(&mut self) {
        eventually("the connection has ended", || !self.ssh.is_running());
    }
}
