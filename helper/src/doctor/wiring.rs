//! The checks of sshd's side: what it runs, what it reads, and how else it lets people in.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::report::Findings;
use crate::accounts;
use crate::install::edit::SystemRoot;
use crate::install::journal::UndoLog;
use crate::install::selinux::{self, Mode};
use crate::install::{prepare, templates};
use crate::local_node::LocalNode;
use crate::sshd::settings::{COMMAND, FILES, REVOKED, SshdSettings};
use crate::sshd::{EffectiveConfig, Sshd, paths};

const INSTALL: &str = "run `keyvouch-helper install`";

pub fn examine(local: &LocalNode, sshd: &Sshd, effective: &EffectiveConfig, report: &mut Findings) {
    let root = SystemRoot("/".into());
    journal(&root, report);
    listener(sshd, report);
    command(sshd, effective, report);
    krl(local, sshd, effective, report);
    let unlabelled = format!("{} is not labelled {}", local.state_dir().display(), selinux::TYPE);
    match selinux::mode(&root) {
        Mode::Off => report.ok("selinux", "SELinux is off"),
        _ if selinux::is_labelled(local.state_dir()) => {
            report.ok("selinux", "the labels are right")
        }
        Mode::Permissive => report.warning("selinux", unlabelled, INSTALL),
        Mode::Enforcing => report.problem("selinux", unlabelled, INSTALL),
    }
    hook(effective, report);
    passwords(sshd, effective, report);
    match effective.find(|settings| !settings.list(FILES).is_empty()) {
        Some(_) => report.ok("key-files", "key files work too; `keyvouch-helper scan` lists them"),
        None => report.ok("key-files", "key files are off"),
    }
}

fn journal(root: &SystemRoot, report: &mut Findings) {
    match UndoLog::load(root) {
        Ok(log) if log.is_committed() => {}
        Ok(log) if log.is_on_trial() => report.warning(
            "install",
            "the last install is on trial, and will be undone",
            "run `keyvouch-helper install --confirm` from a new login",
        ),
        Ok(_) => {
            let fix = "run `keyvouch-helper install --undo`";
            report.problem("install", "the last install was interrupted", fix);
        }
        Err(error) => report.warning("install", format!("{error:#}"), "restore it from a backup"),
    }
}

fn listener(sshd: &Sshd, report: &mut Findings) {
    let options: Vec<_> = sshd.options().map(|(keyword, _)| keyword).collect();
    match (sshd.check_config_in_use(), sshd.listeners.first()) {
        (Err(error), _) => {
            report.problem("listener", error.to_string(), "set it, and run this again")
        }
        (_, None) => report.ok("listener", "none runs, so its arguments could not be checked"),
        (_, Some(listener)) => {
            let sets = if options.is_empty() { "nothing".into() } else { options.join(", ") };
            report.ok("listener", format!("process {} sets {sets} with -o", listener.id));
        }
    }
}

fn command(sshd: &Sshd, effective: &EffectiveConfig, report: &mut Findings) {
    let helper = effective.find(SshdSettings::asks_helper).map(|(_, settings)| settings);
    match effective.find(|settings| !settings.asks_helper()) {
        Some((user, settings)) => {
            let whom = helper.map(|_| format!("for {}, ", user.name)).unwrap_or_default();
            let (what, fix) = match settings.other_command() {
                Some(other) => (format!("`{}`", other.join(" ")), " with --replace-command"),
                None => ("no command".into(), ""),
            };
            let origin = sshd.origin(COMMAND, settings);
            let message = format!("{whom}sshd asks {what} instead of the helper, by {origin}");
            report.problem("command", message, &format!("{INSTALL}{fix}"));
        }
        None => {
            let origin = helper.map(|settings| sshd.origin(COMMAND, settings)).unwrap_or_default();
            report.ok("command", format!("sshd asks the helper, by {origin}"));
        }
    }
    let Some(program) = helper.and_then(|settings| settings.first(COMMAND)) else { return };
    match paths::check_program(program.as_ref()) {
        Ok(()) => report.ok("ownership", format!("only root can change {program}")),
        Err(error) => report.problem(
            "ownership",
            format!("sshd refuses to run {program}: {error:#}"),
            "make it and each directory above it root's, and `chmod go-w` them",
        ),
    }
}

fn krl(local: &LocalNode, sshd: &Sshd, effective: &EffectiveConfig, report: &mut Findings) {
    let own = local.krl();
    let before = report.0.len();
    let named: BTreeSet<_> =
        effective.cases().flat_map(|(_, s)| s.list(REVOKED)).map(Path::new).collect();
    for path in named {
        let (is_valid, fix) = match path == own {
            true => (prepare::has_valid_krl(local.state_dir()), "run `keyvouch-helper repair`"),
            false => (path.is_file(), "restore it, or create it empty"),
        };
        if !is_valid {
            let message =
                format!("{} is missing or damaged, so sshd refuses every key", path.display());
            report.problem("krl", message, fix);
        }
    }
    if let Some((_, settings)) = effective.find(|settings| !settings.reads(&own)) {
        let message = format!(
            "sshd does not read {} (by {}), so a revoked key in a key file still works",
            own.display(),
            sshd.origin(REVOKED, settings)
        );
        let fix =
            format!("revoke the other list's keys in keyvouch, remove its line, and {INSTALL}");
        report.warning(
            "krl",
            message,
            if settings.list(REVOKED).is_empty() { INSTALL } else { &fix },
        );
    }
    if report.0.len() == before {
        report.ok("krl", "it is valid, and sshd reads it");
    }
}

fn hook(effective: &EffectiveConfig, report: &mut Findings) {
    let pam = fs::read(templates::PAM_FILE).unwrap_or_default();
    let is_hook = |line: &str| line.starts_with("session") && line.contains("keyvouch-helper");
    let lost = "logins are not recorded, and a revoked key's connections are not ended";
    if !effective.all(|settings| settings.first("usepam") == Some("yes")) {
        report.warning("hook", format!("sshd does not use PAM, so {lost}"), "set `UsePAM yes`");
    } else if !String::from_utf8_lossy(&pam).lines().any(is_hook) {
        report.warning(
            "hook",
            format!("{} lacks the hook, so {lost}", templates::PAM_FILE),
            INSTALL,
        );
    } else {
        report.ok("hook", "logins are recorded");
    }
}

fn passwords(sshd: &Sshd, effective: &EffectiveConfig, report: &mut Findings) {
    // With PAM, keyboard-interactive authentication also accepts the account's password.
    let way = |settings: &SshdSettings| {
        let is_on = |keyword| settings.first(keyword) == Some("yes");
        let needs_key = |methods: &String| methods.split(',').any(|method| method == "publickey");
        let methods = settings.list("authenticationmethods");
        if !methods.is_empty() && methods.iter().all(needs_key) {
            None
        } else if is_on("passwordauthentication") {
            Some("PasswordAuthentication")
        } else {
            (is_on("kbdinteractiveauthentication") && is_on("usepam"))
                .then_some("KbdInteractiveAuthentication")
        }
    };
    let mut cases = effective.cases().filter(|(user, _)| accounts::has_shell(user));
    match cases.find_map(|(_, settings)| Some((way(settings)?, settings))) {
        None => report.ok("passwords", "password login is off"),
        Some((keyword, settings)) => {
            let origin = sshd.origin(&keyword.to_ascii_lowercase(), settings);
            let message =
                format!("{keyword} is on (by {origin}), and no revocation stops a password");
            report.warning("passwords", message, &format!("set `{keyword} no`"));
        }
    }
}
