//! What a package does before it deletes the helper: make sure that nothing runs that file.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::edit::Root;
use super::journal::{Journal, Record};
use super::remove;
use super::shipped::PAM_FILE;
use crate::config::DEFAULT_SSHD_CONFIG;
use crate::program;
use crate::site::Site;
use crate::sshd::config::{self, Directive};
use crate::sshd::listener::Listener;

/// Uninstalls if the node is wired to `helper`, and leaves one that is wired to another copy alone.
/// After an error the file must stay.
pub fn release(config: &Path, helper: &Path) -> Result<()> {
    let root = Root("/".into());
    let mut configs = vec![PathBuf::from(DEFAULT_SSHD_CONFIG)];
    configs.extend(Site::load(config).map(|site| site.sshd_config().to_owned()));
    configs.extend(Listener::all().iter().map(Listener::config));

    if !Record::load(&root)?.entries.is_empty() {
        let wired = Vec::from_iter(Journal::open(&root)?.sshd_config().map(Path::to_owned));
        if !callers(&wired, helper)?.is_empty() {
            uninstall(config, &root)?;
        }
        configs.extend(wired);
    }
    match &callers(&configs, helper)?[..] {
        [] => Ok(()),
        places => bail!(
            "{} is still named in {}, which `install` did not write; take it out, with any \
             RevokedKeys line of keyvouch's, and reload sshd",
            helper.display(),
            places.join(" and ")
        ),
    }
}

fn uninstall(config: &Path, root: &Root) -> Result<()> {
    if program::find("sshd").is_some() || !Listener::all().is_empty() {
        return remove::uninstall(config, root, false, false);
    }
    // sshd was removed first, so there is no way in to lose.
    let mut journal = Journal::open(root)?;
    journal.record.settled = 0;
    journal.undo()
}

/// The places from which sshd, PAM or systemd run this file.
fn callers(configs: &[PathBuf], helper: &Path) -> Result<Vec<String>> {
    let real = helper.canonicalize().with_context(|| format!("no {}", helper.display()))?;
    let is_it = |word: &String| {
        word.starts_with('/') && Path::new(word).canonicalize().is_ok_and(|path| path == real)
    };
    let runs_it = |line: &str| config::split(line).is_some_and(|(_, w)| w.iter().any(is_it));
    let mut places = Vec::new();
    for path in configs {
        let directives = match config::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.exists() => continue,
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let found = directives.iter().filter(|d| d.arguments.iter().any(is_it));
        places.extend(found.map(Directive::place));
    }
    if Listener::all().iter().any(|listener| listener.values('o').any(runs_it)) {
        places.push("`-o` on the command line of the running sshd".into());
    }
    for file in [PAM_FILE, "/etc/systemd/system/keyvouch-repair.service"] {
        if String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).lines().any(runs_it) {
            places.push(file.into());
        }
    }
    places.sort();
    places.dedup();
    Ok(places)
}
