//! The root statements and the newest head seen, which must survive deletion of the cache.

use anyhow::Result;
use keylist::head::SignedHead;
use keylist::trust::{Statement, Trust};
use serde::{Deserialize, Serialize};

use super::{Lock, StateDir};
use crate::config::Config;

const FILE: &str = "trust";

#[derive(Default, Serialize, Deserialize)]
pub struct TrustState {
    pub chain: Vec<Statement>,
    pub last_head: Option<SignedHead>,
}

impl TrustState {
    /// A missing or damaged file loads as empty, and the next sync rebuilds it.
    pub fn load(state: &StateDir) -> Self {
        state.read_json(FILE).unwrap_or_default()
    }

    pub fn save(&self, state: &StateDir, lock: &Lock) -> Result<()> {
        state.write_json(FILE, self, lock)
    }

    /// The pin, and as many of the statements as verify.
    pub fn trust(&self, config: &Config) -> Trust {
        let mut trust = Trust::new(config.pin());
        let _ = trust.extend(&self.chain);
        trust
    }
}
