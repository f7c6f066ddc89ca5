//! Finds problems that `sshd -t` misses but that would make logins or revocations fail.

pub mod report;

mod node;
mod wiring;

use std::path::Path;

use self::report::{Finding, Report};
use crate::site::Site;
use crate::sshd::Sshd;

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
