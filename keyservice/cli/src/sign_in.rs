//! `keyvouch login`, `logout` and `sign-in`: start, list and end sessions with the service.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use keylist::{Name, Span};
use keyvouch_api::people::Person;
use keyvouch_api::sign_ins::{
    Caller, NewSignIn, REGISTER, SIGN_IN, SignIn, SignedIn, read_invitation,
};
use keyvouch_api::sso::lease_notice;

use crate::authority::fetch_pinned_ca;
use crate::client::{ApiClient, Endpoint, parse_url, status_of};
use crate::config_file::ConfigFile;
use crate::connect::GlobalArgs;
use crate::contexts::TrustArgs;
use crate::ids::id_of;
use crate::key_file::read_trimmed;
use crate::output;
use crate::output::{OutputFormat, Tabular, enum_name, joined};
use crate::saved_contexts::Contexts;
use crate::session::Session;
use crate::sign_on;
use crate::signer::UserKey;
use crate::time::{relative, timestamp};

/// Sign in with your SSH key or through the identity provider, and save the service as a context
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch login https://keys.example.com:7422 --invitation-file invitation.txt
  keyvouch login https://keys.example.com --sso
  keyvouch login
  keyvouch login https://keys.example.com:7422 --pin 5f0c...7246 -i ~/.ssh/id_ed25519_sk")]
pub struct LoginCommand {
    /// The service's URL [default: that of the current context]
    url: Option<String>,
    /// Sign in through the identity provider, in a browser
    #[arg(long, conflicts_with_all = ["invitation", "invitation_file"])]
    sso: bool,
    /// With --sso, show a code to type in a browser on any machine
    #[arg(long, requires = "sso")]
    no_open: bool,
    /// The key to sign in with [default: each key in ssh-agent and ~/.ssh, in turn]. With --sso, a
    /// new key to register, or a registered one that links you to your account at the provider
    #[arg(short, long, value_name = "KEY")]
    identity: Option<PathBuf>,
    /// An invitation from an admin, with which to register the key before signing in
    #[arg(long, env = "KEYVOUCH_INVITATION", hide_env_values = true)]
    invitation: Option<String>,
    /// Read the invitation from a file
    #[arg(long, value_name = "FILE")]
    invitation_file: Option<PathBuf>,
    /// How long the sign-in lasts, 24h at most [default: 8h]
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Span>,
    #[command(flatten)]
    trust: TrustArgs,
}

impl LoginCommand {
    pub fn run(mut self, session: &Session) -> Result<()> {
        self.invitation =
            self.invitation_file.as_ref().map(read_trimmed).transpose()?.or(self.invitation);
        let (name, mut endpoint) = self.endpoint(&session.global)?;
        let client = ApiClient::new(&endpoint)?;
        let given = self.identity.as_deref().filter(|_| self.sso);
        let key = given
            .map(|path| UserKey::candidates(Some(path)))
            .transpose()?
            .and_then(|mut keys| keys.pop());
        if self.sso && key.is_none() && endpoint.key.is_some() {
            output::warn(
                "if this is your first single sign-on, stop and add -i with your registered key, or you become a second person",
            );
        }
        let new = match self.sso {
            true => sign_on::sign_in(&client, key.as_ref(), self.ttl, !self.no_open)?,
            false => self.sign_in(&client)?,
        };
        endpoint.token = new.token;
        let is_same_key = endpoint.key == new.sign_in.fingerprint;
        let given = self.identity.as_deref().map(std::path::absolute).transpose()?;
        endpoint.key_file = given.or(endpoint.key_file.filter(|_| is_same_key));
        endpoint.key = new.sign_in.fingerprint;
        let client = ApiClient::new(&endpoint)?;
        Contexts::save(&name, endpoint, true)?;
        let SignedIn { person, fingerprint, expires_at, .. } = &new.sign_in;
        if session.global.output != OutputFormat::Table {
            output::json(&new.sign_in)?;
        }
        let until = timestamp(*expires_at);
        let with = fingerprint.map(|key| format!(" with {key}")).unwrap_or_default();
        session.done(&format!("Signed in as {person}{with}, until {until} (context {name})."))?;

        let person: Person = client.get(&["people", person.as_str()])?;
        person.sign_in_by.map(lease_notice).iter().for_each(output::warn);
        if self.sso { sign_on::set_up_key(&client, &person, key) } else { Ok(()) }
    }

