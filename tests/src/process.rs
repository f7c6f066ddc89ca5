//! Finding, running and waiting for programs.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

/// The path of one of the programs: in `KEYVOUCH_BIN_DIR`, or else freshly built.
pub fn binary(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(directory) = std::env::var_os("KEYVOUCH_BIN_DIR") {
            return std::path::absolute(directory).unwrap();
        }
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--workspace", "--bins"]).current_dir(env!("CARGO_MANIFEST_DIR"));
        // Build scripts watch these, and would run again.
        let set_for_tests = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_CRATE_", "AWS_LC_"];
        for (name, _) in
            std::env::vars().filter(|(name, _)| set_for_tests.iter().any(|s| name.starts_with(s)))
        {
            cargo.env_remove(name);
        }
        if std::env::var_os("KEYVOUCH_IS_BUILT").is_none() {
            cargo.run().ok();
        }
        let own = std::env::current_exe().unwrap();
        own.ancestors().find(|path| path.ends_with("debug")).unwrap().to_owned()
    });
    DIRECTORY.join(name)
}

/// The paths of the two programs of a node.
pub fn node_programs() -> [PathBuf; 2] {
    ["keyvouch-helper", "keyvouch-node"].map(binary)
}

/// The path that `tests/openssh.sh` gives for `8.4`, `10.5` or `sk-dummy`. `None` if the test must
/// be skipped.
pub fn openssh_or_skip(name: &str) -> Option<PathBuf> {
    let ran = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/openssh.sh")).arg(name).run();
    if !ran.succeeded() {
        skip(&format!("OpenSSH's {name} ({})", ran.stderr.trim()));
    }
    ran.succeeded().then(|| ran.stdout.trim().into())
}

/// A directory that other users can get through.
pub fn scratch() -> TempDir {
    let directory = tempfile::Builder::new().prefix("keyvouch-").tempdir().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    directory
}

/// The account that the tests log in to: the one that they run as.
pub fn user() -> String {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Whether a test that needs root and mount namespaces can run. If not, it fails in CI and is
/// reported as skipped elsewhere.
pub fn root_or_skip() -> bool {
    let can_run = is_root() && Command::new("unshare").args(["--mount", "true"]).run().succeeded();
    if !can_run {
        skip("root and mount namespaces");
    }
    can_run
}

/// Reports the test as skipped for want of something, or in CI fails it.
pub fn skip(need: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test needs {need}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let note = format!("SKIPPED, since it needs {need}: {test}\n");
    let _ = match std::env::var_os("KEYVOUCH_SKIPPED") {
        Some(path) => File::options().append(true).open(path).unwrap().write_all(note.as_bytes()),
        None if std::env::var_os("NEXTEST").is_some() => panic!("{note}`make test` would skip it"),
        // Not `eprint!`, which the test runner would swallow.
        None => std::io::stderr().write_all(note.as_bytes()),
    };
}

/// A loopback address for the server in this directory, so that nothing else takes its port while
/// it is stopped.
pub(crate) fn own_address(directory: &TempDir) -> Ipv4Addr {
    let [a, b, c, ..] = keylist::Digest::of(directory.path().as_os_str().as_encoded_bytes()).0;
    Ipv4Addr::new(127, a.max(1), b, c.clamp(1, 254))
}

/// An unused port at [`own_address`], for a server that cannot choose one itself.
pub(crate) fn free_address(directory: &TempDir) -> SocketAddr {
    TcpListener::bind((own_address(directory), 0)).unwrap().local_addr().unwrap()
}

/// Waits until `condition` holds, and fails the test at the deadline.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let (deadline, mut pause) = (Instant::now() + DEADLINE, Duration::from_millis(2));
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// A command that has finished.
#[derive(Debug)]
pub struct Ran {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn run_with(&mut self, stdin: &[u8]) -> Ran;

    fn run(&mut self) -> Ran {
        self.run_with(b"")
    }
}

impl Run for Command {
    fn run_with(&mut self, stdin: &[u8]) -> Ran {
        let command = format!("{self:?}");
        let child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {command}: {error}"));
        let mut input = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || input.write_all(stdin));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            command,
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.status.success()
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded(), "{self:#?}");
        self.stdout
    }

    /// Asserts success, and parses stdout.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts a failure, not a crash, whose output holds `text`.
    #[track_caller]
    pub fn fails_with(self, text: &str) -> Self {
        let says_it = self.stderr.contains(text) || self.stdout.contains(text);
        let failed = self.status.code().is_some_and(|code| code != 0 && code != 101);
        assert!(failed && says_it, "expected a failure with {text:?}: {self:#?}");
        self
    }
}

/// A process in the background, killed when dropped. A failing test prints its log.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Its output is appended to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().append(true).create(true).open(log).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
            log: log.to_owned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Signals it, and waits for its end.
    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        eventually("the process has ended", || !self.is_running());
        self.child.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                &log[log.ceil_char_boundary(log.len().saturating_sub(4000))..]
            );
        }
    }
}
