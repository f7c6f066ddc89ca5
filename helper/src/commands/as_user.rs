//! `as-user`: an internal command that does one task with only an account's privileges.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::{accounts, scan};

#[derive(clap::Args)]
pub struct AsUser {
    #[arg(long)]
    account: String,
    /// Print the keys in the key files that this JSON request names
    #[arg(long, required_unless_present = "command")]
    read: Option<String>,
    #[arg(last = true)]
    command: Vec<String>,
}

impl AsUser {
    pub fn run(self) -> Result<ExitCode> {
        let user = accounts::switch_to(&self.account)?;
        if let [program, arguments @ ..] = &self.command[..] {
            let error = Command::new(program).args(arguments).exec();
            return Err(error).with_context(|| format!("{} cannot run {program}", user.name));
        }
        let request = serde_json::from_str(&self.read.unwrap_or_default())?;
        std::io::stdout().write_all(&serde_json::to_vec(&scan::files::read(&user, &request))?)?;
        Ok(ExitCode::SUCCESS)
    }
}
