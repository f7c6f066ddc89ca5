//! `accounts`: makes personal accounts and sudo rules follow the list.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use keylist::Account;

use crate::accounts::manager::{Manager, preview, release};
use crate::accounts::{by_hand, watch};
use crate::local_node::LocalNode;
use crate::output::{exit_code, say};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "\
Examples:
  keyvouch-helper accounts --dry-run
  keyvouch-helper accounts adopt ann bob
  keyvouch-helper accounts delete carol --with-home"
)]
pub struct Accounts {
    /// Show the changes and the clashes, but change nothing. This works before `install --accounts`
    #[arg(long)]
    dry_run: bool,
    /// Keep running, and do it at each new list and whenever something expires
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    #[command(subcommand)]
    by_hand: Option<ByHand>,
}

#[derive(clap::Subcommand)]
enum ByHand {
    /// Hand existing accounts to the people who have these login names. They keep their UIDs and files
    Adopt {
        #[arg(value_name = "LOGIN", required_unless_present = "matching")]
        logins: Vec<Account>,
        /// Every account whose name and UID are both a person's
        #[arg(long, conflicts_with = "logins")]
        matching: bool,
        /// Even a system account, or one that another grant opens too
        #[arg(long)]
        force: bool,
    },
    /// Delete an account that no grant gives to its person any more
    Delete {
        login: Account,
        /// Delete its home and mail too
        #[arg(long)]
        with_home: bool,
    },
}

impl Accounts {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        ensure!(
            nix::unistd::geteuid().is_root(),
            "this reads and changes accounts; run it as root"
        );
        rustix::process::umask(0o022.into());
        if self.watch {
            return watch::run(config).map(|never| match never {});
        }
        let local = LocalNode::load(config)?;
        let problems = match self.by_hand {
            Some(ByHand::Adopt { logins, force, .. }) => {
                by_hand::adopt(&local, &logins, force)?;
                if local.manages_accounts() {
                    Manager::default().settle(&local, &done)?;
                }
                Vec::new()
            }
            Some(ByHand::Delete { login, with_home }) => {
                by_hand::delete(&local, &login, with_home).map(|()| Vec::new())?
            }
            None if self.dry_run => {
                let (changes, problems) = preview(&local)?;
                changes.iter().for_each(|change| say(format!("Would {change}")));
                say("Nothing was changed.");
                problems
            }
            None if local.manages_accounts() => Manager::default().settle(&local, &done)?.problems,
            None => {
                release(&local)?;
                anyhow::bail!(
                    "this node does not manage accounts; run `keyvouch-helper install --accounts`"
                );
            }
        };
        problems.iter().for_each(|problem| say(format!("Problem: {problem}")));
        Ok(exit_code(problems.is_empty()))
    }
}

fn done(change: &str) {
    say(format!("Done: {change}"));
}
