//! The service's root statements and the newest head that the node has seen. They are kept outside
//! the cache, so that deleting the cache cannot make the node accept an older head.

use keylist::head::{SignedHead, VerifiedHead};
use keylist::trust::{Statement, Trust};
use serde::{Deserialize, Serialize};

use super::StateDir;
use crate::config::Config;

pub const FILE: &str = "trust";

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

    pub fn verified_head(&self, trust: &Trust, node_id: &str) -> Option<VerifiedHead> {
        self.last_head.as_ref()?.verify(trust, node_id).ok()
    }

    /// The roots to trust: the config's pin, followed by as many saved statements as verify.
    pub fn trust(&self, config: &Config) -> Trust {
        let mut trust = Trust::new(config.pin());
        let _ = trust.extend(&self.chain);
        trust
    }
}
