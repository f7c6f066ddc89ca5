//! Runs other programs with a timeout and a limit on their output.
//!
//! The process_control crate does not fit. It waits without a deadline for a pipe that a grandchild
//! holds open, and for a killed child. It also panics if the child is stopped by a signal.

use std::io;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use keyvouch_lookup::node_program;
use rustix::process::{Pid, Signal, kill_process_group};

pub const HELPER: &str = "keyvouch-helper";
const MAX_OUTPUT: u64 = 64 << 20;
/// The timeout for system tools. semanage takes most of a minute on a small machine.
pub const TOOL_TIMEOUT: Duration = Duration::from_secs(300);

pub struct ProgramOutput {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs this same program, even if its file has been replaced.
pub fn own() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(HELPER);
    command
}

/// The path of the helper that goes with this program. It passes that as the first argument.
pub fn helper() -> Result<PathBuf> {
    let own = node_program::own_path()?;
    let caller = std::env::args_os().next().map(PathBuf::from);
    let caller = caller.filter(|path| *path != own && path.parent() == own.parent());
    Ok(caller.unwrap_or_else(|| own.with_file_name(HELPER)))
}

/// Searches `PATH`, then the standard system directories, which `PATH` may omit.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let usual = ["/usr/local/sbin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(usual);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

pub fn tool(name: &str, arguments: &[&str]) -> Result<()> {
    let program = find(name).with_context(|| format!("`{name}` is not installed"))?;
    let output = run_checked(Command::new(program).args(arguments));
    output.map(drop).with_context(|| format!("`{name} {}` failed", arguments.join(" ")))
}

/// Returns the command's stdout, or its stderr as an error if it fails.
pub fn run_checked(command: &mut Command) -> Result<String> {
    run(command, TOOL_TIMEOUT)?.output()
}

impl ProgramOutput {
    pub fn output(self) -> Result<String> {
        // Drop the child's `error: ` prefix, since this process prints its own.
        let message = self.stderr.trim().trim_start_matches("error: ");
        match message.lines().collect::<Vec<_>>().join("; ") {
            _ if self.status.success() => Ok(self.stdout),
            message if message.is_empty() => bail!("{}", self.status),
            message => bail!("{message}"),
        }
    }
}

pub fn run(command: &mut Command, timeout: Duration) -> Result<ProgramOutput> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (stdout, stderr) = (collect(child.stdout.take())?, collect(child.stderr.take())?);
    let deadline = Instant::now() + timeout;
    let timed_out = || format!("timed out after {timeout:?}");
    let receive = |from: Receiver<Vec<u8>>| {
        let bytes = from.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let bytes = bytes.ok().with_context(timed_out)?;
        ensure!((bytes.len() as u64) < MAX_OUTPUT, "it printed {} MiB", MAX_OUTPUT >> 20);
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let finish = || {
        let (stdout, stderr) = (receive(stdout)?, receive(stderr)?);
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(ProgramOutput { status, stdout, stderr });
            }
            ensure!(Instant::now() < deadline, timed_out());
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    // Kill without waiting: a process that is stuck on a dead mount may outlive SIGKILL.
    finish().inspect_err(|_| _ = kill_process_group(Pid::from_child(&child), Signal::KILL))
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> io::Result<Receiver<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.map(|pipe| pipe.take(MAX_OUTPUT).read_to_end(&mut bytes));
        sender.send(bytes)
    })?;
    Ok(receiver)
}
