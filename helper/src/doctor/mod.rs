//! Finds problems that `sshd -t` misses but that would make logins or revocations fail.

mod node;
mod wiring;

use std::path::Path;

use serde::Serialize;

use crate::site::Site;
use crate::sshd::Sshd;

/// The value is `doctor`'s exit status, following the convention for monitoring plugins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok = 0,
    Warning = 1,
    /// Logins or revocations are failing, or will.
    Problem = 2,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub cure: Option<String>,
}

#[derive(Default)]
struct Report(Vec<Finding>);

impl Report {
    fn ok(&mut self, check: &'static str, message: impl Into<String>) {
        self.0.push(Finding { check, level: Level::Ok, message: message.into(), cure: None });
    }

    fn warning(&mut self, check: &'static str, message: impl Into<String>, fix: &str) {
        self.add(check, Level::Warning, message.into(), fix);
    }

    fn problem(&mut self, check: &'static str, message: impl Into<String>, fix: &str) {
        self.add(check, Level::Problem, message.into(), fix);
    }

    fn add(&mut self, check: &'static str, level: Level, message: String, fix: &str) {
        self.0.push(Finding { check, level, message, cure: Some(fix.into()) });
    }
}

pub fn examine(config: &Path) -> Vec<Finding> {
    let mut report = Report::default();
    if !nix::unistd::geteuid().is_root() {
        report.problem("doctor", "only root can ask sshd what it would do", "run it as root");
        return report.0;
    }
    let site = Site::load(config).unwrap_or_else(|error| {
        report.problem("config", format!("{error:#}"), "fix it; every lookup fails until then");
        Site { config_path: config.to_owned(), config: None }
    });
    let sshd = Sshd::find(site.sshd_config()).and_then(|sshd| {
        sshd.test()?;
        Ok((sshd.survey()?, sshd))
    });
    // Check sshd first: the node checks run a sync, which would repair a broken KRL unnoticed.
    match &sshd {
        Ok((survey, sshd)) => wiring::examine(&site, sshd, survey, &mut report),
        Err(error) => report.problem("sshd", format!("{error:#}"), "fix it before sshd restarts"),
    }
    node::examine(&site, sshd.as_ref().ok().map(|(survey, _)| survey), &mut report);
    report.0
}
