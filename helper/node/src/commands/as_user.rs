//! `as-user`: an internal command that does one task with only an account's privileges.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::{scan, users};

#[derive(clap::Args)]
pub struct AsUser {
    #[arg(long)]
    account: String,
    /// Print the keys in the key files that this JSON request names
    #[arg(long)]
    read: Option<String>,
    /// Run this. With neither this nor --read, only check that the config can be read
    #[arg(last = true)]
    command: Vec<String>,
}

impl AsUser {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let user = users::switch_to(&self.account)?;
        if let [program, arguments @ ..] = &self.command[..] {
            let error = Command::new(program).args(arguments).exec();
            return Err(error).with_context(|| format!("{} cannot run {program}", user.name));
        }
        let Some(request) = self.read else {
            let opened = File::open(config).map(|_| ExitCode::SUCCESS);
            return opened.with_context(|| format!("cannot read {}", config.display()));
        };
        let request = serde_json::from_str(&request)?;
        std::io::stdout().write_all(&serde_json::to_vec(&scan::files::read(&user, &request))?)?;
        Ok(ExitCode::SUCCESS)
    }
}
