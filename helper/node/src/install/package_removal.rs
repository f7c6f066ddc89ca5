//! What a package does before it deletes the helper: make sure that nothing runs that file.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::edit::{Content, SystemRoot};
use super::journal::{Journal, Undo, UndoLog};
use super::{block, pam, uninstall};
use crate::local_node::LocalNode;
use crate::program;
use crate::sshd::listener::Listener;
use crate::sshd::{config, location};

const REPAIR_UNIT: &str = "/etc/systemd/system/keyvouch-repair.service";

/// Uninstalls only if the node is wired to the binary at `helper`. On an error, the package must
/// not delete that binary.
pub fn uninstall_if_in_use(config: &Path, helper: &Path) -> Result<()> {
    let real = helper.canonicalize().with_context(|| format!("no {}", helper.display()))?;
    let is_helper = |word: &String| {
        word.starts_with('/') && Path::new(word).canonicalize().is_ok_and(|path| path == real)
    };
    let runs_it = |line: &str| config::split(line).is_some_and(|(_, w)| w.iter().any(is_helper));
    let names_helper = |bytes: &[u8]| String::from_utf8_lossy(bytes).lines().any(runs_it);

    let root = SystemRoot("/".into());
    let log = UndoLog::load(&root)?;
    let mut is_wired = false;
    let mut leftovers = Vec::new();
    for file in wiring_files(config, &log)? {
        let now = fs::read(&file).unwrap_or_default();
        is_wired |= names_helper(&now);
        if names_helper(&uninstalled(&log, &file, now)?) {
            leftovers.push(file.display().to_string());
        }
    }
    if Listener::all().iter().any(|listener| listener.values('o').any(runs_it)) {
        leftovers.push("`-o` on the command line of the running sshd".into());
    }
    ensure!(
        leftovers.is_empty(),
        "nothing was changed: `uninstall` would leave {} named in {}. Run it, take out what is left \
         of keyvouch's there, RevokedKeys too, and reload sshd",
        helper.display(),
        leftovers.join(" and ")
    );
    if is_wired { unwire(config, &root) } else { Ok(()) }
}

fn unwire(config: &Path, root: &SystemRoot) -> Result<()> {
    if program::find("sshd").is_some() || !Listener::all().is_empty() {
        return uninstall::uninstall(config, root, false, false);
    }
    // sshd has already been removed, so there is no access to lose.
    let mut journal = Journal::open(root)?;
    journal.log.committed = 0;
    journal.undo()
}

/// The files from which sshd, PAM or systemd may run a helper.
fn wiring_files(config: &Path, log: &UndoLog) -> Result<BTreeSet<PathBuf>> {
    let mut configs = BTreeSet::from([location::usual("/".as_ref())]);
    configs.extend(LocalNode::load(config).map(|local| local.sshd_config().to_owned()));
    configs.extend(Listener::all().iter().map(Listener::config));
    configs.extend(log.sshd_config().map(Path::to_owned));
    let mut files = BTreeSet::from([PathBuf::from(REPAIR_UNIT)]);
    files.extend(fs::read_dir(pam::FOLDERS[0]).into_iter().flatten().flatten().map(|f| f.path()));
    for path in configs {
        let directives = match config::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.exists() => continue,
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        files.extend(directives.into_iter().map(|directive| directive.file));
    }
    Ok(files)
}

/// The content that `file` would have after `uninstall`, given its current `bytes`.
fn uninstalled(log: &UndoLog, file: &Path, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let Ok(real) = file.canonicalize() else { return Ok(bytes) };
    for undo in log.entries.iter().rev() {
        let Undo::Edit(edit) = undo else { continue };
        match &edit.content {
            _ if edit.path.canonicalize().ok().as_ref() != Some(&real) => {}
            Content::File(text) => bytes = text.clone().unwrap_or_default().into_bytes(),
            Content::Block(position, text) => {
                bytes = block::set(&bytes, *position, text.as_deref())?
            }
            Content::Link(_) | Content::Folder(_) => {}
        }
    }
    Ok(bytes)
}
