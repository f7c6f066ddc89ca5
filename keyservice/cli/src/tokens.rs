//! `keyvouch token`: manages API tokens.

use anyhow::Result;
use keylist::{Name, Span};
use keyvouch_api::bots::GiveToBot;
use keyvouch_api::made::Made;
use keyvouch_api::roles::{
    CreateToken, NewToken, Role, RotateToken, RotatedToken, Token, TokenAndMade,
};
use keyvouch_data_dir::DataDir;
use serde_json::json;

use crate::ids::id_of;
use crate::offboarding::{format_made, print_made};
use crate::output::{Tabular, count, fields, joined, note, or_dash, say};
use crate::roles::{format_roles, scope};
use crate::session::Session;
use crate::time::relative;

/// Replaces the admin token. Returns the credentials that the old token made, which end with it.
pub type ResetAdmin = fn(&DataDir) -> Result<Vec<Made>>;

/// Manage API tokens. Your own tokens end when your access does, but a bot's do not
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch token create ci --bot deploy --ttl 90d > ci.token
  keyvouch token create script --role viewer --cluster staging --ttl 7d
  keyvouch token rotate ci > ci.token
  keyvouch token reset-admin --data-dir /var/lib/keyvouch-server")]
pub enum TokenCommand {
    /// Make a token, and print it alone on stdout
    Create {
        name: Name,
        /// The token's highest role. It never has more rights than you, and ends with your access
        #[arg(long, required_unless_present = "bot")]
        role: Option<Role>,
        /// Limit the token to this cluster [default: all clusters]
        #[arg(long)]
        cluster: Option<Name>,
        /// Make the token for this bot, with the bot's roles and grants
        #[arg(long, conflicts_with_all = ["role", "cluster"])]
        bot: Option<Name>,
        /// How long the token lasts [default: it does not expire]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Span>,
    },
    /// List tokens, with each token's owner and current roles
    List,
    /// Show a token, without its secret, and the credentials that were made with it
    Show { id: String },
    /// Give a token to a bot. The token keeps its secret, and gets the bot's roles and grants
    Set {
        id: String,
        #[arg(long)]
        bot: Name,
    },
    /// Replace a token's secret, and print the new one alone on stdout
    Rotate {
        id: String,
        /// Keep the tokens, join tokens, invitations and short grants that the old secret made
        #[arg(long)]
        keep_made: bool,
    },
    /// End a token, and the tokens, join tokens, invitations and short grants that it made
    Remove { id: String },
    /// On the service's host: replace admin.token, ending the old token and the credentials it made
    ResetAdmin,
}

impl TokenCommand {
    pub fn run(self, session: &Session, reset_admin: ResetAdmin) -> Result<()> {
        match self {
            Self::Create { name, role, cluster, bot, ttl } => {
                let request = CreateToken { name, role, bot, cluster, ttl };
                let new: NewToken = session.client()?.post(&["tokens"], &request)?;
                if let Some(person) =
                    new.details.person.as_ref().filter(|_| role == Some(Role::Provisioner))
                {
                    crate::output::warn(format!(
                        "SCIM stops when {person} leaves; a bot with the role provisioner outlasts them"
                    ));
                }
                session.print_secret(&new, show_secret)
            }
            Self::List => session.list::<Token>(&["tokens"], &(), "No tokens."),
            Self::Show { id } => {
                let id = id_of::<Token>(session, &["tokens"], id)?;
                let token = session.client()?.get(&["tokens", &id])?;
                session.print(&token, |TokenAndMade { details, made }| {
                    fields(&json!(details));
                    print_made("It made these, which end with it:", made);
                })
            }
            Self::Set { id, bot } => {
                let id = id_of::<Token>(session, &["tokens"], id)?;
                let token =
                    session.client()?.patch(&["tokens", &id], &GiveToBot { bot: bot.clone() })?;
                note(format!(
                    "Whoever knew its secret still does. If one of them has left: keyvouch token rotate {id}"
                ));
                session.print(&token, |token: &Token| match &token.holds[..] {
                    [] => say(format!(
                        "Token {id} is now bot {bot}'s, which has no role. To give it one: keyvouch role add ROLE --bot {bot}"
                    )),
                    roles => say(format!("Token {id} is now bot {bot}'s, and holds {}.", format_roles(roles))),
                })
            }
            Self::Rotate { id, keep_made } => {
                let id = id_of::<Token>(session, &["tokens"], id)?;
                let request = RotateToken { keep_made: Some(keep_made) };
                let rotated = session.client()?.post(&["tokens", &id, "rotate"], &request)?;
                session.print_secret(&rotated, |RotatedToken { new, ended }| {
                    show_secret(new);
                    if !ended.is_empty() {
                        let names = joined(ended.iter().map(format_made));
                        let credentials = count(ended.len(), "credential");
                        note(format!("The old secret made {credentials}, now ended: {names}."));
                    }
                })
            }
            Self::Remove { id } => {
                let id = id_of::<Token>(session, &["tokens"], id)?;
                let TokenAndMade { made, .. } = session.client()?.get(&["tokens", &id])?;
                session.remove(&["tokens", &id], &format!("Ended token {id}."))?;
                session.if_table(|| print_made("It made these, which have ended with it:", &made));
                Ok(())
            }
            Self::ResetAdmin => {
                let dir = session.global.data_dir()?;
                let ended = reset_admin(&dir)?;
                say(format!("The new admin token is in {}.", dir.admin_token().display()));
                print_made("The old one made these, which have ended with it:", &ended);
                Ok(())
            }
        }
    }
}

fn show_secret(NewToken { details, token }: &NewToken) {
    say(token);
    let expiry = relative(details.expires_at);
    note(format!("That is token {}, shown this once. It expires: {expiry}.", details.id));
}

impl Tabular for Token {
    const HEADER: &[&str] =
        &["ID", "NAME", "ROLE", "CLUSTER", "EXPIRES", "MADE BY", "BELONGS TO", "HOLDS NOW"];

    fn row(&self) -> Vec<String> {
        let owner = match (&self.bot, &self.person) {
            (None, None) if self.stopped.is_none() => "(the host)".into(),
            (bot, person) => crate::holders::holder(person, &None, bot),
        };
        let holds = match &self.stopped {
            Some(why) => format!("stopped: {why}"),
            None if self.holds.is_empty() => "no role".into(),
            None => format_roles(&self.holds),
        };
        cells![
            self.id,
            self.name,
            or_dash(&self.role),
            scope(&self.cluster),
            relative(self.expires_at),
            self.created_by,
            owner,
            holds,
        ]
    }
}
