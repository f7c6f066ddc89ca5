//! An enrolled node: its settings, its state directory and who it is.

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::state::State;
use crate::state::identity::{Enrolment, Identity};

#[derive(Clone, PartialEq, Eq)]
pub struct Node {
    pub config: Config,
    pub state: State,
    pub enrolment: Enrolment,
}

impl Node {
    /// Run as root, this drops to the state directory's owner for good.
    pub fn open(config: &Path) -> Result<Self> {
        let config = Config::load(config)?;
        let state = State::enter(config.state_dir())?;
        Self::within(config, state)
    }

    pub fn within(config: Config, state: State) -> Result<Self> {
        let enrolment = Identity::load(&state)?.enrolment;
        let enrolment =
            enrolment.context("this node is not enrolled; run `keyvouch-helper enroll`")?;
        Ok(Self { config, state, enrolment })
    }
}
