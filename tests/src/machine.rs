//! A throw-away machine: its own /etc, /var, /home, /usr, /run and processes, with a real
//! sshd and the accounts root, ann and bob.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Daemon, Key, Ran, Run, Service, binary, eventually, root_or_skip, scratch};

const TESTS: &str = env!("CARGO_MANIFEST_DIR");

pub struct Machine {
    /// The machine's process 1. Dropping it ends everything that runs there.
    system: Option<Daemon>,
    disk: Daemon,
    /// The machine's own loopback address.
    pub address: String,
    sshd: String,
    directory: TempDir,
}

impl Machine {
    pub const SSHD_CONFIG: &str = "/etc/ssh/sshd_config";

    pub fn new() -> Option<Self> {
        Self::with_sshd(Command::new(format!("{TESTS}/sshd.sh")).arg("--which").run().ok().trim())
    }

    pub fn with_sshd(sshd: impl AsRef<Path>) -> Option<Self> {
        root_or_skip().then_some(())?;
        let directory = scratch();
        let sshd = sshd.as_ref().to_str().unwrap().to_owned();
        let [a, b, c, ..] = keylist::Digest::of(directory.path().to_str().unwrap()).0;
        let address = format!("127.{}.{b}.{}", a.max(1), c.clamp(1, 254));
        let mut disk = isolated("unshare", &sshd);
        disk.args(["--mount", &format!("{TESTS}/machine/disk.sh")]);
        disk.arg(directory.path()).arg(binary("keyvouch-helper")).args([&sshd, &address]);
        let mut disk = Daemon::start(&mut disk, &directory.path().join("disk.log"));
        eventually("the disk is ready", || {
            assert!(disk.is_running());
            disk.log().contains("ready\n")
        });
        let mut machine = Self { system: None, disk, address, sshd, directory };
        machine.boot(&[]);
        Some(machine)
    }

    /// Kills the machine if it is running, and starts it with these extra arguments to sshd.
    pub fn boot(&mut self, arguments: &[&str]) {
        let sshd = self.sshd.clone();
        self.boot_with(&[&[&*sshd, "-D", "-e", "-f", Self::SSHD_CONFIG], arguments].concat());
    }

    /// Like [`Self::boot`], with a whole command line for sshd.
    pub fn boot_with(&mut self, sshd: &[&str]) {
        self.system = None;
        eventually("sshd is gone", || !self.listens());
        let init = "mount -t tmpfs -o mode=755 tmpfs /run; mkdir -p /run/sshd /run/systemd/system; \
                    \"$@\" & sleep 3600 & wait";
        let mut system = isolated("nsenter", &self.sshd);
        system.arg(format!("--mount=/proc/{}/ns/mnt", self.disk.id()));
        system.args([
            "unshare",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "bash",
            "-c",
            init,
            "init",
        ]);
        system.args(sshd);
        self.system = Some(Daemon::start(&mut system, &self.directory.path().join("sshd.log")));
        eventually("sshd listens", || self.listens());
    }

    pub fn listens(&self) -> bool {
        TcpStream::connect((&*self.address, 2222)).is_ok()
    }

    fn shell(&self, script: &str) -> Command {
        let spaces = format!("/proc/{}/ns", self.system.as_ref().unwrap().id());
        let mut shell = isolated("nsenter", &self.sshd);
        shell.args([format!("--mount={spaces}/mnt"), format!("--pid={spaces}/pid_for_children")]);
        shell.args(["bash", "-ec", script]);
        shell
    }

    /// Runs a script on the machine as root.
    pub fn sh(&self, script: &str) -> Ran {
        self.shell(script).run()
    }

    /// Starts a command there, which ends with the machine. Returns its process id.
    pub fn start(&self, command: &str) -> u32 {
        let script = format!("setsid {command} </dev/null >>/var/started.log 2>&1 & echo $!");
        self.sh(&script).ok().trim().parse().unwrap()
    }

    /// Installs Debian's sudo, and has PAM refuse an expired account. Returns whether it could.
    pub fn add_sudo(&self) -> bool {
        let unpacked = Command::new(format!("{TESTS}/peers/run.sh")).args(["unpack", "sudo"]).run();
        if !unpacked.succeeded() {
            crate::skip("Debian's sudo, which tests/peers/run.sh unpacks");
            return false;
        }
        self.sh(&format!("{TESTS}/machine/sudo.sh {}", unpacked.stdout)).ok();
        true
    }

