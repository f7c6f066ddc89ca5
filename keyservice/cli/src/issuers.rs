//! `keyvouch issuer`: the platforms whose tokens the service can verify.

use std::path::PathBuf;

use anyhow::{Context, Result};
use keylist::{Name, Note};
use keyvouch_api::workloads::{
    AddIssuer, Claims, Issuer, SetIssuerKeys, parse_claim, unique_claims,
};

use crate::key_file::read_trimmed;
use crate::output::{Tabular, note, say};
use crate::session::Session;
use crate::time::relative;

/// Manage issuers: platforms such as GitHub Actions or Kubernetes, whose tokens take the place of stored secrets
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch issuer add github https://token.actions.githubusercontent.com
  keyvouch issuer add prod-k8s https://kubernetes.default.svc.cluster.local --jwks jwks.json")]
pub enum IssuerCommand {
    /// Add an issuer. Its tokens get no right until a trust or a join rule names it
    Add {
        name: Name,
        /// The `iss` of its tokens
        url: String,
        #[command(flatten)]
        keys: KeysArgs,
    },
    /// Replace an issuer's keys. With no --jwks, they are found by discovery
    Set {
        name: Name,
        #[command(flatten)]
        keys: KeysArgs,
    },
    /// List issuers
    List,
    /// Show an issuer
    Show { name: Name },
    /// Remove an issuer with its trusts and join rules, and end its jobs' tokens and connections
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct KeysArgs {
    /// A file with its public keys, as a JWK set [default: find and renew them by discovery]
    #[arg(long, value_name = "FILE")]
    jwks: Option<PathBuf>,
    /// For discovery: a file with the certificates that verify the issuer [default: the system's]
    #[arg(long, value_name = "FILE", conflicts_with = "jwks")]
    ca: Option<PathBuf>,
}

impl KeysArgs {
    fn read(self) -> Result<SetIssuerKeys> {
        let jwks = |path: PathBuf| {
            let not_a_set = || {
                format!("{} is not a JWK set, which looks like {{\"keys\": [...]}}", path.display())
            };
            serde_json::from_str(&read_trimmed(&path)?).ok().with_context(not_a_set)
        };
        Ok(SetIssuerKeys {
            jwks: self.jwks.map(jwks).transpose()?,
            ca: self.ca.map(read_trimmed).transpose()?,
        })
    }
}

/// The flags that say which tokens a trust or a join rule admits.
#[derive(clap::Args)]
pub struct ClaimsArgs {
    #[arg(long)]
    pub issuer: Name,
    /// A claim that a token must have, with exactly this value. A name such as /a/b is a nested claim
    #[arg(long = "claim", value_name = "NAME=VALUE", value_parser = parse_claim, required = true)]
    claims: Vec<(Note, Note)>,
    /// Go on even if anyone can get the issuer's tokens, and no claim names an owner by its id
    #[arg(long)]
    pub force: bool,
}

impl ClaimsArgs {
    pub fn claims(&self) -> Result<Claims> {
        Ok(unique_claims(self.claims.clone())?)
    }
}

impl IssuerCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add { name, url, keys } => {
                let SetIssuerKeys { jwks, ca } = keys.read()?;
                let issuer =
                    session.client()?.post(&["issuers"], &AddIssuer { name, url, jwks, ca })?;
                session.print(&issuer, |Issuer { name, .. }| {
                    say(format!("Added issuer {name}."));
                    note(format!("Next: keyvouch bot trust BOT --issuer {name} --claim NAME=VALUE, or keyvouch join-rule add"));
                })
            }
            Self::Set { name, keys } => {
                let issuer =
                    session.client()?.put(&["issuers", name.as_str(), "keys"], &keys.read()?)?;
                session.print(&issuer, |issuer| {
                    say(format!("The keys of {name} are now {}.", source(issuer)))
                })
            }
            Self::List => session.list::<Issuer>(
                &["issuers"],
                &(),
                "No issuers. Add one: keyvouch issuer add NAME URL",
            ),
            Self::Show { name } => session.show(&["issuers", name.as_str()]),
            Self::Remove { name } => session.remove(
                &["issuers", name.as_str()],
                &format!("Removed issuer {name}, with its trusts and join rules."),
            ),
        }
    }
}

fn source(issuer: &Issuer) -> &'static str {
    if issuer.jwks.is_some() { "as given" } else { "found by discovery" }
}

impl Tabular for Issuer {
    const HEADER: &[&str] = &["NAME", "URL", "KEYS", "SET"];

    fn row(&self) -> Vec<String> {
        cells![self.name, self.url, source(self), relative(self.created_at)]
    }
}
