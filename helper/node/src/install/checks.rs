//! The checks that an install runs before it changes anything, and again before it reloads sshd.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::access;
use super::options::InstallOptions;
use super::wiring::Wiring;
use crate::local_node::LocalNode;
use crate::output::{say, say_list};
use crate::scan;
use crate::scan::found::KeySource;
use crate::sshd::settings::{COMMAND, COMMAND_USER, FILES, REVOKED, SshdSettings};
use crate::sshd::{EffectiveConfig, Sshd};

/// The sources of keys that this install turns off.
pub fn disabled_sources(
    sshd: &Sshd,
    now: &EffectiveConfig,
    wiring: &Wiring,
    options: &InstallOptions,
) -> Result<Vec<KeySource>> {
    let other = now.find(|settings| settings.rival_command().is_some());
    if let Some((_, settings)) = other.filter(|_| !options.replace_command) {
        bail!(
            "sshd already has the AuthorizedKeysCommand `{}`, from {}, and takes only one. Import \
             its keys with `keyvouch-helper scan`, then add --replace-command",
            settings.list(COMMAND).join(" "),
            sshd.origin(COMMAND, settings)
        );
    }
    let files = now.find(|settings| wiring.is_exclusive && !settings.list(FILES).is_empty());
    Ok(other
        .map(|_| KeySource::Command)
        .into_iter()
        .chain(files.map(|_| KeySource::File))
        .collect())
}

pub fn nobody_is_locked_out(
    local: &LocalNode,
    sshd: &Sshd,
    [now, after]: [&EffectiveConfig; 2],
    disabled_sources: &[KeySource],
    force: bool,
) -> Result<()> {
    if let Some(Err(error)) = local.config.is_some().then(|| local.sync()) {
        say(format!("Using the cached list: {error:#}"));
    }
    let mut cache = local.cache();
    let losses = access::losses(
        &scan::find_keys(sshd, &at_stake(now, after)),
        disabled_sources,
        cache.as_mut().ok(),
    );
    say_list("These would lose access:", &losses);
    if let Some(service) = directory_service() {
        say(format!(
            "Not checked: accounts from {service} that it does not list and that have no folder in /home."
        ));
    }
    let mut objections = Vec::new();
    if losses.is_empty() {
        say("Nobody would lose access.");
    } else {
        objections.push("some would lose access: grant or revoke their keys".to_owned());
    }
    match cache.and_then(|mut cache| access::grants(&mut cache)) {
        Ok(grants) => objections.extend(access::break_glass(&grants, after).err().map(|why| {
            format!(
                "this node has no break-glass key for an account that can log in{why}: grant one \
                 with `keyvouch key add CLUSTER --account ACCOUNT --break-glass KEY.pub`"
            )
        })),
        Err(error) => objections.push(format!("{error:#}")),
    }
    ensure!(force || objections.is_empty(), "{}; or add --force", objections.join("; and "));
    objections
        .iter()
        .for_each(|objection| say(format!("Continuing because of --force: {objection}")));
    Ok(())
}

/// The present settings, without what the accounts that have a command of their own will keep.
fn at_stake(now: &EffectiveConfig, after: &EffectiveConfig) -> EffectiveConfig {
    let is_own = |settings: &SshdSettings| settings.has_own_command;
    let mut at_stake = EffectiveConfig(now.0.clone());
    for (user, cases) in at_stake.0.iter_mut().filter(|(_, cases)| cases.iter().any(is_own)) {
        let mut later = after.cases().filter(|(same, _)| same.name == user.name);
        let keeps_files = later.all(|(_, settings)| !settings.list(FILES).is_empty());
        for settings in Arc::make_mut(cases).iter_mut().filter(|settings| is_own(settings)) {
            settings.unset(COMMAND);
            keeps_files.then(|| settings.unset(FILES));
        }
    }
    at_stake
}

/// Checks that an account's own key command will still run as the same user.
pub fn own_commands_stay(now: &EffectiveConfig, after: &EffectiveConfig) -> Result<()> {
    for (user, before) in now.cases().filter(|(_, settings)| settings.has_own_command) {
        let runner = before.list(COMMAND_USER);
        let mut later = after.cases().filter(|(same, _)| same.name == user.name);
        ensure!(
            later.any(|(_, settings)| settings.list(COMMAND_USER) == runner),
            "the key command of {0} would run as another user; add `AuthorizedKeysCommandUser {1}` \
             to its block `Match User {0}`",
            user.name,
            runner.concat()
        );
    }
    Ok(())
}

/// The name of a configured directory service, which may have accounts that it does not list.
fn directory_service() -> Option<&'static str> {
    let text = std::fs::read_to_string("/etc/nsswitch.conf").ok()?;
    let sources = text.lines().find_map(|line| line.strip_prefix("passwd:")?.split('#').next())?;
    ["sss", "ldap", "winbind", "oslogin", "kanidm"].into_iter().find(|name| sources.contains(name))
}

/// Checks that keyvouch's settings take precedence in sshd's configuration, for every account that
/// has no key command of its own.
pub fn takes_effect(sshd: &Sshd, effective: &EffectiveConfig, wiring: &Wiring) -> Result<()> {
    let keywords = [COMMAND, COMMAND_USER].into_iter().chain(wiring.is_exclusive.then_some(FILES));
    for keyword in keywords {
        let wanted = if keyword == FILES { Vec::new() } else { wiring.value(keyword) };
        let differs = |s: &SshdSettings| !s.has_own_command && s.list(keyword) != wanted;
        if let Some((user, settings)) = effective.find(differs) {
            bail!(
                "for {}, sshd would still use `{keyword} {}`, from {}; remove that line",
                user.name,
                settings.list(keyword).join(" "),
                sshd.origin(keyword, settings)
            );
        }
    }
    Ok(())
}

pub fn lookup_works(local: &LocalNode, wiring: &Wiring) -> Result<()> {
    let grants = local.cache().and_then(|mut cache| access::grants(&mut cache)).unwrap_or_default();
    let user = wiring.value(COMMAND_USER).concat();
    access::try_lookup(local, &wiring.value(COMMAND), &user, &grants)
        .with_context(|| format!("a lookup as {user} failed"))
}

pub fn notes(local: &LocalNode, sshd: &Sshd, after: &EffectiveConfig) -> Vec<String> {
    let unread = after.find(|settings| !settings.reads(&local.krl())).map(|(_, settings)| {
        format!(
            "RevokedKeys from {} stays in place, so keyvouch's KRL is unread: a revoked key that \
             is also in a key file still works.",
            sshd.origin(REVOKED, settings)
        )
    });
    let trusts = |settings: &SshdSettings| settings.first("trustedusercakeys").is_some();
    let authorities = after.find(trusts).map(|_| "TrustedUserCAKeys stays in force.".to_owned());
    let own_commands = after.with_own_command().into_iter().map(|account| {
        format!("{account} keeps its own key command, so keyvouch's grants do not apply to it.")
    });
    unread.into_iter().chain(authorities).chain(own_commands).collect()
}
