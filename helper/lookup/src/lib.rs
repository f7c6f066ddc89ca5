//! `keyvouch-helper`: the code that sshd runs for anyone who offers a key.
//!
//! It reads the settings, verifies the cached list, decides and prints. It never uses the network:
//! `keyvouch-node` fetches for it, and does everything else on a node.

pub mod answer;
pub mod bootstrap;
pub mod cache;
pub mod clock;
pub mod config;
pub mod fetch;
pub mod last_good;
pub mod ledger;
pub mod log;
pub mod node;
pub mod node_program;
pub mod question;
pub mod random;
pub mod state;

mod keys;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Answers `keys` and `--version`, and hands any other command line to `keyvouch-node`.
pub fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let mut config = PathBuf::from(config::DEFAULT_PATH);
    match skip_config(&arguments, &mut config) {
        [name, rest @ ..] if name == "keys" => match skip_config(rest, &mut config) {
            [dashes, words @ ..] if dashes == "--" => keys::run(&config, words),
            [flag] if flag == "--help" || flag == "-h" => hand_over(&arguments, ExitCode::FAILURE),
            words => keys::run(&config, words),
        },
        [flag] if flag == "--version" || flag == "-V" => {
            let _ = writeln!(std::io::stdout(), "keyvouch-helper {}", env!("CARGO_PKG_VERSION"));
            ExitCode::SUCCESS
        }
        // PAM's hook must never fail a login.
        [name] if name == "hook" => hand_over(&arguments, ExitCode::SUCCESS),
        // For `doctor`, 1 means mere warnings.
        [name, ..] if name == "doctor" => hand_over(&arguments, ExitCode::from(2)),
        _ => hand_over(&arguments, ExitCode::FAILURE),
    }
}

/// Takes a leading `--config FILE` or `--config=FILE` into `config`. Returns the other arguments.
fn skip_config<'a>(arguments: &'a [OsString], config: &mut PathBuf) -> &'a [OsString] {
    let joined = arguments.first().and_then(|first| first.to_str()?.strip_prefix("--config="));
    let (file, rest) = match (arguments, joined) {
        ([_, rest @ ..], Some(file)) => (file.into(), rest),
        ([flag, file, rest @ ..], _) if flag == "--config" => (file.into(), rest),
        _ => return arguments,
    };
    *config = file;
    rest
}

/// Becomes `keyvouch-node`, or else says why not and exits with `failure`.
fn hand_over(arguments: &[OsString], failure: ExitCode) -> ExitCode {
    let Err(error) = node_program::exec(arguments);
    log::warning(&format!("error: {error:#}"));
    failure
}
