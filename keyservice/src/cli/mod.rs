//! The command line: `serve`, and a plain REST client for everything else.

/// A row of a table.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

mod batch;
mod client;
mod clusters;
mod connect;
mod drift;
mod export;
mod import;
mod join_tokens;
mod key_file;
mod keys;
mod logins;
mod nodes;
mod output;
mod receipt;
mod revocations;
mod session;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::output::Output;
use self::session::Session;
use crate::data_dir::DataDir;
use crate::serve::Serve;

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

On the service's host this needs no set-up. Elsewhere, set KEYVOUCH_URL, KEYVOUCH_TOKEN (or
KEYVOUCH_TOKEN_FILE) and, for the service's own TLS authority, KEYVOUCH_CA to its ca.pem."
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
    /// Print tables, or the API's JSON
    #[arg(short, long, global = true, value_enum, default_value = "table")]
    output: Output,
    /// The service's data directory, on its own host [default: ~/.local/share/keyvouch]
    #[arg(long, global = true, env = "KEYVOUCH_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    Serve(Serve),
    #[command(subcommand)]
    Cluster(clusters::Command),
    #[command(subcommand)]
    Key(keys::Command),
    Revoke(revocations::Revoke),
    #[command(subcommand)]
    Revocation(revocations::Command),
    #[command(subcommand)]
    JoinToken(join_tokens::Command),
    #[command(subcommand)]
    Node(nodes::Command),
    Logins(logins::Logins),
    Import(import::Import),
    Export(export::Export),
    Drift(drift::Drift),
}

pub fn main() -> ExitCode {
    match run() {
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
    let Arguments { global, command } = Arguments::parse();
    let session = || Session::open(&global);
    match command {
        Command::Serve(serve) => serve.run(&DataDir::locate(global.data_dir.as_deref())?),
        Command::Cluster(command) => command.run(&session()?),
        Command::Key(command) => command.run(&session()?),
        Command::Revoke(command) => command.run(&session()?),
        Command::Revocation(command) => command.run(&session()?),
        Command::JoinToken(command) => command.run(&session()?),
        Command::Node(command) => command.run(&session()?),
        Command::Logins(command) => command.run(&session()?),
        Command::Import(command) => command.run(&session()?),
        Command::Export(command) => command.run(&session()?),
        Command::Drift(command) => command.run(&session()?),
    }
}
