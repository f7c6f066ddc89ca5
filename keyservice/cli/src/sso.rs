//! `keyvouch sso`: sets up the identity provider.

use std::path::PathBuf;

use anyhow::{Context, Result};
use keylist::{PersonName, Span};
use keyvouch_api::sso::{SetSso, Settled, Sso, SsoTested, parse_allow};
use serde_json::json;

use crate::authority::read_pem;
use crate::client::{ApiClient, status_of};
use crate::key_file::read_trimmed;
use crate::output::{count, joined, or_dash, say, table, warn};
use crate::session::Session;
use crate::time::relative;

/// Let people sign in through an identity provider, and lose their access when it drops them
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch sso set --issuer https://example.okta.com --client-id 0oa1b2c3 --client-secret-file secret.txt
  keyvouch sso set --allow groups=engineering --login-claim preferred_username
  keyvouch sso test")]
pub enum SsoCommand {
    /// Set the provider, or change some of its settings. An empty text restores a default
    Set(Box<SetArgs>),
    /// Show the settings, and how asking the provider has gone
    Show,
    /// Check that the provider answers, and accepts the client
    Test,
    /// Act on what the provider has said against many people at once
    Confirm,
    /// Disregard the provider's refusal of many people at once. They must sign in within the lease
    Dismiss,
    /// Remove the provider. Everybody keeps the access that they have
    Remove,
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// The provider's issuer URL
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The client's secret. Others on this machine can see a flag, so prefer a file
    #[arg(long, env = "KEYVOUCH_CLIENT_SECRET", hide_env_values = true, value_name = "SECRET")]
    client_secret: Option<String>,
    /// Read the client's secret from a file
    #[arg(long, value_name = "FILE")]
    client_secret_file: Option<PathBuf>,
    /// The certificates to trust for the provider [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// The scopes to ask for [default: those of email, profile, groups and offline_access that it offers]
    #[arg(long, value_delimiter = ',', value_name = "SCOPE")]
    scopes: Vec<String>,
    /// The claim that lists a person's groups [default: groups]
    #[arg(long, value_name = "CLAIM")]
    groups_claim: Option<String>,
    /// The claim that gives a new person's login name, up to any @
    #[arg(long, value_name = "CLAIM")]
    login_claim: Option<String>,
    /// Let in a stranger if each named claim has one of its values. It replaces the earlier rules
    #[arg(long, value_name = "CLAIM=VALUE")]
    allow: Vec<String>,
    /// How often to ask the provider about each person [default: 15m]
    #[arg(long, value_name = "DURATION")]
    check_every: Option<Span>,
    /// How often someone whom the provider cannot be asked about must sign in [default: 30d]
    #[arg(long, value_name = "DURATION")]
    lease: Option<Span>,
}

impl SetArgs {
    /// The present settings with these changes.
    fn request(self, client: &ApiClient) -> Result<SetSso> {
        let old: Option<SetSso> = match client.get::<Sso>(&["sso"]) {
            Err(error) if status_of(&error) == Some(404) => None,
            found => Some(found?.settings.into()),
        };
        let needs = "the first time, give --issuer, --client-id and --client-secret-file";
        let issuer = self.issuer.or(old.as_ref().map(|old| old.issuer.clone())).context(needs)?;
        let client_id =
            self.client_id.or(old.as_ref().map(|old| old.client_id.clone())).context(needs)?;
        let old = old.unwrap_or_default();
        let text =
            |new: Option<String>, old: Option<String>| new.or(old).filter(|text| !text.is_empty());
        let ca = self.ca.map(|path| if path.is_empty() { Ok(path) } else { read_pem(&path) });
        let rules = self.allow.iter().map(String::as_str).filter(|rule| !rule.is_empty());
        Ok(SetSso {
            issuer,
            client_id,
            client_secret: self
                .client_secret_file
                .map(read_trimmed)
                .transpose()?
                .or(self.client_secret),
            ca: text(ca.transpose()?, old.ca),
            groups_claim: text(self.groups_claim, old.groups_claim),
            login_claim: text(self.login_claim, old.login_claim),
            allow: if self.allow.is_empty() {
                old.allow
            } else {
                Some(parse_allow(rules).context("--allow")?)
            },
            scopes: if self.scopes.is_empty() {
                old.scopes
            } else {
                Some(self.scopes).filter(|all| *all != [""])
            },
            check_every: self.check_every.or(old.check_every),
            lease: self.lease.or(old.lease),
        })
    }
}

