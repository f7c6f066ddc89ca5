//! Telling the running sshd and systemd about changed files.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::edit::{Content, Edit, Root};
use crate::sshd::Sshd;
use crate::{log, program};

const AGENT: &str = "keyvouch-agent.service";
const START_PATIENCE: Duration = Duration::from_secs(10);

pub fn has_systemd(root: &Root) -> bool {
    match root.is_live() {
        true => root.has("/run/systemd/system"),
        false => root.has("/usr/lib/systemd/systemd") || root.has("/lib/systemd/systemd"),
    }
}

pub fn systemctl(verb: &str, units: &[String]) -> Result<()> {
    let arguments: Vec<_> = [verb].into_iter().chain(units.iter().map(String::as_str)).collect();
    program::tool("systemctl", &arguments)
}

/// For undoing: trouble with a unit must not keep sshd's files from being put back.
pub fn try_systemctl(verb: &str, units: &[String]) {
    if let Err(error) = systemctl(verb, units) {
        log::warning(&format!("{error:#}"));
    }
}

/// `None` where there is no systemd to ask.
pub fn is_agent_running(root: &Root) -> Option<bool> {
    has_systemd(root).then(|| systemctl("is-active", &[AGENT.into()]).is_ok())
}

/// Has those of the helper's daemons that run take up a new binary or enrolment.
pub fn restart_daemons(root: &Root) {
    if has_systemd(root) && root.has(format!("/etc/systemd/system/{AGENT}")) {
        try_systemctl("try-restart", &[AGENT.into(), "keyvouch-enforce.service".into()]);
    }
}

/// Starts an sshd that systemd would start at the first connection, as on Ubuntu. Until it runs,
/// the options in its unit cannot be seen, and they outrank its configuration.
pub fn wake_sshd(root: &Root, config: &Path) {
    let is_waiting = || {
        let mut show = Command::new(program::find("systemctl")?);
        let state =
            program::succeed(show.args(["show", "-pActiveState,Accept", "ssh.socket"])).ok()?;
        Some(state.contains("ActiveState=active") && state.contains("Accept=no"))
    };
    if has_systemd(root) && Sshd::listeners_of(config).is_empty() && is_waiting() == Some(true) {
        try_systemctl("start", &["ssh.service".into()]);
    }
}

/// Keeps a first-boot config that has not finished from wiring sshd again.
pub fn call_off_first_boot(root: &Root) -> Result<()> {
    let script = "/etc/keyvouch/first-boot.sh";
    if root.has(script) && root.is_live() && has_systemd(root) {
        try_systemctl("stop", &["keyvouch-first-boot.service".into()]);
    }
    Edit::new(script, Content::File(None)).apply(root)
}

/// An sshd that is reloaded into a configuration that it rejects exits, so that is tested first.
pub fn reload_sshd(config: &Path) -> Result<()> {
    if Sshd::listeners_of(config).is_empty() {
        return Ok(());
    }
    let sshd = Sshd::find(config)?;
    sshd.test().context("sshd was not reloaded")?;
    sshd.listeners.iter().try_for_each(|listener| match listener.reload() {
        // Some that systemd gave their socket cannot bind it again, and one that is a daemon may
        // fork anew. A new process reads the configuration just as well.
        Err(_) if !listener.is_running() && revive_sshd(config) => Ok(()),
        reloaded => reloaded,
    })
}

/// Starts sshd if a reload has ended it, and says whether it runs.
pub fn revive_sshd(config: &Path) -> bool {
    let runs = || !Sshd::listeners_of(config).is_empty();
    let restart = |unit: &str| systemctl("restart", &[unit.into()]).is_ok();
    if !runs()
        && has_systemd(&Root("/".into()))
        && ["sshd.service", "ssh.service"].into_iter().any(restart)
    {
        // Not every unit waits for its program to start.
        let deadline = Instant::now() + START_PATIENCE;
        while !runs() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    runs()
}