    /// Returns the context name to save the sign-in under, and an endpoint with no token yet.
    fn endpoint(&self, global: &GlobalArgs) -> Result<(Name, Endpoint)> {
        let contexts = Contexts::load()?;
        let url = self.url.as_deref().map(|url| url.trim_end_matches('/'));
        let name = global.context.clone().or_else(|| contexts.name_for(url));
        let saved = name.as_ref().and_then(|name| contexts.get(name).ok());
        let saved = saved.filter(|saved| url.is_none_or(|url| url == saved.url));
        let url = url.or(saved.map(|saved| saved.url.as_str()));
        let url = url.context("give the service's URL")?.to_owned();
        let pins =
            self.invitation.as_deref().map(read_invitation).transpose()?.map(|token| token.pin.tls);
        let ca = match pins.filter(|pins| !pins.is_empty()) {
            Some(pins) => Some(fetch_pinned_ca(&url, &pins)?),
            None => self.trust.resolve(&url)?.or_else(|| saved?.ca.clone()),
        };
        let name = name.map_or_else(|| new_name(&contexts, &url), Ok)?;
        Ok((name, Endpoint { url, token: String::new(), ca, ..saved.cloned().unwrap_or_default() }))
    }

    fn sign_in(&self, client: &ApiClient) -> Result<NewSignIn> {
        let mut signers = match &self.identity {
            None if self.invitation.is_none() => UserKey::known_to(&client.endpoint),
            _ => Vec::new(),
        };
        if signers.is_empty() {
            signers = UserKey::candidates(self.identity.as_deref())?;
        }
        if self.invitation.is_some() && signers.len() > 1 {
            bail!("choose the key to register with -i: there are {}", joined(&signers));
        }
        let namespace = if self.invitation.is_some() { REGISTER } else { SIGN_IN };
        let mut refusals = Vec::new();
        for signer in signers {
            let request = signer.prove(client, namespace).map(|proof| SignIn {
                proof: Some(proof),
                invitation: self.invitation.clone(),
                note: signer.comment.clone(),
                ttl: self.ttl,
                ..SignIn::default()
            });
            match request.and_then(|request| client.post(&["sign-ins"], &request)) {
                Err(error) if status_of(&error) == Some(401) => refusals.push(error.to_string()),
                other => return other,
            }
        }
        Err(anyhow!("could not sign in: {}", refusals.join("; ")))
    }
}

/// Names a new context after the URL's host, and adds the port if that name is taken.
fn new_name(contexts: &Contexts, url: &str) -> Result<Name> {
    let url = parse_url(url)?;
    let host = url.host_str().unwrap_or_default().replace(['[', ']', ':'], "");
    let names = [host.clone(), format!("{host}-{}", url.port().unwrap_or(443))];
    let free =
        names.iter().filter_map(|name| name.parse().ok()).find(|name| contexts.get(name).is_err());
    free.context("name this service's context with --context")
}

pub fn log_out(session: &Session) -> Result<()> {
    let caller: Caller = session.client()?.get(&["whoami"])?;
    let id = caller.id.filter(|_| caller.person.is_some());
    let id =
        id.context("this is an API token, not a sign-in; end it with `keyvouch token remove`")?;
    session.remove(&["sign-ins", id.as_str()], "Signed out.")
}

/// List and end your own sign-ins. An admin can list and end anyone's
#[derive(clap::Subcommand)]
pub enum SignInCommand {
    /// List the sign-ins that have not ended
    List,
    /// Show a sign-in, without its token
    Show { id: String },
    /// End a sign-in
    Remove { id: String },
}

impl SignInCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List => session.list::<SignedIn>(&["sign-ins"], &(), "No sign-ins."),
            Self::Show { id } => {
                session.show(&["sign-ins", &id_of::<SignedIn>(session, &["sign-ins"], id)?])
            }
            Self::Remove { id } => {
                let id = id_of::<SignedIn>(session, &["sign-ins"], id)?;
                session.remove(&["sign-ins", &id], &format!("Ended sign-in {id}."))
            }
        }
    }
}

impl Tabular for SignedIn {
    const HEADER: &[&str] = &["ID", "PERSON", "KEY", "BEGAN", "EXPIRES"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            self.person,
            self.fingerprint.map_or(enum_name(self.method), |key| key.to_string()),
            relative(self.created_at),
            relative(self.expires_at)
        ]
    }
}
