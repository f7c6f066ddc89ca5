//! The command line. It bears the helper's name, since the helper hands every command over.

mod accounts;
mod as_user;
mod doctor;
mod enroll;
mod explain;
mod fetch;
mod host_keys;
mod install;
mod leave;
mod rekey;
mod scan;
mod setup;
mod status;
mod sync;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{FromArgMatches, Parser, Subcommand};
use keyvouch_lookup::config::DEFAULT_PATH;
use keyvouch_lookup::node_program;

use crate::output::fail;

/// sshd's AuthorizedKeysCommand for keyvouch: fetches, caches and verifies signed key lists.
#[derive(Parser)]
#[command(
    name = "keyvouch-helper",
    version,
    after_help = "\
Examples:
  keyvouch-helper enroll https://keys.example.com:7422 --token-file join.token
  keyvouch-helper status
  keyvouch-helper explain core ~/.ssh/id_ed25519.pub"
)]
struct Arguments {
    /// The node's config file
    #[arg(long, global = true, value_name = "FILE", default_value = DEFAULT_PATH)]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Enroll(enroll::Enroll),
    /// Print authorized_keys lines for sshd: `keys -- %u %t %k`. Always exits 0
    Keys {
        /// ACCOUNT [TYPE BASE64]; without a key, all of the account's lines
        #[arg(value_name = "ACCOUNT [TYPE BASE64]", allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    #[command(hide = true)]
    Fetch(fetch::Fetch),
    /// Refresh the cached list and the KRL. Exits 1 on failure
    Sync,
    /// Rewrite the KRL if it is broken or outdated, without the network. Run at boot, before sshd
    Repair,
    /// Replace this node's credential
    Rekey,
    /// Keep the cache current, fetching each change as it happens. Lookups do not need the agent
    Agent,
    /// Record a login, as pam_exec's session hook. Always exits 0
    Hook,
    /// As root: keep ending the connections of revoked keys
    Enforce,
    Status(status::Status),
    Explain(explain::Explain),
    #[command(flatten)]
    Deferred(DeferredCommand),
}

// clap builds these commands' arguments only on demand, which keeps the other commands fast.
#[derive(Subcommand)]
#[command(defer = true)]
enum DeferredCommand {
    /// As root: copy both programs into place, enrol, and configure sshd. Skips steps that are done
    Setup(Box<setup::Setup>),
    /// As root: list every key that sshd would accept without the helper
    Scan(scan::ScanArgs),
    /// As root: configure sshd to ask the helper. Harmless to repeat, and rolled back on failure
    Install(install::Install),
    /// As root: undo what `install` changed, unless that locks everyone out or lets a revoked key in
    Uninstall(install::Uninstall),
    /// As root: make personal accounts and sudo rules follow the list. Exits 1 if some cannot
    Accounts(accounts::Accounts),
    /// As root: find problems that `sshd -t` misses. Exits 1 for warnings, and 2 for problems
    Doctor(doctor::Doctor),
    /// Send this node's host keys to the service. Exits 1 if they need an operator's approval
    HostKeys(host_keys::HostKeys),
    /// As an ephemeral node is powered off: drop its list, and tell the service that it is gone
    Leave(leave::Leave),
    #[command(hide = true)]
    AsUser(as_user::AsUser),
}

/// Every command and flag, for the manual pages and the shell completions.
pub fn definition() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    // Reject a private key given as an argument, before clap can echo it in an error.
    let check = |argument: OsString| keylist::refuse_private_key(&argument.to_string_lossy());
    if let Err(error) = std::env::args_os().try_for_each(check) {
        return fail(&error.into());
    }
    let matches = definition().display_name(node_program::NAME).get_matches();
    let Arguments { config, command } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = match command {
        Command::Enroll(enroll) => enroll.run(&config),
        Command::Keys { .. } => {
            Err(anyhow!("only the helper answers sshd; run `keyvouch-helper keys`"))
        }
        Command::Fetch(fetch) => fetch.run(&config),
        Command::Sync => sync::sync(&config),
        Command::Repair => sync::repair(&config),
        Command::Rekey => rekey::run(&config),
        Command::Agent => crate::agent::run(&config).map(|never| match never {}),
        Command::Hook => return crate::logins::hook::run(&config),
        Command::Enforce => crate::logins::enforce::run(&config).map(|never| match never {}),
        Command::Status(status) => status.run(&config),
        Command::Explain(explain) => explain.run(&config),
        Command::Deferred(DeferredCommand::Setup(setup)) => setup.run(&config),
        Command::Deferred(DeferredCommand::Scan(scan)) => scan.run(&config),
        Command::Deferred(DeferredCommand::Install(install)) => install.run(&config),
        Command::Deferred(DeferredCommand::Uninstall(uninstall)) => uninstall.run(&config),
        Command::Deferred(DeferredCommand::Accounts(accounts)) => accounts.run(&config),
        Command::Deferred(DeferredCommand::Doctor(doctor)) => doctor.run(&config),
        Command::Deferred(DeferredCommand::HostKeys(host_keys)) => host_keys.run(&config),
        Command::Deferred(DeferredCommand::Leave(leave)) => leave.run(&config),
        Command::Deferred(DeferredCommand::AsUser(as_user)) => as_user.run(&config),
    };
    result.unwrap_or_else(|error| fail(&error))
}
