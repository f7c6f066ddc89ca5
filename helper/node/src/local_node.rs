//! This machine's config and files, for the commands that root runs before and after enrolment.

use std::path::{Path, PathBuf, absolute};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::config::{Config, DEFAULT_RUN_DIR, DEFAULT_STATE_DIR};
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;

use crate::program;
use crate::sshd::listener::Listener;
use crate::sshd::location::RunningSshd;
use crate::sshd::settings::REVOKED;
use crate::sshd::{Sshd, config, location};
use crate::state::machine::{MachineIds, MachineRecord};
use crate::state::{Saved, krl};

pub struct LocalNode {
    pub config_path: PathBuf,
    /// `None` before enrolment.
    pub config: Option<Config>,
    default_sshd_config: OnceLock<PathBuf>,
}

impl LocalNode {
    pub fn new(config_path: PathBuf, config: Option<Config>) -> Self {
        Self { config_path, config, default_sshd_config: OnceLock::new() }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let config = path.exists().then(|| Config::load(path)).transpose()?;
        Ok(Self::new(absolute(path)?, config))
    }

    /// Like [`Self::load`], for commands that must not build on a config file with an error.
    pub fn load_strictly(path: &Path) -> Result<Self> {
        let config = path.exists().then(|| Config::read(path)).transpose()?;
        Ok(Self::new(absolute(path)?, config))
    }

    pub fn state_dir(&self) -> &Path {
        self.config.as_ref().map_or(DEFAULT_STATE_DIR.as_ref(), Config::state_dir)
    }

    pub fn manages_accounts(&self) -> bool {
        self.config.as_ref().is_some_and(Config::manages_accounts)
    }

    pub fn run_dir(&self) -> &Path {
        self.config.as_ref().map_or(DEFAULT_RUN_DIR.as_ref(), Config::run_dir)
    }

    /// The `sshd_config` setting, if it is set.
    pub fn chosen_sshd_config(&self) -> Option<&Path> {
        self.config.as_ref()?.sshd_config.as_deref()
    }

    pub fn sshd_config(&self) -> &Path {
        let default = || &**self.default_sshd_config.get_or_init(Sshd::default_config);
        self.chosen_sshd_config().unwrap_or_else(default)
    }

    /// Tells the agent about the running sshd, so that its reports are about that one.
    pub fn record_running_sshd(&self) -> Result<()> {
        let listeners = Sshd::listeners_of(self.sshd_config());
        let other = Listener::all().first().filter(|_| listeners.is_empty()).map(Listener::config);
        let config = other.unwrap_or_else(|| self.sshd_config().to_owned());
        let is_news =
            self.chosen_sshd_config().is_none() && config != location::usual("/".as_ref());
        let mut options =
            listeners.iter().flat_map(|one| one.values('o')).filter_map(config::split);
        let names_other = |(keyword, files): (String, Vec<String>)| {
            keyword == REVOKED && !files.iter().any(|file| Path::new(file) == self.krl())
        };
        let now = RunningSshd {
            config: is_news.then_some(config),
            has_other_krl: options.any(names_other),
        };
        StateDir::as_owner(self.state_dir(), |state| match RunningSshd::load(&state) == now {
            true => Ok(()),
            false => now.save(&state, &state.lock()?),
        })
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
