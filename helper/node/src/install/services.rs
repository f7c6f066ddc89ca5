//! Tells the running sshd and systemd about changed files.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keyvouch_lookup::log;

use super::edit::{Content, FileEdit, SystemRoot};
use crate::program;
use crate::sshd::Sshd;

pub const AGENT: &str = "keyvouch-agent.service";
pub const ENFORCER: &str = "keyvouch-enforce.service";
pub const ACCOUNTS: &str = "keyvouch-accounts.service";
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub fn has_systemd(root: &SystemRoot) -> bool {
    match root.is_live() {
        true => root.has("/run/systemd/system"),
        false => root.has("/usr/lib/systemd/systemd") || root.has("/lib/systemd/systemd"),
    }
}

pub fn systemctl(verb: &str, units: &[String]) -> Result<()> {
    let arguments: Vec<_> = [verb].into_iter().chain(units.iter().map(String::as_str)).collect();
    program::tool("systemctl", &arguments)
}

/// Runs `systemctl` and only logs a failure, so that a broken unit cannot stop a rollback from
/// restoring sshd's files.
pub fn try_systemctl(verb: &str, units: &[String]) {
    if let Err(error) = systemctl(verb, units) {
        log::warning(&format!("{error:#}"));
    }
}

/// Whether the unit is active. Returns `None` on a system without systemd.
pub fn is_running(root: &SystemRoot, unit: &str) -> Option<bool> {
    has_systemd(root).then(|| systemctl("is-active", &[unit.into()]).is_ok())
}

/// Restarts the helper's running daemons, so that they use a new binary or enrolment.
pub fn restart_daemons(root: &SystemRoot) {
    let is_installed = |unit: &&str| root.has(format!("/etc/systemd/system/{unit}"));
    let units = Vec::from_iter(
        [AGENT, ENFORCER, ACCOUNTS].into_iter().filter(is_installed).map(String::from),
    );
    if has_systemd(root) && !units.is_empty() {
        try_systemctl("try-restart", &units);
    }
}

/// Starts a socket-activated sshd (as on Ubuntu) that is not running yet. The options in its unit
/// override its configuration, and are visible only while it runs.
pub fn start_idle_sshd(root: &SystemRoot, config: &Path) {
    let is_waiting = || {
        let mut show = Command::new(program::find("systemctl")?);
        let state =
            program::run_checked(show.args(["show", "-pActiveState,Accept", "ssh.socket"])).ok()?;
        Some(state.contains("ActiveState=active") && state.contains("Accept=no"))
    };
    if has_systemd(root) && Sshd::listeners_of(config).is_empty() && is_waiting() == Some(true) {
        try_systemctl("start", &["ssh.service".into()]);
    }
}

/// Stops an unfinished first-boot script and deletes it, so that it cannot wire sshd again.
pub fn cancel_first_boot(root: &SystemRoot) -> Result<()> {
    let script = "/etc/keyvouch/first-boot.sh";
    if root.has(script) && root.is_live() && has_systemd(root) {
        try_systemctl("stop", &["keyvouch-first-boot.service".into()]);
    }
    FileEdit::new(script, Content::File(None)).apply(root)
}

/// Reloads the running sshd. It tests the configuration first, since sshd exits on an invalid one.
pub fn reload_sshd(config: &Path) -> Result<()> {
    if Sshd::listeners_of(config).is_empty() {
        return Ok(());
    }
    let sshd = Sshd::find(config)?;
    sshd.test().context("sshd was not reloaded")?;
    sshd.listeners.iter().try_for_each(|listener| match listener.reload() {
        // A socket-activated sshd may fail to rebind its port, and a daemonized one may fork again.
        // A new process also reads the new configuration, so that counts as success.
        Err(_) if !listener.is_running() && ensure_sshd_runs(config) => Ok(()),
        reloaded => reloaded,
    })
}

/// Starts sshd if a reload made it exit. Returns whether it is running.
pub fn ensure_sshd_runs(config: &Path) -> bool {
    let runs = || !Sshd::listeners_of(config).is_empty();
    let restart = |unit: &str| systemctl("restart", &[unit.into()]).is_ok();
    if !runs()
        && has_systemd(&SystemRoot("/".into()))
        && ["sshd.service", "ssh.service"].into_iter().any(restart)
    {
        // With some units, `systemctl restart` returns before sshd has started.
        let deadline = Instant::now() + START_TIMEOUT;
        while !runs() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    runs()
}
