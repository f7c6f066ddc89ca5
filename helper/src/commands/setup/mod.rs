//! `setup`: whatever is still to do for this machine to be a node. First boot, Kubernetes, Ansible
//! and the packages all call it. Each change is a line that begins with `Done: `.

mod job;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};

use self::job::Job;
use super::enroll::Terms;
use super::fail;
use crate::agent::jitter;
use crate::install::place::{self, Place};
use crate::install::{Request, upgrade};
use crate::log;

// Exit statuses, as in sysexits.h. The first-boot script and its unit go by them.
const CANNOT_WIRE: u8 = 70;
const TRY_LATER: u8 = 75;
const WRONG_CONFIG: u8 = 78;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Enough to outwait a machine that is still making its host keys. Each try may reload sshd.
const MOST_INSTALLS: u32 = 6;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch-helper setup https://keys.example.com:7422 --token-file join.token
  keyvouch-helper setup --exclusive --dry-run")]
pub struct Setup {
    /// The service's URLs, in the order to try them. An enrolled node needs none, nor a token
    #[arg(value_name = "URL")]
    urls: Vec<String>,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    wiring: WiringFlags,
    /// A signed bootstrap list, whose keys work until the node has its first real list
    #[arg(long, value_name = "FILE")]
    bootstrap: Option<PathBuf>,
    /// Keep trying until the node has enrolled
    #[arg(long)]
    retry: bool,
    /// For packages: if sshd names this binary, renew the units and restart the daemons
    #[arg(long, conflicts_with_all = ["urls", "WiringFlags", "bootstrap", "retry"])]
    upgrade: bool,
}

#[derive(clap::Args)]
struct WiringFlags {
    /// Show the steps, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take over from another AuthorizedKeysCommand, if nobody loses access by it
    #[arg(long)]
    replace_command: bool,
    /// Turn key files off, if nobody loses access by it
    #[arg(long)]
    exclusive: bool,
    /// Wire sshd even if someone would lose access, or there is no break-glass key
    #[arg(long)]
    force: bool,
}

impl Setup {
    pub fn run(self, path: &Path) -> Result<ExitCode> {
        let (root, path) = (super::install::root(None)?, absolute(path)?);
        if self.upgrade {
            return upgrade::upgrade(&path, &root).map(|()| ExitCode::SUCCESS);
        }
        rustix::process::umask(0o022.into());
        let WiringFlags { dry_run, replace_command, exclusive, force } = self.wiring;
        let is_placed = match place::settle(&root, dry_run)? {
            Place::At(program) => {
                let error = Command::new(&program).args(std::env::args_os().skip(1)).exec();
                return Err(error).with_context(|| format!("cannot run {}", program.display()));
            }
            Place::Here => true,
            Place::Due => false,
        };
        let job = match Job::new(path, root, self.urls, self.terms, self.bootstrap.as_deref()) {
            Ok(job) => job,
            Err(error) => return Ok(fail_with(WRONG_CONFIG, &error)),
        };
        let request = Request { dry_run, replace_command, exclusive, force, confirm_within: None };
        if dry_run {
            return job.rehearse(is_placed, &request).map(|()| ExitCode::SUCCESS);
        }
        job.configure()?;
        join_and_wire(&job, &request, self.retry)
    }
}

fn fail_with(status: u8, error: &anyhow::Error) -> ExitCode {
    fail(error);
    status.into()
}

/// The service is tried first, so that a list that is out of date admits nobody while it is up.
fn join_and_wire(job: &Job, request: &Request, retry: bool) -> Result<ExitCode> {
    let (mut is_wired, mut installs) = (false, 0);
    let (mut pause, mut last_news) = (FIRST_PAUSE, String::new());
    loop {
        let joined = job.join();
        let mut obstacle = None;
        if !is_wired && (joined.is_ok() || job.is_first_boot()) {
            obstacle = job.check_way_in(request).err();
            if obstacle.is_none() {
                installs += 1;
                match job.wire(request) {
                    Ok(()) => is_wired = true,
                    Err(error) if !retry => return Err(error),
                    Err(error) if installs == MOST_INSTALLS => {
                        return Ok(fail_with(CANNOT_WIRE, &error));
                    }
                    Err(error) => obstacle = Some(error),
                }
            }
        }
        let reasons = match joined {
            Ok(()) if is_wired => return Ok(ExitCode::SUCCESS),
            Err(error) if !retry && !job.is_first_boot() => return Err(error),
            joined => joined.err().into_iter().chain(obstacle).map(|error| format!("{error:#}")),
        };
        let standing = if is_wired { "only break-glass keys work" } else { "sshd is as it was" };
        let news = format!("{standing} so far: {}", Vec::from_iter(reasons).join("; and "));
        if news != last_news {
            log::warning(&news);
            last_news = news;
        }
        if !retry {
            return Ok(TRY_LATER.into());
        }
        std::thread::sleep(jitter(pause, 0.5));
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
