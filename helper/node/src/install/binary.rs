//! Installs keyvouch-helper and keyvouch-node on machines that do not have the package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use keyvouch_lookup::node_program;

use super::edit::SystemRoot;
use super::selinux::Mode;
use super::{selinux, services};
use crate::output::say;
use crate::program;
use crate::program::HELPER;
use crate::sshd::paths::check_program;
use crate::state::replace;

/// In the order of installing, so that a new helper never lacks its keyvouch-node.
const NAMES: [&str; 2] = [node_program::NAME, HELPER];
const PACKAGED: &str = "/usr/bin";
/// Where to put the programs, best first. `/usr` and `/opt` are read-only on some systems.
const FOLDERS: [&str; 3] = ["/usr/local/bin", "/opt/bin", "/etc/keyvouch/bin"];

pub enum Placement {
    /// The programs already run from a folder that sshd accepts.
    Here,
    /// They have been copied, and the helper is at this path.
    At(PathBuf),
    /// This is a dry run, and they would have been copied.
    Skipped,
}

/// Copies both programs to the first folder that can be written and that sshd accepts.
pub fn install_programs(root: &SystemRoot, dry_run: bool) -> Result<Placement> {
    let own = program::helper()?;
    let is_accepted = |folder: &Path| NAMES.iter().all(|n| check_program(&folder.join(n)).is_ok());
    let is_own = |folder: &Path| folder.join(HELPER).canonicalize().is_ok_and(|path| path == own);
    let mut places = [PACKAGED].into_iter().chain(FOLDERS).map(Path::new);
    if places.any(is_own) && own.parent().is_some_and(is_accepted) {
        return Ok(Placement::Here);
    }
    let read =
        |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let programs = [read("/proc/self/exe".as_ref())?, read(&own)?];
    let mut reasons = Vec::new();
    // Prefer the folder of an existing copy, since sshd may be configured to run it.
    let mut folders = FOLDERS.map(Path::new);
    folders.sort_by_key(|folder| !folder.join(HELPER).exists());
    for folder in folders {
        let is_there = |(name, bytes)| read(&folder.join(name)).is_ok_and(|found| &found == bytes);
        if is_accepted(folder) && NAMES.into_iter().zip(&programs).all(is_there) {
            return Ok(Placement::At(folder.join(HELPER)));
        }
        if dry_run {
            say("Would put this keyvouch-helper and keyvouch-node in place");
            return Ok(Placement::Skipped);
        }
        match copy(&programs, folder, root) {
            Ok(()) => {
                say(format!("Done: put keyvouch-helper and keyvouch-node in {}", folder.display()));
                services::restart_daemons(root);
                return Ok(Placement::At(folder.join(HELPER)));
            }
            Err(error) => reasons.push(format!("{error:#}")),
        }
    }
    bail!("there is no folder that sshd would run the helper from: {}", reasons.join("; "))
}

fn copy(programs: &[Vec<u8>; 2], folder: &Path, root: &SystemRoot) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    check_program(folder)?;
    let folder = folder.canonicalize()?;
    let paths = NAMES.map(|name| folder.join(name));
    // Logins continue during the copy, so test both new programs before either replaces an old one.
    let trials = paths.each_ref().map(|path| path.with_extension("next"));
    let put_in_place = || {
        for (trial, bytes) in trials.iter().zip(programs) {
            replace(trial, bytes, 0o755)?;
            program::run_checked(Command::new(trial).arg("--version"))?;
        }
        anyhow::Ok(trials.iter().zip(&paths).try_for_each(|(from, to)| fs::rename(from, to))?)
    };
    put_in_place().inspect_err(|_| trials.iter().for_each(|trial| _ = fs::remove_file(trial)))?;
    fs::File::open(&folder)?.sync_all()?;
    if selinux::mode(root) != Mode::Off {
        // A new file inherits its directory's label, which may be wrong if the directory is new.
        let [node, helper] = paths.each_ref().map(|path| path.to_string_lossy());
        let _ = program::tool("restorecon", &[&folder.to_string_lossy(), &node, &helper]);
    }
    Ok(())
}
