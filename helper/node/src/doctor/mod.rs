//! Finds problems that `sshd -t` misses but that would make logins or revocations fail.

pub mod report;

mod accounts;
mod logins;
mod node;
mod wiring;

use std::path::Path;

use self::report::{Finding, Findings};
use crate::local_node::LocalNode;
use crate::sshd::Sshd;

pub fn examine(config: &Path) -> Vec<Finding> {
    let mut report = Findings::default();
    if !nix::unistd::geteuid().is_root() {
        report.problem("doctor", "only root can ask sshd what it would do", "run it as root");
        return report.0;
    }
    let local = LocalNode::load(config).unwrap_or_else(|error| {
        report.problem("config", format!("{error:#}"), "fix it; every lookup fails until then");
        LocalNode::new(config.to_owned(), None)
    });
    if let Some(fault) = local.config.as_ref().and_then(|config| config.fault.as_ref()) {
        report.problem("config", fault, "fix it; no change to it takes effect until then");
    }
    let sshd = Sshd::find(local.sshd_config()).and_then(|sshd| {
        sshd.test()?;
        Ok((sshd.effective_config()?, sshd))
    });
    // Check sshd first: the node checks run a sync, which would repair a broken KRL unnoticed.
    match &sshd {
        Ok((effective, sshd)) => {
            wiring::examine(&local, sshd, effective, &mut report);
            logins::examine(&local, sshd, effective, &mut report);
        }
        Err(error) => report.problem("sshd", format!("{error:#}"), "fix it before sshd restarts"),
    }
    node::examine(&local, sshd.as_ref().ok().map(|(effective, _)| effective), &mut report);
    accounts::examine(&local, &mut report);
    report.0
}
