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

/// What root last found out about the running sshd. The agent cannot look for itself.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct RunningSshd {
    /// The file that it reads, if that is not the usual one.
    pub config: Option<PathBuf>,
    /// Whether `-o` on its command line names another KRL, which wins over every file.
    pub has_other_krl: bool,
}

impl Saved for RunningSshd {
    const FILE: &str = "running-sshd";
}

impl RunningSshd {
    pub fn load(state: &StateDir) -> Self {
        state.read_json(Self::FILE).unwrap_or_default()
    }
}
