//! `keyvouch bootstrap`.

use super::Session;

/// Print a config that makes a new machine a node
#[derive(clap::Args)]
pub struct Bootstrap {}

impl Bootstrap {
    pub fn run(self, _: &Session) -> anyhow::Result<()> {
        anyhow::bail!("`keyvouch bootstrap` is not built yet")
    }
}
