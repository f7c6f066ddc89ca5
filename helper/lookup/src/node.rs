//! An enrolled node: its config, its state directory and its enrolment.

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::state::StateDir;
use crate::state::identity::{Enrolment, Identity};

#[derive(Clone, PartialEq, Eq)]
pub struct Node {
    pub config: Config,
    pub state: StateDir,
    pub enrolment: Enrolment,
}

impl Node {
    /// If run as root, this permanently switches to the state directory's owner.
    pub fn open(config: &Path) -> Result<Self> {
        let config = Config::load(config)?;
        let state = StateDir::become_owner(config.state_dir())?;
        Self::from_state(config, state)
    }

    pub fn from_state(config: Config, state: StateDir) -> Result<Self> {
        let enrolment = Identity::load(&state)?.enrolment;
        let enrolment =
            enrolment.context("this node is not enrolled; run `keyvouch-helper enroll`")?;
        Ok(Self { config, state, enrolment })
    }
}
