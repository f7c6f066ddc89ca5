//! Installs the helper's own binary on machines that do not have the package.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::edit::SystemRoot;
use super::selinux::{self, Mode};
use super::services;
use crate::output::say;
use crate::program;
use crate::sshd::paths::check_program;
use crate::state::replace;

const NAME: &str = "keyvouch-helper";
const PACKAGED: &str = "/usr/bin";
/// Where to put the binary, best first. `/usr` and `/opt` are read-only on some systems.
const FOLDERS: [&str; 3] = ["/usr/local/bin", "/opt/bin", "/etc/keyvouch/bin"];

pub enum Placement {
    /// This process already runs from a path that sshd accepts.
    Here,
    /// A copy of this program is now at this path.
    At(PathBuf),
    /// This is a dry run, and the program would have been copied.
    Skipped,
}

/// Copies this program to the first folder that can be written and that sshd accepts.
pub fn install_binary(root: &SystemRoot, dry_run: bool) -> Result<Placement> {
    let own = std::env::current_exe()?;
    let is_own = |folder| Path::new(folder).join(NAME).canonicalize().is_ok_and(|path| path == own);
    if [PACKAGED].into_iter().chain(FOLDERS).any(is_own) && check_program(&own).is_ok() {
        return Ok(Placement::Here);
    }
    let bytes = fs::read("/proc/self/exe").context("cannot read this program")?;
    let mut reasons = Vec::new();
    // Prefer the path of an existing copy, since sshd may be configured to run it.
    let mut paths = FOLDERS.map(|folder| Path::new(folder).join(NAME));
    paths.sort_by_key(|path| !path.exists());
    for path in paths {
        if check_program(&path).is_ok() && fs::read(&path).is_ok_and(|found| found == bytes) {
            return Ok(Placement::At(path));
        }
        if dry_run {
            say("Would put this keyvouch-helper in place");
            return Ok(Placement::Skipped);
        }
        match copy(&bytes, &path, root) {
            Ok(()) => {
                say(format!("Done: put the helper in {}", path.display()));
                services::restart_daemons(root);
                return Ok(Placement::At(path));
            }
            Err(error) => reasons.push(format!("{error:#}")),
        }
    }
    bail!("there is no folder that sshd would run the helper from: {}", reasons.join("; "))
}

fn copy(bytes: &[u8], path: &Path, root: &SystemRoot) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    check_program(folder)?;
    let path = folder.canonicalize()?.join(NAME);
    // Logins continue during the copy, so test the new binary before it replaces the old one.
    let trial = path.with_extension("next");
    replace(&trial, bytes, 0o755)?;
    let ran = program::run_checked(std::process::Command::new(&trial).arg("--version"));
    let moved = ran.and_then(|_| Ok(fs::rename(&trial, &path)?));
    moved.inspect_err(|_| _ = fs::remove_file(&trial))?;
    fs::File::open(folder)?.sync_all()?;
    if selinux::mode(root) != Mode::Off {
        // A new file inherits its directory's label, which may be wrong if the directory is new.
        let _ = program::tool("restorecon", &[&folder.to_string_lossy(), &path.to_string_lossy()]);
    }
    Ok(())
}