    pub fn helper(&self, arguments: &str) -> Ran {
        self.sh(&format!("keyvouch-helper {arguments}"))
    }

    pub fn enroll(&self, service: &Service, arguments: &str) {
        let token = service.join_token("prod", json!({}));
        self.helper(&format!("enroll {} --token {token} --name web-1 {arguments}", service.url))
            .ok();
        self.sh("for f in /etc/keyvouch/*.toml; do echo 'timeout = \"60s\"' >>$f; done").ok();
    }

    pub fn write(&self, path: &str, text: &str) {
        let script = format!("mkdir -p $(dirname {path}); cat >{path}");
        self.shell(&script).run_with(text.as_bytes()).ok();
    }

    pub fn read(&self, path: &str) -> String {
        self.sh(&format!("cat {path}")).ok()
    }

    /// Writes a file in an account's `.ssh`.
    pub fn authorize(&self, account: &str, file: &str, lines: &str) {
        self.write(&format!("~{account}/.ssh/{file}"), &format!("{lines}\n"));
        self.sh(&format!("chown -R {account}: ~{account}/.ssh")).ok();
    }

    /// Adds a drop-in, and restarts the machine so that sshd reads it.
    pub fn configure(&mut self, name: &str, text: &str) {
        self.write(&format!("/etc/ssh/sshd_config.d/{name}"), text);
        self.boot(&[]);
    }

    /// Installs a key command like Fedora CoreOS's, and returns sshd's two lines for it.
    pub fn key_dir_command(&self) -> [&'static str; 2] {
        let script =
            "#!/bin/sh\ncat \"$(getent passwd \"$1\" | cut -d: -f6)\"/.ssh/authorized_keys.d/*\n";
        self.write("/usr/local/bin/ssh-key-dir", script);
        self.sh("chmod 755 /usr/local/bin/ssh-key-dir").ok();
        ["AuthorizedKeysCommand /usr/local/bin/ssh-key-dir %u", "AuthorizedKeysCommandUser root"]
    }

    pub fn enable_selinux(&self, enforcing: bool) {
        self.write("/sys/fs/selinux/enforce", if enforcing { "1" } else { "0" });
    }

    /// The name, mode, owner and checksum of users' keys and of every file `install` may change.
    pub fn snapshot(&self) -> String {
        let places = "/etc/{ssh,pam.d,systemd/system,tmpfiles.d,keyvouch} /home/{ann,bob,ops}/.ssh";
        let find = format!("find {places} -printf '%p %m %u %l\\n' -type f -exec cksum {{}} +");
        self.sh(&format!("{find} | sort")).ok()
    }

    /// `ssh`, for a shell inside or outside the machine; add a remote command.
    pub fn ssh(&self, account: &str, key: &Key, options: &str) -> String {
        format!(
            "ssh -F none -p 2222 -i {} -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none \
             -o KexAlgorithms=curve25519-sha256 -o StrictHostKeyChecking=no -o LogLevel=ERROR \
             -o UserKnownHostsFile=/dev/null {options} {account}@{}",
            key.private.display(),
            self.address
        )
    }

    /// Any failure but a refusal fails the test.
    #[track_caller]
    pub fn admits(&self, account: &str, key: &Key) -> bool {
        let ran = self.sh(&format!("{} true", self.ssh(account, key, "")));
        ran.succeeded() || {
            ran.fails_with("Permission denied");
            false
        }
    }

    pub fn scan(&self) -> Value {
        self.helper("scan").json()
    }
}

/// A command with a clean environment, plus the path to an unpacked sshd's libraries.
fn isolated(program: &str, sshd: &str) -> Command {
    let beside =
        Path::new(sshd).with_file_name("../lib").read_dir().into_iter().flatten().flatten();
    let libraries =
        beside.map(|entry| entry.path()).find(|path| path.join("libwrap.so.0").exists());
    let mut command = Command::new(program);
    command.env_clear().envs(libraries.map(|path| ("LD_LIBRARY_PATH", path)));
    command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    command
}
