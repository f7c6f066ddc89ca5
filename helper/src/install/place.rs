//! Where the helper's own binary lives, on machines where no package put it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::edit::Root;
use super::selinux::{self, Mode};
use super::services;
use crate::commands::say;
use crate::program;
use crate::sshd::paths::check_program;
use crate::state::replace;

const NAME: &str = "keyvouch-helper";
const PACKAGED: &str = "/usr/bin";
/// The later ones are for a read-only `/usr`, and a read-only `/opt` too.
const FOLDERS: [&str; 3] = ["/usr/local/bin", "/opt/bin", "/etc/keyvouch/bin"];

pub enum Place {
    /// This process runs from where sshd will take it.
    Here,
    /// The same program is there now.
    At(PathBuf),
    /// It is a dry run, and the program is not in place.
    Due,
}

/// Copies this program to the first folder that can be written and that sshd accepts.
pub fn settle(root: &Root, dry_run: bool) -> Result<Place> {
    let own = std::env::current_exe()?;
    let is_own = |folder| Path::new(folder).join(NAME).canonicalize().is_ok_and(|path| path == own);
    if [PACKAGED].into_iter().chain(FOLDERS).any(is_own) && check_program(&own).is_ok() {
        return Ok(Place::Here);
    }
    let bytes = fs::read("/proc/self/exe").context("cannot read this program")?;
    let mut reasons = Vec::new();
    // An earlier copy comes first, since sshd may name it.
    let mut paths = FOLDERS.map(|folder| Path::new(folder).join(NAME));
    paths.sort_by_key(|path| !path.exists());
    for path in paths {
        if check_program(&path).is_ok() && fs::read(&path).is_ok_and(|found| found == bytes) {
            return Ok(Place::At(path));
        }
        if dry_run {
            say("Would put this keyvouch-helper in place");
            return Ok(Place::Due);
        }
        match copy(&bytes, &path, root) {
            Ok(()) => {
                say(format!("Done: put the helper in {}", path.display()));
                services::restart_daemons(root);
                return Ok(Place::At(path));
            }
            Err(error) => reasons.push(format!("{error:#}")),
        }
    }
    bail!("there is no folder that sshd would run the helper from: {}", reasons.join("; "))
}

fn copy(bytes: &[u8], path: &Path, root: &Root) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    check_program(folder)?;
    let path = folder.canonicalize()?.join(NAME);
    // Logins go on meanwhile, so the new one must run before it takes the old one's place.
    let trial = path.with_extension("next");
    replace(&trial, bytes, 0o755)?;
    let ran = program::succeed(std::process::Command::new(&trial).arg("--version"));
    let moved = ran.and_then(|_| Ok(fs::rename(&trial, &path)?));
    moved.inspect_err(|_| _ = fs::remove_file(&trial))?;
    fs::File::open(folder)?.sync_all()?;
    if selinux::mode(root) != Mode::Off {
        // A new file has its folder's label, which a new folder may not have had right.
        let _ = program::tool("restorecon", &[&folder.to_string_lossy(), &path.to_string_lossy()]);
    }
    Ok(())
}
