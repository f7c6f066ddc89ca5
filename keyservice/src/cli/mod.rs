//! The command line: a plain REST client, beside the commands of [`crate::host`].

/// A row of a table.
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
mod output;
mod people;
mod receipt;
mod revocations;
mod roles;
mod session;
mod sign_in;
mod signer;
mod ssh;
mod tokens;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use clap::{FromArgMatches, Parser, Subcommand};

use self::output::Output;
use self::session::Session;
use crate::data_dir::DataDir;

/// SSH keys and revocations for fleets of nodes.
#[derive(Parser)]
#[command(
    name = "keyvouch",
    version,
    after_help = "\
Examples:
  keyvouch serve
  keyvouch cluster create prod
  keyvouch key add prod --account core ~/.ssh/id_ed25519.pub
  keyvouch join-token create prod
  keyvouch revoke stolen.pub --wait

On the service's host this needs no set-up. Elsewhere, run `keyvouch login URL`; or set KEYVOUCH_URL,
KEYVOUCH_TOKEN (or KEYVOUCH_TOKEN_FILE) and, for the service's own TLS authority, KEYVOUCH_CA to its ca.pem."
)]
struct Arguments {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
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
    names_data_dir: bool,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Host(crate::host::Command),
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

/// Every command and flag, for the manual pages and the shell completions.
pub fn definition() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    match run().and_then(|()| output::finish()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ =
                writeln!(std::io::stderr(), "error: {}", keylist::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    // clap would echo it.
    std::env::args_os()
        .try_for_each(|argument| keylist::refuse_private_key(&argument.to_string_lossy()))?;
    let matches = definition().get_matches();
    let Arguments { mut global, command } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
    global.names_data_dir = is_flag("data_dir");
    ensure!(
        !global.names_data_dir || !(is_flag("context") || global.all_contexts),
        "--data-dir names one service, and --context or --all-contexts another; give one of them"
    );
    let session = || Session::open(&global);
    match command {
        Command::Host(command) => command
            .run(&DataDir::locate(global.data_dir.as_deref())?)
            .map(|lines| lines.iter().for_each(output::say)),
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
        Command::Token(command) => command.run(&global),
        Command::Bot(command) => command.run(&session()?),
        Command::Access(command) => command.run(&session()?),
        Command::Explain(command) => command.run(&session()?),
        Command::Audit(command) => command.run(&session()?),
        Command::Console(command) => command.run(&session()?),
        Command::Login(command) => command.run(&global),
        Command::Logout => sign_in::log_out(&session()?),
        Command::Whoami => session()?.show(&["whoami"]),
        Command::SignIn(command) => command.run(&session()?),
        Command::Context(command) => command.run(&global),
        Command::Ssh(command) => command.run(&global),
    }
}