impl SsoCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let test = || client.post::<SsoTested>(&["sso", "test"], &json!({}));
        let settle = |action, done: &str| {
            session.print(&client.post(&["sso", action], &json!({}))?, |Settled { people }| {
                match people.len() {
                    0 => say("No refusal was waiting."),
                    number => say(format!("{done} {}: {}.", count(number, "person"), some(people))),
                }
            })
        };
        match self {
            Self::Set(args) => {
                let lease = args.lease;
                let sso: Sso = client.put(&["sso"], &args.request(client)?)?;
                session.print(&sso, |_| say(format!("Saved. The provider must allow the redirect URI {}", joined(&sso.redirect_uris))))?;
                if let Some(lease) = lease.filter(|_| sso.on_lease > 0) {
                    warn(format!("{} on a lease must now sign on within {lease} at most", count(sso.on_lease, "person")));
                }
                match test() {
                    Ok(tested) => tested.warnings.iter().for_each(warn),
                    Err(error) => warn(format!("nobody can sign in with these settings yet: {error}")),
                }
                Ok(())
            }
            Self::Show => session.print(&client.get(&["sso"])?, describe),
            Self::Test => session.print(&test()?, |tested| {
                say(format!("{} answers, and accepts the client. Sign-ins ask for: {}.", tested.issuer, tested.scopes.join(" ")));
                say(format!("Only a sign-in shows whether it allows the redirect URI {}", joined(&tested.redirect_uris)));
                tested.warnings.iter().for_each(warn);
            }),
            Self::Confirm => settle("confirm", "Acted on the provider's word about"),
            Self::Dismiss => settle("dismiss", "The provider is no longer asked about"),
            Self::Remove => session.remove(
                &["sso"],
                "Removed the identity provider. People keep their keys and groups, and only SCIM or an admin will notice a leaver.",
            ),
        }
    }
}

fn some(people: &[PersonName]) -> String {
    const SHOWN: usize = 20;
    let more =
        (people.len() > SHOWN).then(|| format!("and {} more (see -o json)", people.len() - SHOWN));
    joined(people.iter().take(SHOWN).map(ToString::to_string).chain(more))
}

fn describe(sso: &Sso) {
    let settings = &sso.settings;
    let rules =
        settings.allow.iter().map(|(claim, values)| format!("{claim} is {}", values.join(" or ")));
    let people =
        format!("{} linked, {} on a lease, {} held back", sso.linked, sso.on_lease, sso.held_back);
    let rows = [
        cells!["issuer", settings.issuer],
        cells!["client_id", settings.client_id],
        cells!["redirect_uris", joined(&sso.redirect_uris)],
        cells!["ca", if settings.ca.is_some() { "its own" } else { "the system's" }],
        cells!["scopes", settings.scopes.as_ref().map_or("the usual ones".into(), joined)],
        cells!["groups_claim", settings.groups_claim],
        cells!["login_claim", or_dash(&settings.login_claim)],
        cells!["allow", joined(rules)],
        cells!["check_every", settings.check_every],
        cells!["lease", settings.lease],
        cells!["last asked", or_dash(&sso.checked_at.map(relative))],
        cells!["people", people],
    ];
    table(&[], rows);
    if let Some(failure) = &sso.failure {
        warn(format!("asking the provider failed, so leavers may go unnoticed: {failure}"));
    }
    for (people, what) in [
        (
            &sso.refused,
            "were refused all at once, and keep their access until `keyvouch sso confirm` or `dismiss`",
        ),
        (
            &sso.without_groups,
            "lost all their groups at the provider at once, and keep their groups until `keyvouch sso confirm`",
        ),
        (&sso.groups_unknown, "keep their groups, since the provider does not tell them"),
    ] {
        if !people.is_empty() {
            warn(format!("these people {what}: {}", some(people)));
        }
    }
}
