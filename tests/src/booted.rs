//! A blank Debian machine that really boots: systemd, sshd and cloud-init, on an overlay of the
//! root that `tests/root.sh` makes, in namespaces of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::process::skip;
use crate::{Daemon, Key, Ran, Run, eventually, is_root, scratch};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/boot.sh");
const ISOLATED: &str = "KEYVOUCH_OWN_NETWORK";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Booted {
    system: Option<Daemon>,
    root: PathBuf,
    cgroup: PathBuf,
    disk: TempDir,
}

impl Booted {
    /// A machine that is still off, with cloud-init off too. Call it first, and return on `None`:
    /// it runs the whole test again in a network namespace with loopback alone, which the machine
    /// shares with the test's [`crate::Service`]. So only one machine can be on at a time.
    pub fn new() -> Option<Self> {
        let Some(root) = std::env::var_os("KEYVOUCH_ROOT").filter(|_| is_root()) else {
            skip("root, and KEYVOUCH_ROOT naming a folder that tests/root.sh made");
            return None;
        };
        if std::env::var_os(ISOLATED).is_none() {
            run_in_own_network();
            return None;
        }
        let disk = scratch();
        let cgroup = own_cgroup().join(disk.path().file_name().unwrap());
        let machine = Self { system: None, root: fs::canonicalize(root).unwrap(), cgroup, disk };
        machine.write("/etc/hostname", "web-1\n");
        machine.write("/etc/hosts", "127.0.0.1 localhost web-1\n");
        machine.write("/etc/resolv.conf", "");
        machine.write("/etc/cloud/cloud-init.disabled", "");
        Some(machine)
    }

    /// Where this side reaches one of the machine's files. While it is off, only those that have
    /// been written are there.
    pub fn path(&self, path: &str) -> PathBuf {
        let top = match self.init() {
            Some(init) => format!("/proc/{init}/root").into(),
            None => self.disk.path().join("upper"),
        };
        top.join(path.trim_start_matches('/'))
    }

    fn make_room(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.make_room(path), text).unwrap();
    }

    /// Copies a file of this side there, with its mode.
    pub fn copy_in(&self, from: impl AsRef<Path>, to: &str) {
        fs::copy(from, self.make_room(to)).unwrap();
    }

    /// Puts the two programs of a node in `folder`.
    pub fn add_programs(&self, folder: &str) {
        for name in ["keyvouch-helper", "keyvouch-node"] {
            self.copy_in(crate::binary(name), &format!("{folder}/{name}"));
        }
    }

    /// Has cloud-init take this user data from a local seed at the next boot.
    pub fn seed(&self, instance: &str, user_data: &str) {
        let _ = fs::remove_file(self.path("/etc/cloud/cloud-init.disabled"));
        let settings = "datasource_list: [NoCloud]\nnetwork: {config: disabled}\nlocale: false\n\
                        growpart: {mode: 'off'}\nresize_rootfs: false\nssh_genkeytypes: [ed25519]\n";
        self.write("/etc/cloud/cloud.cfg.d/99-seed.cfg", settings);
        let meta_data = format!("instance-id: {instance}\nlocal-hostname: {instance}\n");
        self.write("/var/lib/cloud/seed/nocloud/meta-data", &meta_data);
        self.write("/var/lib/cloud/seed/nocloud/user-data", user_data);
    }

    /// Pulls the plug if it is on, starts it, and waits until systemd has nothing left to start.
    pub fn boot(&mut self) {
        self.power_off();
        let mut command = Command::new(SCRIPT);
        command.env_clear().env("PATH", PATH).args([&self.root, self.disk.path(), &self.cgroup]);
        self.system = Some(Daemon::start(&mut command, &self.disk.path().join("boot.log")));
        eventually("systemd runs", || {
            assert!(self.system.as_mut().unwrap().is_running(), "the machine did not boot");
            let name = self.init().and_then(|id| fs::read(format!("/proc/{id}/comm")).ok());
            name.is_some_and(|name| name == b"systemd\n")
        });
        eventually("the machine has booted", || {
            let state = self.sh("systemctl is-system-running --wait").stdout;
            matches!(state.trim(), "running" | "degraded")
        });
    }

    pub fn power_off(&mut self) {
        if self.system.take().is_some() {
            eventually("the machine is off", || remove_cgroup(&self.cgroup));
        }
    }

    /// The id that its process 1 has on this side.
    fn init(&self) -> Option<u32> {
        let id = self.system.as_ref()?.id();
        fs::read_to_string(format!("/proc/{id}/task/{id}/children")).ok()?.trim().parse().ok()
    }

    /// `bash -ec SCRIPT` there as root, for a test that has input to give it.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("nsenter");
        shell.env_clear().env("PATH", PATH).env("HOME", "/root");
        shell.arg(format!("--target={}", self.init().expect("the machine is off")));
        shell.args(["--mount", "--pid", "--uts", "--ipc", "--cgroup", "bash", "-ec", script]);
        shell
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.shell(script).run()
    }

    /// `ssh` to its sshd with this key alone; add a remote command.
    pub fn ssh(&self, account: &str, key: &Key) -> Command {
        let options = "BatchMode=yes IdentitiesOnly=yes IdentityAgent=none LogLevel=ERROR \
                       KexAlgorithms=curve25519-sha256 StrictHostKeyChecking=no \
                       UserKnownHostsFile=/dev/null";
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-l", account, "-i"]).arg(&key.private);
        ssh.args(options.split(' ').flat_map(|option| ["-o", option])).arg("127.0.0.1");
        ssh
    }

    /// Whether the key logs in. Any failure but a refusal fails the test.
    #[track_caller]
    pub fn admits(&self, account: &str, key: &Key) -> bool {
        let ran = self.ssh(account, key).arg("true").run();
        ran.succeeded() || {
            ran.fails_with("Permission denied");
            false
        }
    }
}

impl Drop for Booted {
    fn drop(&mut self) {
        if std::thread::panicking() && self.init().is_some() {
            eprintln!("--- the journal\n{}", self.sh("journalctl --no-pager -n 80").stdout);
        }
        self.power_off();
    }
}

fn run_in_own_network() {
    let test = std::thread::current().name().unwrap().to_owned();
    let binaries = crate::binary("keyvouch").with_file_name("");
    let mut again = Command::new("unshare");
    again.args(["--net", "sh", "-ec", "ip link set lo up; exec \"$@\"", "sh"]);
    again.arg(std::env::current_exe().unwrap()).args(["--include-ignored", "--exact", &test]);
    let ran = again.env(ISOLATED, "1").env("KEYVOUCH_BIN_DIR", binaries).run();
    assert!(ran.succeeded() && ran.stdout.contains(" 1 passed"), "{}{}", ran.stdout, ran.stderr);
}

/// This process's group in the unified hierarchy, below which the machine gets its own.
fn own_cgroup() -> PathBuf {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let top = mounts.lines().find_map(|line| line.split_once(" cgroup2 ")?.0.split(' ').nth(1));
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    Path::new(top.expect("cgroup2 is not mounted")).join(own)
}

/// Fails while any process is left in it.
fn remove_cgroup(path: &Path) -> bool {
    let Ok(entries) = fs::read_dir(path) else { return true };
    let mut below = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    below.all(|group| remove_cgroup(&group)) && fs::remove_dir(path).is_ok()
}
