//! The `keyvouch` program: the commands that run on the service's host, and the REST client.

mod help;
mod host;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use keyvouch_cli::{GlobalArgs, output};

/// SSH keys and revocations for fleets of nodes.
#[derive(Parser)]
#[command(
    name = "keyvouch",
    version,
    after_help = "\
Examples:
  keyvouch serve
  keyvouch cluster create prod
  keyvouch group create sre
  keyvouch grant add prod --group sre --account core
  keyvouch person invite ann --group sre
  keyvouch join-token create prod
  keyvouch revoke stolen.pub --wait

A key may be a file, a pasted key, a fingerprint, or a log line with one. A unique name does for an id.

On the service's host this needs no set-up. Elsewhere, run `keyvouch login URL`; or set KEYVOUCH_URL,
KEYVOUCH_TOKEN (or KEYVOUCH_TOKEN_FILE) and, for the service's own TLS authority, KEYVOUCH_CA to its ca.pem."
)]
struct KeyvouchArgs {
    #[command(flatten)]
    global: GlobalArgs,
    #[command(subcommand)]
    command: KeyvouchCommand,
}

#[derive(Subcommand)]
enum KeyvouchCommand {
    #[command(flatten)]
    Host(host::HostCommand),
    #[command(flatten)]
    Client(Box<keyvouch_cli::ClientCommand>),
    /// Print the script with which a shell completes these commands. The packages install it already
    #[command(after_help = "\
Examples:
  keyvouch completions bash > ~/.local/share/bash-completion/completions/keyvouch
  keyvouch completions fish > ~/.config/fish/completions/keyvouch.fish
  echo 'source <(keyvouch completions zsh)' >> ~/.zshrc")]
    Completions { shell: clap_complete::Shell },
}

/// Every command and flag, for the manual pages and the shell completions.
pub fn definition() -> clap::Command {
    help::by_task(KeyvouchArgs::command())
}

pub fn main() -> ExitCode {
    match run().and_then(|()| output::finish()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    // Refuse a private key before parsing, because clap would echo it in an error message.
    std::env::args_os()
        .try_for_each(|argument| keylist::refuse_private_key(&argument.to_string_lossy()))?;
    let matches = definition()
        .try_get_matches()
        .unwrap_or_else(|error| help::suggesting_no_removal(error).exit());
    let KeyvouchArgs { mut global, command } =
        KeyvouchArgs::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    global.check(&matches)?;
    match command {
        KeyvouchCommand::Host(command) => command.run(&global.data_dir()?),
        KeyvouchCommand::Client(command) => command.run(global, host::reset_admin_token),
        KeyvouchCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition(), "keyvouch", &mut script);
            output::write(&script);
            Ok(())
        }
    }
}
