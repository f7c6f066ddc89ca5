//! `uninstall`: undoes the whole journal, unless that would lock everyone out or let a revoked key in.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::edit::SystemRoot;
use super::journal::Journal;
use super::wiring::Wiring;
use super::{access, services, trial};
use crate::local_node::LocalNode;
use crate::output::{say, say_list};
use crate::scan;
use crate::sshd::Sshd;

pub fn uninstall(config: &Path, root: &SystemRoot, dry_run: bool, force: bool) -> Result<()> {
    let mut journal = Journal::open(root)?;
    if journal.log.entries.is_empty() {
        if !dry_run {
            services::cancel_first_boot(root)?;
        }
        say("Nothing to put back: `keyvouch-helper install` has changed nothing here.");
        return Ok(());
    }
    if let Some(sshd_config) = journal.log.sshd_config().filter(|_| root.is_live()) {
        let sshd = Sshd::find(sshd_config)?;
        match check(&sshd, LocalNode::load(config).ok().as_ref()) {
            Err(error) if force => say(format!("Continuing because of --force: {error:#}")),
            checked => checked.context("nothing was changed")?,
        }
    }
    if LocalNode::load(config).is_ok_and(|local| local.manages_accounts()) {
        say("Personal accounts stay, but lose the sudo rules and groups that keyvouch gave them.");
    }
    if dry_run {
        say("Would put back all that install changed. Nothing was changed.");
        return Ok(());
    }
    services::cancel_first_boot(root)?;
    if root.is_live() {
        trial::start_watcher()?;
    }
    journal.log.committed = 0;
    journal.log.trial = None;
    journal.save()?;
    journal.undo().context("some changes were not undone; fix this, and run `uninstall` again")?;
    say("Uninstalled. The user keyvouch, helper.toml and the state directory are still there.");
    Ok(())
}

fn check(sshd: &Sshd, local: Option<&LocalNode>) -> Result<()> {
    if let Some(Err(error)) = local.filter(|local| local.cache().is_ok()).map(LocalNode::sync) {
        say(format!("Newer revocations are not considered: {error:#}"));
    }
    let effective = Wiring::none(sshd).preview(sshd)?;
    let remaining = access::remaining(&scan::find_keys(sshd, &effective), &effective, local);
    say_list("These revoked keys will work again:", &remaining.unblocked);
    ensure!(
        !remaining.accounts.is_empty(),
        "nobody could get in without keyvouch; put a key in an authorized_keys file, or add --force"
    );
    ensure!(
        remaining.unblocked.is_empty(),
        "revoked keys would work again; take them out of the files named above, or add --force"
    );
    let accounts = Vec::from_iter(remaining.accounts).join(", ");
    say(format!("Without keyvouch there is still a way in to: {accounts}"));
    Ok(())
}
