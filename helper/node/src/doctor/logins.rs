//! The checks that logins are recorded, and that a revoked key's connections can be ended.

use std::fs;

use keyvouch_lookup::state::StateDir;

use super::report::Findings;
use crate::install::edit::SystemRoot;
use crate::install::services::ENFORCER;
use crate::install::{pam, services};
use crate::local_node::LocalNode;
use crate::logins::health;
use crate::sshd::{EffectiveConfig, Sshd};

pub fn examine(local: &LocalNode, sshd: &Sshd, effective: &EffectiveConfig, report: &mut Findings) {
    let root = SystemRoot("/".into());
    let file = pam::file(&root, sshd.program().as_deref(), &effective.0[0].1[0]);
    let file = file.unwrap_or("/etc/pam.d/sshd".into());
    let text = fs::read(&file).unwrap_or_default();
    let lost = "logins are not recorded, and a revoked key's connections are not ended";
    if !effective.all(|settings| settings.uses_pam()) {
        report.warning("hook", format!("sshd does not use PAM, so {lost}"), "set `UsePAM yes`");
    } else if !pam::has_hook(&text) {
        let message = format!("{} lacks the hook, so {lost}", file.display());
        report.warning("hook", message, "run `keyvouch-helper install`");
    } else {
        report.ok("hook", "logins are recorded");
        enforcer(local, &root, report);
    }
}

fn enforcer(local: &LocalNode, root: &SystemRoot, report: &mut Findings) {
    let stays = "so a revoked key's connections stay open";
    let health =
        StateDir::as_owner(local.state_dir(), |state| Ok(health::of_running_enforcer(&state)));
    match health.ok().flatten() {
        Some(trouble) if trouble.is_empty() => report.ok("enforcer", "it runs, and sees sshd"),
        Some(trouble) => report.problem(
            "enforcer",
            format!("{trouble}, {stays}"),
            "fix that; where /proc hides processes, give its unit CAP_SYS_PTRACE",
        ),
        None if services::is_running(root, ENFORCER) == Some(true) => {
            report.ok("enforcer", "its unit is active")
        }
        None => report.problem(
            "enforcer",
            format!("it is not running, {stays}"),
            "run `systemctl start keyvouch-enforce`, or keep `keyvouch-helper enforce` running",
        ),
    }
}
