//! The commands that reach nodes with the system's `ssh`.

use anyhow::Result;

use super::Global;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub(super) fn run(self, _: &Global) -> Result<()> {
        match self {}
    }
}
