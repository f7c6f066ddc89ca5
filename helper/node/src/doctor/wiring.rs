//! The checks of sshd's side: what it runs, what it reads, and how else it lets people in.

use std::collections::BTreeSet;
use std::path::Path;

use keyvouch_lookup::node_program;

use super::report::Findings;
use crate::install::edit::SystemRoot;
use crate::install::journal::UndoLog;
use crate::install::selinux::Mode;
use crate::install::{prepare, selinux};
use crate::local_node::LocalNode;
use crate::sshd::settings::{COMMAND, FILES, REVOKED, SshdSettings};
use crate::sshd::{EffectiveConfig, Sshd, paths};
use crate::users;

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
        _ if selinux::is_ready(&root, local.state_dir()).unwrap_or(false) => {
            report.ok("selinux", "the labels are right")
        }
        _ if selinux::is_labelled(local.state_dir()) => {
            report.warning("selinux", "this release's policy module is not loaded", INSTALL)
        }
        Mode::Permissive => report.warning("selinux", unlabelled, INSTALL),
        Mode::Enforcing => report.problem("selinux", unlabelled, INSTALL),
    }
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
            for other in sshd.others() {
                let message = format!("{other}, which keyvouch neither wires nor scans");
                report.warning("listener", message, "stop it, or give it keyvouch's lines by hand");
            }
        }
    }
}

fn command(sshd: &Sshd, effective: &EffectiveConfig, report: &mut Findings) {
    let helper = effective.find(SshdSettings::asks_helper).map(|(_, settings)| settings);
    match effective.find(|settings| !settings.is_wired()) {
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
            let own = effective.with_own_command().into_iter();
            let own = String::from_iter(own.map(|name| format!("; {name} keeps its own command")));
            report.ok("command", format!("sshd asks the helper, by {origin}{own}"));
        }
    }
    let Some(program) = helper.and_then(|settings| settings.first(COMMAND)) else { return };
    let beside =
        Path::new(program).canonicalize().map(|path| path.with_file_name(node_program::NAME));
    let is_helper = program.contains(crate::program::HELPER);
    if let Some(Err(error)) =
        beside.ok().filter(|_| is_helper).map(|path| paths::check_program(&path))
    {
        let message = format!("the helper cannot rely on keyvouch-node: {error:#}");
        report.problem(
            "ownership",
            message,
            "install it beside the helper, root's and with mode 755",
        );
    }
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
    if let Some(line) = sshd.unloaded(REVOKED, effective) {
        let message = format!(
            "sshd has not been reloaded since {} changed, so it may not read the KRL",
            line.location()
        );
        report.warning("krl", message, "reload sshd, and run `keyvouch-helper scan --save`");
    }
    if report.0.len() == before {
        report.ok("krl", "it is valid, and sshd reads it");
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
            let keyword = match settings.first("challengeresponseauthentication") {
                // Before OpenSSH 8.7 this keyword decides, and turns the other one on.
                Some("yes") => "ChallengeResponseAuthentication",
                Some(_) => return None,
                None => "KbdInteractiveAuthentication",
            };
            (is_on("kbdinteractiveauthentication") && is_on("usepam")).then_some(keyword)
        }
    };
    let mut cases = effective.cases().filter(|(user, _)| users::has_shell(user));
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
