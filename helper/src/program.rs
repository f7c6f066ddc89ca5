//! Running another program without trusting it to end, or to stop printing.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

const MOST_OUTPUT: u64 = 64 << 20;
/// For the system's own tools. semanage takes most of a minute on a small machine.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// This very program, even if its file has been replaced.
pub fn own() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("keyvouch-helper");
    command
}

/// Looks on `PATH`, then where system tools are kept, which not every `PATH` names.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let usual = ["/usr/local/sbin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(usual);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// Runs a system tool that must succeed.
pub fn tool(name: &str, arguments: &[&str]) -> Result<()> {
    let program = find(name).with_context(|| format!("`{name}` is not installed"))?;
    let output = succeed(Command::new(program).args(arguments));
    output.map(drop).with_context(|| format!("`{name} {}` failed", arguments.join(" ")))
}

/// Its output, or as the error what it complained of.
pub fn succeed(command: &mut Command) -> Result<String> {
    run(command, PATIENCE)?.output()
}

impl Finished {
    pub fn output(self) -> Result<String> {
        let complaint = self.stderr.trim().trim_start_matches("error: ");
        match complaint.lines().collect::<Vec<_>>().join("; ") {
            _ if self.status.success() => Ok(self.stdout),
            complaint if complaint.is_empty() => bail!("{}", self.status),
            complaint => bail!("{complaint}"),
        }
    }
}

pub fn run(command: &mut Command, patience: Duration) -> Result<Finished> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (stdout, stderr) = (collect(child.stdout.take())?, collect(child.stderr.take())?);
    let (deadline, late) = (Instant::now() + patience, || format!("no end within {patience:?}"));
    let receive = |from: Receiver<Vec<u8>>| {
        let bytes = from.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let bytes = bytes.ok().with_context(late)?;
        ensure!((bytes.len() as u64) < MOST_OUTPUT, "it printed {} MiB", MOST_OUTPUT >> 20);
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let finish = || {
        let (stdout, stderr) = (receive(stdout)?, receive(stderr)?);
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(Finished { status, stdout, stderr });
            }
            ensure!(Instant::now() < deadline, late());
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    // It is not waited for: a process that is stuck on a dead mount may outlive SIGKILL.
    finish().inspect_err(|_| _ = kill_process_group(Pid::from_child(&child), Signal::KILL))
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> io::Result<Receiver<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.map(|pipe| pipe.take(MOST_OUTPUT).read_to_end(&mut bytes));
        sender.send(bytes)
    })?;
    Ok(receiver)
}
