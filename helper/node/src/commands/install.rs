//! `install` and `uninstall`: configure sshd to use the helper, and restore the earlier setup.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::install::edit::SystemRoot;
use crate::install::journal::Journal;
use crate::install::options::InstallOptions;
use crate::install::{installer, package_removal, trial, uninstall};
use crate::output::say;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch-helper install --dry-run
  keyvouch-helper install --exclusive --confirm-within 5m
  ssh -o ControlPath=none web-1 sudo keyvouch-helper install --confirm")]
pub struct Install {
    #[command(flatten)]
    options: InstallOptions,
    /// Configure the system image in this directory, without running its programs
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Keep an install made with --confirm-within. Run this from a new SSH login
    #[arg(long, conflicts_with_all = ["request", "root", "undo", "watch"])]
    confirm: bool,
    /// Undo an unconfirmed or interrupted install now
    #[arg(long, conflicts_with_all = ["request", "watch"])]
    undo: bool,
    /// For boot scripts: undo an interrupted install, or an unconfirmed one when its time is up
    #[arg(long, conflicts_with_all = ["request", "root"])]
    watch: bool,
}

#[derive(clap::Args)]
pub struct Uninstall {
    /// Check who could log in afterwards, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Uninstall even if nobody could log in afterwards, or revoked keys would work again
    #[arg(long)]
    force: bool,
    /// Uninstall from the system image in this directory, without checking who could log in
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// For packages: uninstall only if the node uses the helper at FILE. Fails if FILE would still
    /// be in use afterwards
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dry_run", "force", "root"])]
    before_removing: Option<PathBuf>,
}

impl Install {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let root = root(self.root.as_deref())?;
        if self.confirm {
            trial::confirm(&root)?;
            say("Confirmed; the install stays.");
        } else if self.undo {
            let mut journal = Journal::open(&root)?;
            ensure!(!journal.log.is_committed(), "no install is unfinished; see `uninstall`");
            journal.undo()?;
            say("Undone.");
        } else if self.watch {
            trial::watch(&root)?;
        } else {
            let is_instant = self.options.confirm_within.is_some_and(|span| span.secs() == 0);
            ensure!(!is_instant, "--confirm-within must be 1s or more");
            installer::install(config, &root, &self.options)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Uninstall {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let root = root(self.root.as_deref())?;
        match self.before_removing {
            Some(helper) => package_removal::uninstall_if_in_use(config, &helper)?,
            None => uninstall::uninstall(config, &root, self.dry_run, self.force)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) fn root(path: Option<&Path>) -> Result<SystemRoot> {
    ensure!(nix::unistd::geteuid().is_root(), "this changes sshd's configuration; run it as root");
    let path = path.unwrap_or("/".as_ref());
    Ok(SystemRoot(path.canonicalize().with_context(|| format!("--root {}", path.display()))?))
}
