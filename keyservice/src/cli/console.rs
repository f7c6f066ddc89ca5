//! `keyvouch console`.

use super::Session;

/// Open the web console
#[derive(clap::Args)]
pub struct Console {}

impl Console {
    pub fn run(self, _: &Session) -> anyhow::Result<()> {
        anyhow::bail!("`keyvouch console` is not built yet")
    }
}
