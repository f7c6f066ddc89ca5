//! Finds sshd's configuration file, whose place differs between distributions and builds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use keyvouch_lookup::state::StateDir;
use serde::{Deserialize, Serialize};

use crate::program;
use crate::state::Saved;

/// SUSE's sshd reads the second only while the first is missing.
pub const USUAL: [&str; 2] = ["/etc/ssh/sshd_config", "/usr/etc/ssh/sshd_config"];

/// The usual file that the system at `root` has, for when sshd cannot be asked.
pub fn usual(root: &Path) -> PathBuf {
    let exists = |path: &&str| root.join(path.trim_start_matches('/')).exists();
    USUAL.into_iter().find(exists).unwrap_or(USUAL[0]).into()
}

/// The file that this sshd reads when it is given no `-f`. Only its debug output tells.
pub fn built_in(sshd: &Path) -> PathBuf {
    let ask = || {
        let ran = program::run(Command::new(sshd).arg("-tdd"), Duration::from_secs(30)).ok()?;
        let (_, rest) = ran.stderr.split_once("load_server_config: filename ")?;
        Some(rest.lines().next()?.trim_end().into())
    };
    ask().unwrap_or_else(|| usual("/".as_ref()))
}

/// The file that the running sshd reads, as root last found it. The agent cannot look for itself.
#[derive(Serialize, Deserialize)]
pub struct ConfigInUse(pub PathBuf);

impl Saved for ConfigInUse {
    const FILE: &str = "sshd-config";
}

impl ConfigInUse {
    pub fn load(state: &StateDir) -> Option<PathBuf> {
        state.read_json(Self::FILE).map(|Self(path)| path)
    }
}
