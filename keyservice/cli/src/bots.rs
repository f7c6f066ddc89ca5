//! `keyvouch bot`: creates, lists and removes bots.

use anyhow::Result;
use keylist::Name;
use keyvouch_api::bots::{Bot, BotGrant, CreateBot};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::workloads::{AddTrust, Trust, claim_terms};

use crate::issuers::ClaimsArgs;
use crate::offboarding;
use crate::output::{Tabular, say, table, titled_table};
use crate::roles::format_roles;
use crate::session::Session;
use crate::time::relative;

/// Manage bots, the identities of programs. A bot keeps working when its creator leaves
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch bot create deploy
  keyvouch grant add prod --bot deploy --account app --nodes role=web --on-request
  keyvouch bot trust deploy --issuer github --claim repository_id=4711 --claim ref=refs/heads/main
  keyvouch token create ci --bot deploy --ttl 90d > ci.token")]
pub enum BotCommand {
    /// Make a bot, with no role, grant or token
    Create { name: Name },
    /// List bots
    List,
    /// Show a bot, with its roles, grants, trusts and tokens
    Show { name: Name },
    /// Let an issuer's tokens with these claims sign in as the bot, so that it needs no stored token
    Trust {
        name: Name,
        #[command(flatten)]
        token: ClaimsArgs,
    },
    /// Remove a trust, and end the tokens and connections of the jobs that used it
    Distrust { name: Name, id: String },
    /// Remove a bot with its roles, grants, trusts and tokens, and end its connections
    Remove { name: Name },
}

impl BotCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create { name } => {
                let bot = session.client()?.post(&["bots"], &CreateBot { name })?;
                session.print(&bot, |Bot { name, .. }| {
                    say(format!(
                        "Made bot {name}. Give it a role, a grant and a token with --bot {name}."
                    ));
                })
            }
            Self::List => {
                session.list::<Bot>(&["bots"], &(), "No bots. Make one: keyvouch bot create NAME")
            }
            Self::Show { name } => {
                session.print(&session.client()?.get(&["bots", name.as_str()])?, describe)
            }
            Self::Trust { name, token } => {
                let request = AddTrust {
                    claims: token.claims()?,
                    issuer: token.issuer,
                    force: token.force.then_some(true),
                };
                let trust = session.client()?.post(&["bots", name.as_str(), "trusts"], &request)?;
                session.print(&trust, |Trust { id, issuer, claims, .. }| {
                    say(format!(
                        "Trust {id} lets tokens of {issuer} with {} sign in as {name}.",
                        claim_terms(claims).join(" and ")
                    ));
                })
            }
            Self::Distrust { name, id } => session.remove(
                &["bots", name.as_str(), "trusts", &id],
                &format!("Removed trust {id}, and ended its jobs' tokens."),
            ),
            Self::Remove { name } => session.remove(
                &["bots", name.as_str()],
                &format!("Removed bot {name}, and ended its tokens."),
            ),
        }
    }
}

fn describe(bot: &Bot) {
    table(Bot::HEADER, [bot.row()]);
    let row = |BotGrant { cluster, grant }: &BotGrant| [cells![cluster], grant.row()].concat();
    titled_table(
        "Grants:",
        &[&["CLUSTER"], TeamGrant::HEADER].concat(),
        bot.grants.iter().map(row),
    );
    let row = |trust: &Trust| cells![trust.id, trust.issuer, claim_terms(&trust.claims).join(" ")];
    titled_table("Trusts:", &["ID", "ISSUER", "CLAIMS"], bot.trusts.iter().map(row));
    offboarding::print_made("Tokens:", &bot.tokens);
}

impl Tabular for Bot {
    const HEADER: &[&str] = &["NAME", "ROLES", "GRANTS", "TRUSTS", "TOKENS", "MADE"];

    fn row(&self) -> Vec<String> {
        cells![
            self.name,
            format_roles(&self.roles),
            self.grants.len(),
            self.trusts.len(),
            self.tokens.len(),
            relative(self.created_at)
        ]
    }
}
