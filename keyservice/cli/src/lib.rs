//! The command line: a plain REST client.

/// Builds a table row from values that implement `Display`.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

mod access;
mod audit;
mod authority;
mod batch;
mod bootstrap;
mod bots;
mod client;
mod clusters;
mod connect;
mod console;
mod contexts;
mod drift;
mod export;
mod grants;
mod groups;
mod import;
mod join_tokens;
mod key_file;
mod keys;
mod logins;
mod nodes;
mod offboarding;
pub mod output;
mod people;
mod receipt;
mod revocations;
mod roles;
mod session;
mod sign_in;
mod signer;
mod ssh;
mod tokens;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Subcommand};
use keylist::Time;
use keyvouch_api::revocations::Made;
use keyvouch_data_dir::DataDir;

use crate::output::Output;
use crate::session::Session;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Print tables or the API's JSON; listings also as JSON Lines or CSV
    #[arg(short, long, global = true, value_enum, default_value = "table")]
    output: Output,
    /// The service's data directory, on its own host [default: ~/.local/share/keyvouch]
    #[arg(long, global = true, env = "KEYVOUCH_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The saved service to talk to
    #[arg(long, global = true, env = "KEYVOUCH_CONTEXT", value_name = "NAME")]
    context: Option<keylist::Name>,
    /// List or revoke in every saved service, side by side
    #[arg(long, global = true)]
    all_contexts: bool,
    /// How long each service gets to answer with --all-contexts
    #[arg(long, global = true, default_value = "15s", value_name = "DURATION")]
    deadline: keylist::Span,
    /// Whether `--data-dir` is on the command line. A flag wins over every variable.
    #[arg(skip)]
    has_data_dir_flag: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(subcommand)]
    Cluster(clusters::Command),
    #[command(subcommand)]
    Key(keys::Command),
    Revoke(revocations::Revoke),
    #[command(subcommand)]
    Revocation(revocations::Command),
    #[command(subcommand)]
    JoinToken(join_tokens::Command),
    Bootstrap(bootstrap::Bootstrap),
    #[command(subcommand)]
    Node(nodes::Command),
    Logins(logins::Logins),
    Import(import::Import),
    Export(export::Export),
    Drift(drift::Drift),
    #[command(subcommand)]
    Person(people::Command),
    #[command(subcommand)]
    Invitation(people::Invitations),
    #[command(subcommand)]
    Group(groups::Command),
    #[command(subcommand)]
    Grant(grants::Command),
    #[command(subcommand)]
    Role(roles::Roles),
    #[command(subcommand)]
    Token(tokens::Command),
    #[command(subcommand)]
    Bot(bots::Command),
    Access(access::ListAccess),
    Explain(access::Explain),
    #[command(subcommand)]
    Audit(audit::Command),
    Console(console::Console),
    Login(sign_in::Login),
    /// End this sign-in
    Logout,
    /// Show who you are to the service, and your roles
    Whoami,
    #[command(subcommand)]
    SignIn(sign_in::SignIns),
    #[command(subcommand)]
    Context(contexts::Command),
    #[command(flatten)]
    Ssh(ssh::Command),
}

/// Replaces a data directory's admin token. Returns its file, and the credentials that ended too.
pub type ResetAdmin = fn(&DataDir) -> Result<(PathBuf, Vec<Made>)>;

fn now() -> Time {
    SystemTime::now().into()
}

impl Global {
    /// Records whether `--data-dir` was given as a flag, and refuses flags that name two services.
    pub fn check(&mut self, matches: &ArgMatches) -> Result<()> {
        let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        self.has_data_dir_flag = is_flag("data_dir");
        ensure!(
            !self.has_data_dir_flag || !(is_flag("context") || self.all_contexts),
            "--data-dir names one service, and --context or --all-contexts another; give one of them"
        );
        Ok(())
    }

    pub fn data_dir(&self) -> Result<DataDir> {
        DataDir::locate(self.data_dir.as_deref())
    }
}

/// The caller supplies `reset_admin`, because `token reset-admin` opens the database directly.
pub fn run(command: Command, global: &Global, reset_admin: ResetAdmin) -> Result<()> {
    let session = || Session::open(global);
    match command {
        Command::Cluster(command) => command.run(&session()?),
        Command::Key(command) => command.run(&session()?),
        Command::Revoke(command) => command.run(&session()?),
        Command::Revocation(command) => command.run(&session()?),
        Command::JoinToken(command) => command.run(&session()?),
        Command::Bootstrap(command) => command.run(&session()?),
        Command::Node(command) => command.run(&session()?),
        Command::Logins(command) => command.run(&session()?),
        Command::Import(command) => command.run(&session()?),
        Command::Export(command) => command.run(&session()?),
        Command::Drift(command) => command.run(&session()?),
        Command::Person(command) => command.run(&session()?),
        Command::Invitation(command) => command.run(&session()?),
        Command::Group(command) => command.run(&session()?),
        Command::Grant(command) => command.run(&session()?),
        Command::Role(command) => command.run(&session()?),
        Command::Token(command) => command.run(global, reset_admin),
        Command::Bot(command) => command.run(&session()?),
        Command::Access(command) => command.run(&session()?),
        Command::Explain(command) => command.run(&session()?),
        Command::Audit(command) => command.run(&session()?),
        Command::Console(command) => command.run(&session()?),
        Command::Login(command) => command.run(global),
        Command::Logout => sign_in::log_out(&session()?),
        Command::Whoami => session()?.show(&["whoami"]),
        Command::SignIn(command) => command.run(&session()?),
        Command::Context(command) => command.run(global),
        Command::Ssh(command) => command.run(global),
    }
}
