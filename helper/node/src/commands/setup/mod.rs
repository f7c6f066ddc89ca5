//! `setup`: does whatever is still needed to make this machine a node. First boot, Kubernetes,
//! Ansible and the packages all call it. It prints a line starting with `Done: ` for each change.

mod steps;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ExponentialBuilder};
use keyvouch_lookup::log;

use self::steps::SetupSteps;
use super::enroll::EnrollArgs;
use crate::install::binary::Placement;
use crate::install::options::InstallOptions;
use crate::install::{binary, upgrade};
use crate::output::fail;

// Exit statuses from sysexits.h. The first-boot script and its unit depend on them.
const CANNOT_WIRE: u8 = 70;
const TRY_LATER: u8 = 75;
const WRONG_CONFIG: u8 = 78;

/// The pauses between retries. Jitter makes each up to twice as long, so the longest is 30 seconds.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// How often `--retry` tries to wire sshd. A new machine needs several tries while it makes its
/// host keys, but each try may reload sshd.
const MAX_INSTALLS: u32 = 6;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch-helper setup https://keys.example.com:7422 --token-file join.token
  keyvouch-helper setup --exclusive --dry-run")]
pub struct Setup {
    /// The service's URLs, in the order to try them. An enrolled node needs no URL and no token
    #[arg(value_name = "URL")]
    urls: Vec<String>,
    #[command(flatten)]
    args: EnrollArgs,
    #[command(flatten)]
    wiring: WiringFlags,
    /// A signed bootstrap list, whose keys work until the node has its first real list
    #[arg(long, value_name = "FILE")]
    bootstrap: Option<PathBuf>,
    /// Keep trying until the node has enrolled
    #[arg(long)]
    retry: bool,
    /// For packages: if sshd runs this binary, update the systemd units and restart the daemons
    #[arg(long, conflicts_with_all = ["urls", "WiringFlags", "bootstrap", "retry"])]
    upgrade: bool,
}

#[derive(clap::Args)]
struct WiringFlags {
    /// Show the steps, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace another AuthorizedKeysCommand, unless someone would lose access
    #[arg(long)]
    replace_command: bool,
    /// Stop sshd from reading authorized_keys files, unless someone would lose access
    #[arg(long)]
    exclusive: bool,
    /// Make each person's own account, with its sudo rules and groups, unless an existing one clashes
    #[arg(long)]
    accounts: bool,
    /// Configure sshd even if someone would lose access, or there is no break-glass key
    #[arg(long)]
    force: bool,
}

impl Setup {
    pub fn run(self, path: &Path) -> Result<ExitCode> {
        let root = super::install::root(None)?;
        let path = absolute(path)?;
        if self.upgrade {
            return upgrade::upgrade(&path, &root).map(|()| ExitCode::SUCCESS);
        }
        rustix::process::umask(0o022.into());
        let WiringFlags { dry_run, replace_command, exclusive, accounts, force } = self.wiring;
        let is_placed = match binary::install_programs(&root, dry_run)? {
            Placement::At(program) => {
                let error = Command::new(&program).args(std::env::args_os().skip(1)).exec();
                return Err(error).with_context(|| format!("cannot run {}", program.display()));
            }
            Placement::Here => true,
            Placement::Skipped => false,
        };
        let steps =
            match SetupSteps::new(path, root, self.urls, self.args, self.bootstrap.as_deref()) {
                Ok(steps) => steps,
                Err(error) => return Ok(fail_with(WRONG_CONFIG, &error)),
            };
        let options = InstallOptions {
            dry_run,
            replace_command,
            exclusive,
            accounts,
            force,
            confirm_within: None,
        };
        if dry_run {
            return steps.dry_run(is_placed, &options).map(|()| ExitCode::SUCCESS);
        }
        steps.configure()?;
        join_and_wire(&steps, &options, self.retry)
    }
}

fn fail_with(status: u8, error: &anyhow::Error) -> ExitCode {
    fail(error);
    status.into()
}

/// Enrols the node and wires sshd; with `retry`, repeats until both are done. Enrolment comes
/// first, so that sshd does not use an outdated bootstrap list while the service is up.
fn join_and_wire(steps: &SetupSteps, options: &InstallOptions, retry: bool) -> Result<ExitCode> {
    let mut is_wired = false;
    let mut installs = 0;
    let mut pauses = BACKOFF.build();
    let mut last_message = String::new();
    loop {
        let joined = steps.join();
        let mut blocker = None;
        if !is_wired && (joined.is_ok() || steps.is_first_boot()) {
            blocker = steps.check_shell_key(options).err();
            if blocker.is_none() {
                installs += 1;
                match steps.wire(options) {
                    Ok(()) => is_wired = true,
                    Err(error) if !retry => return Err(error),
                    Err(error) if installs == MAX_INSTALLS => {
                        return Ok(fail_with(CANNOT_WIRE, &error));
                    }
                    Err(error) => blocker = Some(error),
                }
            }
        }
        let reasons = match joined {
            Ok(()) if is_wired => return Ok(ExitCode::SUCCESS),
            Err(error) if !retry && !steps.is_first_boot() => return Err(error),
            joined => joined.err().into_iter().chain(blocker).map(|error| format!("{error:#}")),
        };
        let status = if is_wired { "only break-glass keys work" } else { "sshd is as it was" };
        let message = format!("{status} so far: {}", Vec::from_iter(reasons).join("; and "));
        if message != last_message {
            log::warning(&message);
            last_message = message;
        }
        match pauses.next() {
            Some(pause) if retry => std::thread::sleep(pause),
            _ => return Ok(TRY_LATER.into()),
        }
    }
}
