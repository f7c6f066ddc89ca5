//! What a package does once it has replaced the programs: renew the units, and restart the daemons.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;

use super::edit::SystemRoot;
use super::installer::Installer;
use super::journal::{Journal, UndoLog};
use super::options::InstallOptions;
use super::services;
use crate::output::say;
use crate::program;
use crate::sshd::settings::COMMAND;
use crate::sshd::{Sshd, config};

/// Does nothing if the node is not wired, or is wired to another copy of the helper. If it was
/// wired by hand, or an install is in progress, this only restarts the daemons.
pub fn upgrade(config_path: &Path, root: &SystemRoot) -> Result<()> {
    let log = UndoLog::load(root)?;
    let directives =
        match config::read(&log.sshd_config().map_or_else(Sshd::default_config, Into::into)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            read => read?,
        };
    let commands = directives.iter().filter(|d| d.keyword == COMMAND);
    let commands = commands.filter_map(|d| d.arguments.split_first());
    let helpers =
        Vec::from_iter(commands.filter(|(program, _)| program.contains("keyvouch-helper")));
    let Some((first, _)) = helpers.first() else { return Ok(()) };
    let own = program::helper()?;
    let is_own = |program: &str| Path::new(program).canonicalize().is_ok_and(|path| path == own);
    let config_path = match helpers.iter().find(|(program, _)| is_own(program)) {
        Some((_, [flag, path, ..])) if flag == "--config" => path.as_ref(),
        Some(_) => config_path,
        None => {
            say(format!(
                "Note: sshd goes on running {first}. To move to this one, run `{} install`, and \
                 then delete that.",
                own.display()
            ));
            return Ok(());
        }
    };
    let has_units = !log.entries.is_empty() && services::has_systemd(root);
    let renewed = if has_units { renew_units(config_path, root) } else { Ok(()) };
    services::restart_daemons(root);
    renewed
}

fn renew_units(config_path: &Path, root: &SystemRoot) -> Result<()> {
    let mut journal = Journal::open(root)?;
    if !journal.log.is_committed() {
        return Ok(());
    }
    rustix::process::umask(0o022.into());
    let options = InstallOptions::default();
    let installer = Installer::new(config_path, root, &options)?;
    let renewed = installer.renew_units(&mut journal).and_then(|()| journal.commit());
    renewed.map_err(|error| installer.roll_back(&mut journal, error))
}
