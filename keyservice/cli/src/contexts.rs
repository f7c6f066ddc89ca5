//! `keyvouch context`: the services that this user has saved, with their tokens.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use keylist::{Digest, Name};
use keyvouch_api::Listing;
use keyvouch_api::sign_ins::Caller;
use keyvouch_data_dir::{user_dir, write_file};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::authority::{fetch_pinned_ca, read_pem};
use crate::client::{Client, Endpoint};
use crate::key_file::read_trimmed;
use crate::output::{Output, note, say};
use crate::{Global, output};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contexts {
    current: Option<Name>,
    #[serde(default)]
    contexts: BTreeMap<Name, Endpoint>,
}

fn folder() -> Option<PathBuf> {
    user_dir("XDG_CONFIG_HOME", ".config")
}

const FILE: &str = "contexts.toml";

impl Contexts {
    pub fn load() -> Result<Self> {
        let Some(path) = folder().map(|folder| folder.join(FILE)) else {
            return Ok(Self::default());
        };
        match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            // Print only the message. The full error quotes the line, which may hold a token.
            text => {
                toml::from_str(&text.with_context(|| format!("cannot read {}", path.display()))?)
                    .map_err(|error| {
                        anyhow!("fix or delete {}: {}", path.display(), error.message())
                    })
            }
        }
    }

    /// Changes the saved contexts under a file lock, so that concurrent commands lose no update.
    pub fn update(change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let folder = folder().context("there is no home directory; set XDG_CONFIG_HOME")?;
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let lock = std::fs::File::open(&folder)?;
        lock.lock()?;
        let mut contexts = Self::load()?;
        change(&mut contexts)?;
        write_file(&folder.join(FILE), &toml::to_string(&contexts)?, 0o600)
    }

    pub fn get(&self, name: &Name) -> Result<&Endpoint> {
        self.contexts
            .get(name)
            .with_context(|| format!("there is no context {name}; see `keyvouch context list`"))
    }

    /// The context that was saved with this URL; for `None`, the current one.
    pub fn name_for(&self, url: Option<&str>) -> Option<Name> {
        let current = self.current.iter().filter_map(|name| self.contexts.get_key_value(name));
        match url {
            None => self.current.clone(),
            Some(url) => current
                .chain(&self.contexts)
                .find(|(_, saved)| saved.url == url)
                .map(|(name, _)| name.clone()),
        }
    }

    pub fn all(self) -> Vec<(String, Endpoint)> {
        self.contexts.into_iter().map(|(name, endpoint)| (name.to_string(), endpoint)).collect()
    }

    /// Saves a context. It becomes the current one if `make_current` is set or there is none yet.
    pub fn put(&mut self, name: &Name, endpoint: Endpoint, make_current: bool) {
        self.contexts.insert(name.clone(), endpoint);
        if make_current || self.current.is_none() {
            self.current = Some(name.clone());
        }
    }
}

/// Save services, and choose among them
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch context add eu https://keys.eu.example.com:7422 --token-file eu.token --ca eu-ca.pem
  keyvouch context use eu
  keyvouch node list prod --all-contexts")]
pub enum Command {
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
    /// Make one the current context
    Use { name: Name },
    /// List the saved contexts
    List,
    /// Forget one. Its token stays valid at the service
    Remove { name: Name },
}

/// How to know a service that has its own TLS authority. Nothing is ever trusted silently.
#[derive(clap::Args)]
pub struct TrustArgs {
    /// The service's ca.pem
    #[arg(long, env = "KEYVOUCH_CA", value_name = "FILE")]
    ca: Option<String>,
    /// The SHA-256 of that certificate, as `keyvouch whoami` shows it
    #[arg(long, value_parser = pin)]
    pin: Option<Digest>,
}

fn pin(text: &str) -> Result<Digest, keylist::Invalid> {
    text.replace(':', "").parse()
}

impl TrustArgs {
    /// The certificates to trust at `url`, if any were given.
    pub fn resolve(&self, url: &str) -> Result<Option<String>> {
        match self.pin {
            Some(pin) => fetch_pinned_ca(url, &[pin]).map(Some),
            None => self.ca.as_deref().map(read_pem).transpose(),
        }
    }
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let done = match self {
            Self::Add { name, url, token, token_file, trust } => {
                let token = token_file.map(read_trimmed).transpose()?.or(token).unwrap_or_default();
                let endpoint = Endpoint { ca: trust.resolve(&url)?, url, token, key: None };
                if let Err(error) = Client::new(&endpoint)?.get::<Caller>(&["whoami"]) {
                    note(format!("warning: {error:#}"));
                }
                Contexts::update(|contexts| {
                    contexts.put(&name, endpoint, false);
                    Ok(())
                })?;
                format!("Saved context {name}.")
            }
            Self::Use { name } => {
                Contexts::update(|contexts| {
                    contexts.get(&name).cloned().map(|saved| contexts.put(&name, saved, true))
                })?;
                format!("Now using context {name}.")
            }
            Self::Remove { name } => {
                Contexts::update(|contexts| {
                    contexts.get(&name)?;
                    contexts.contexts.remove(&name);
                    contexts.current.take_if(|current| *current == name);
                    Ok(())
                })?;
                format!("Removed context {name}.")
            }
            Self::List => return list(global.output),
        };
        if global.output == Output::Table {
            say(done);
        }
        Ok(())
    }
}

fn list(format: Output) -> Result<()> {
    let Contexts { current, contexts } = Contexts::load()?;
    let all =
        contexts.iter().map(|(name, saved)| (name, &saved.url, Some(name) == current.as_ref()));
    let objects: Vec<_> = all
        .clone()
        .map(|(name, url, current)| json!({ "name": name, "url": url, "current": current }))
        .collect();
    match format {
        Output::Table if objects.is_empty() => note("No contexts. Make one: keyvouch login URL"),
        Output::Table => output::table(
            &["CURRENT", "NAME", "URL"],
            all.map(|(name, url, current)| cells![if current { "*" } else { "" }, name, url]),
        ),
        _ => output::listing(format, &Listing { items: objects, next: None })?,
    }
    Ok(())
}
