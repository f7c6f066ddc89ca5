//! Whether this node records logins and can end connections. A receipt depends on both.

use std::fs;
use std::path::{Path, PathBuf};

use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;
use serde::{Deserialize, Serialize};

use super::health;
use crate::install::edit::SystemRoot;
use crate::install::pam;
use crate::sshd::config::Directive;
use crate::sshd::settings::SshdSettings;
use crate::state::Saved;

/// Whether the last scan, which asks the running sshd, found the hook.
#[derive(Serialize, Deserialize)]
pub struct ScannedHook(pub bool);

impl Saved for ScannedHook {
    const FILE: &str = "hook";
}

/// Each is `None` if the node cannot tell.
pub struct Ability {
    pub records_logins: Option<bool>,
    pub ends_connections: Option<bool>,
}

impl Ability {
    /// `directives` is sshd's config, if this user can read it.
    pub fn of(node: &Node, directives: Option<&[Directive]>) -> Self {
        let scanned = node.state.read_json(ScannedHook::FILE).map(|ScannedHook(found)| found);
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        let scanned_at = modified(&node.state.path(ScannedHook::FILE));
        let records_logins = match directives.and_then(in_files) {
            Some((found, files)) if files.iter().any(|file| modified(file) > scanned_at) => {
                Some(found)
            }
            _ => scanned,
        };
        let has_sshd = directives.is_some() || scanned.is_some();
        let ends_connections = match is_enforcing(&node.state) {
            true => records_logins,
            false => has_sshd.then_some(false),
        };
        Self { records_logins, ends_connections }
    }
}

pub fn is_enforcing(state: &StateDir) -> bool {
    health::of_running_enforcer(state).is_some_and(|trouble| trouble.is_empty())
}

/// Whether sshd's files name the hook, and the files that tell.
fn in_files(directives: &[Directive]) -> Option<(bool, Vec<PathBuf>)> {
    let settings = SshdSettings::from_directives(directives);
    let mut files = Vec::from_iter(directives.iter().map(|directive| directive.file.clone()));
    files.dedup();
    if !settings.uses_pam() {
        return Some((false, files));
    }
    let file = pam::file(&SystemRoot("/".into()), None, &settings)?;
    let found = pam::has_hook(&fs::read(&file).ok()?);
    files.push(file);
    Some((found, files))
}
