//! This machine's config and files, for the commands that root runs before and after enrolment.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::config::{Config, DEFAULT_RUN_DIR, DEFAULT_SSHD_CONFIG, DEFAULT_STATE_DIR};
use crate::node::Node;
use crate::program;
use crate::state::machine::{MachineIds, MachineRecord};
use crate::state::{StateDir, krl};

pub struct LocalNode {
    pub config_path: PathBuf,
    /// `None` before enrolment.
    pub config: Option<Config>,
}

impl LocalNode {
    pub fn load(path: &Path) -> Result<Self> {
        let config = path.exists().then(|| Config::load(path)).transpose()?;
        Ok(Self { config_path: absolute(path)?, config })
    }

    pub fn state_dir(&self) -> &Path {
        self.config.as_ref().map_or(DEFAULT_STATE_DIR.as_ref(), Config::state_dir)
    }

    pub fn run_dir(&self) -> &Path {
        self.config.as_ref().map_or(DEFAULT_RUN_DIR.as_ref(), Config::run_dir)
    }

    pub fn sshd_config(&self) -> &Path {
        self.config.as_ref().map_or(DEFAULT_SSHD_CONFIG.as_ref(), Config::sshd_config)
    }

    pub fn krl(&self) -> PathBuf {
        self.state_dir().join(krl::FILE)
    }

    /// Opens the enrolled node and runs `work` on it as the state directory's owner.
    pub fn with_node<T>(&self, work: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        let config = self.config.clone();
        let config = config.context("this node is not enrolled; run `keyvouch-helper enroll`")?;
        StateDir::as_owner(self.state_dir(), |state| work(&Node::from_state(config, state)?))
    }

    pub fn check_enrolled(&self) -> Result<()> {
        self.with_node(|_| Ok(()))
    }

    pub fn cache(&self) -> Result<Cache> {
        self.with_node(Cache::open)
    }

    /// Whether the enrolment was made on another machine. A clone is also recorded on disk, since
    /// the agent cannot read the hardware id that reveals it.
    pub fn is_clone(&self) -> bool {
        let here = MachineIds::this();
        self.with_node(|node| Ok(MachineRecord::detect_clone(&node.state, &here))).unwrap_or(false)
    }

    /// Runs `sync` in a child process, since a sync permanently drops root.
    pub fn sync(&self) -> Result<()> {
        let mut sync = program::own();
        program::run_checked(sync.arg("--config").arg(&self.config_path).arg("sync")).map(drop)
    }
}
