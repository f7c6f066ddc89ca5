//! `keyvouch context`: manages the saved service URLs and tokens.

use std::path::PathBuf;

use anyhow::Result;
use keylist::{Digest, Name};
use keyvouch_api::sign_ins::Caller;

use crate::authority::{fetch_pinned_ca, read_pem};
use crate::client::{ApiClient, Endpoint};
use crate::config_file::ConfigFile;
use crate::key_file::read_trimmed;
use crate::output::{Tabular, warn};
use crate::saved_contexts::Contexts;
use crate::session::Session;

/// Save services' URLs and tokens as named contexts, and switch between them
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch context add eu https://keys.eu.example.com:7422 --token-file eu.token --ca eu-ca.pem
  keyvouch context use eu
  keyvouch node list prod --all-contexts")]
pub enum ContextCommand {
    /// Save a service with an API token. People use `keyvouch login` instead
    Add {
        name: Name,
        url: String,
        #[arg(
            long,
            env = "KEYVOUCH_TOKEN",
            hide_env_values = true,
            required_unless_present = "token_file"
        )]
        token: Option<String>,
        /// Read the token from a file
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
        #[command(flatten)]
        trust: TrustArgs,
    },
    /// Make a saved context the current one
    Use { name: Name },
    /// List the saved contexts
    List,
    /// Forget a context. Its token stays valid at the service
    Remove { name: Name },
}

/// The flags that name a service's TLS authority. The CLI never trusts a service on first use.
#[derive(clap::Args)]
pub struct TrustArgs {
    /// The service's ca.pem
    #[arg(long, env = "KEYVOUCH_CA", value_name = "FILE")]
    ca: Option<String>,
    /// The SHA-256 of the service's CA certificate, as `keyvouch whoami` shows it
    #[arg(long, value_parser = pin)]
    pin: Option<Digest>,
}

fn pin(text: &str) -> Result<Digest, keylist::Invalid> {
    text.replace(':', "").parse()
}

impl TrustArgs {
    /// The CA certificates in PEM: fetched from `url` for `--pin`, or read from `--ca`.
    pub fn resolve(&self, url: &str) -> Result<Option<String>> {
        match self.pin {
            Some(pin) => fetch_pinned_ca(url, &[pin]).map(Some),
            None => self.ca.as_deref().map(read_pem).transpose(),
        }
    }
}

impl ContextCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add { name, url, token, token_file, trust } => {
                let token = token_file.map(read_trimmed).transpose()?.or(token).unwrap_or_default();
                let endpoint =
                    Endpoint { ca: trust.resolve(&url)?, url, token, ..Endpoint::default() };
                if let Err(error) = ApiClient::new(&endpoint)?.get::<Caller>(&["whoami"]) {
                    warn(error);
                }
                Contexts::save(&name, endpoint, false)?;
                session.done(&format!("Saved context {name}."))
            }
            Self::Use { name } => {
                Contexts::update(|saved| {
                    saved.get(&name)?;
                    saved.current = Some(name.clone());
                    Ok(())
                })?;
                session.done(&format!("Now using context {name}."))
            }
            Self::Remove { name } => {
                Contexts::update(|saved| {
                    saved.get(&name)?;
                    saved.contexts.remove(&name);
                    saved.current.take_if(|current| *current == name);
                    Ok(())
                })?;
                session.done(&format!("Removed context {name}."))
            }
            Self::List => {
                let Contexts { current, contexts } = Contexts::load()?;
                let rows = contexts.into_iter().map(|(name, Endpoint { url, .. })| ContextRow {
                    current: current.as_ref() == Some(&name),
                    name,
                    url,
                });
                session.print_list(rows.collect(), "No contexts. Make one: keyvouch login URL")
            }
        }
    }
}

#[derive(serde::Serialize)]
struct ContextRow {
    current: bool,
    name: Name,
    url: String,
}

impl Tabular for ContextRow {
    const HEADER: &[&str] = &["CURRENT", "NAME", "URL"];

    fn row(&self) -> Vec<String> {
        cells![if self.current { "*" } else { "" }, self.name, self.url]
    }
}
