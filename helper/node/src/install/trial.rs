//! The watcher process that undoes an uncommitted install, and the confirmation that commits it.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keyvouch_lookup::clock::{ClockReading, uptime};
use keyvouch_lookup::log;

use super::edit::SystemRoot;
use super::journal::{Journal, Trial};
use super::{services, templates};
use crate::program;
use crate::sshd::process;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);
const MAX_TRIES: u32 = 60;

/// Starts `install --watch`, which undoes an unfinished install. It outlives this process and its
/// terminal, and gets the journal's lock as soon as this process exits or is killed.
pub fn start_watcher() -> Result<()> {
    let mut watcher = program::own();
    watcher.args(["install", "--watch"]).current_dir("/").process_group(0);
    watcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    watcher.spawn().map(drop).context("cannot start the process that would undo a failure")
}

pub fn watch(root: &SystemRoot) -> Result<()> {
    let mut tries = 0;
    loop {
        let mut journal = Journal::open(root)?;
        let pause = if journal.log.is_committed() {
            return Ok(());
        } else if journal.log.is_on_trial() {
            POLL_INTERVAL
        } else {
            log::warning("undoing an install that was interrupted or not confirmed in time");
            tries += 1;
            match journal.undo() {
                Err(error) if tries < MAX_TRIES => log::warning(&format!("{error:#}")),
                result => return result,
            }
            RETRY
        };
        drop(journal);
        std::thread::sleep(pause);
    }
}

pub fn begin(journal: &mut Journal, length: keylist::Span) -> Result<()> {
    // Start a second watcher under systemd, since logind may kill the one from `start_watcher` when
    // this SSH session closes.
    if services::has_systemd(&journal.root) {
        services::systemctl("restart", &[templates::UNDO_UNIT.into()])?;
    }
    journal.log.trial = Some(Trial { began: ClockReading::now(), uptime: uptime(), length });
    journal.save()
}

pub fn confirm(root: &SystemRoot) -> Result<()> {
    let mut journal = Journal::open(root)?;
    let trial = journal.log.trial.as_ref().context(
        "no install is waiting to be confirmed; one that ran out of time has been undone",
    )?;
    let is_new = |began| began > trial.uptime || !trial.began.same_boot(&ClockReading::now());
    ensure!(
        process::connection_began().is_some_and(is_new),
        "only an SSH connection made after the change shows that it works; run \
         `ssh -o ControlPath=none HOST sudo keyvouch-helper install --confirm`"
    );
    journal.commit()
}
