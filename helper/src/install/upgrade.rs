//! What a package does once it has replaced the binary: renew the units, and restart the daemons.

use std::path::Path;

use anyhow::Result;

use super::edit::Root;
use super::journal::{Journal, Record};
use super::{Installer, Request, services};
use crate::sshd::config;
use crate::sshd::settings::COMMAND;

/// Leaves alone a node that is not wired, is wired to another copy, or has an install under way.
pub fn upgrade(config_path: &Path, root: &Root) -> Result<()> {
    if Record::load(root)?.entries.is_empty() {
        return Ok(());
    }
    let mut journal = Journal::open(root)?;
    let Some(sshd_config) = journal.sshd_config().filter(|_| journal.record.is_settled()) else {
        return Ok(());
    };
    let (directives, own) = (config::read(sshd_config)?, std::env::current_exe()?);
    let mut commands = directives.iter().filter(|d| d.keyword == COMMAND).map(|d| &d.arguments[..]);
    let config_path = match commands.find(|words| words.first().is_some_and(|word| own == *word)) {
        Some([_, flag, path, ..]) if flag == "--config" => path.as_ref(),
        Some(_) => config_path,
        None => return Ok(()),
    };
    rustix::process::umask(0o022.into());
    let request = Request::default();
    let mut installer = Installer::new(config_path, root, &request)?;
    let renewed = installer.add_units(&mut journal).and_then(|()| journal.settle());
    renewed.map_err(|error| installer.roll_back(&mut journal, error))?;
    services::restart_daemons(root);
    Ok(())
}
