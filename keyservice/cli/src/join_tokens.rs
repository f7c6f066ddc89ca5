//! `keyvouch join-token`: manages the secrets with which machines enrol as nodes.

use anyhow::Result;
use keylist::{LabelKey, LabelValue, Name, Span};
use keyvouch_api::bots::GiveToBot;
use keyvouch_api::join_tokens::{CreateJoinToken, JoinToken, NewJoinToken};

use crate::output::{Tabular, labels, note, or_dash, say};
use crate::session::Session;
use crate::time::{relative, timestamp};

/// Make tokens with which nodes enrol
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch join-token create prod --label role=worker --uses 3 > join.token
  keyvouch join-token create prod --ephemeral --ttl 90d
  keyvouch join-token create prod --replace web-1")]
pub enum JoinTokenCommand {
    /// Make a token, and print it alone on stdout
    Create {
        cluster: Name,
        #[command(flatten)]
        token_args: JoinTokenArgs,
    },
    /// List join tokens
    List {
        /// [default: all that you may view]
        cluster: Option<Name>,
    },
    /// Show a join token, without its secret
    Show { cluster: Name, id: String },
    /// Give a join token to a bot that is an operator of the cluster, so that the token keeps
    /// working when its creator leaves
    Set {
        cluster: Name,
        id: String,
        #[arg(long)]
        bot: Name,
    },
    /// Withdraw a join token. Nodes that enrolled with it stay
    Remove { cluster: Name, id: String },
}

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct JoinTokenArgs {
    /// A label for the nodes that enrol with the token
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = keyvouch_api::labels::parse)]
    labels: Vec<(LabelKey, LabelValue)>,
    /// How long the token can be used [default: 24h]
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Span>,
    /// How many nodes may enrol with the token [default: any number]
    #[arg(long, value_name = "N")]
    uses: Option<u32>,
    /// For autoscaling: add a suffix to a node's name if the name is taken or is localhost
    #[arg(long)]
    ephemeral: bool,
    /// Let a new machine take this node's name and labels
    #[arg(long, value_name = "NODE")]
    replace: Option<Name>,
}

impl JoinTokenArgs {
    pub fn request(self) -> Result<CreateJoinToken> {
        let Self { labels, ttl, uses, ephemeral, replace } = self;
        let labels = Some(keyvouch_api::labels::unique(labels)?);
        Ok(CreateJoinToken { labels, ttl, uses, ephemeral: Some(ephemeral), replace })
    }
}

impl JoinTokenCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create { cluster, token_args } => {
                let path = ["clusters", cluster.as_str(), "join-tokens"];
                let new = session.client()?.post(&path, &token_args.request()?)?;
                session.print_secret(&new, |NewJoinToken { join_token, token, urls }| {
                    say(token);
                    note(format!("Until {}, on a node:", timestamp(join_token.expires_at)));
                    note(format!("  keyvouch-helper enroll {} --token-file FILE", urls.join(" ")));
                })
            }
            Self::List { cluster } => {
                let empty = "No join tokens. Make one: keyvouch join-token create CLUSTER";
                session.list_in::<JoinToken>(cluster, "join-tokens", &(), empty)
            }
            Self::Show { cluster, id } => {
                session.show(&["clusters", cluster.as_str(), "join-tokens", &id])
            }
            Self::Set { cluster, id, bot } => {
                let path = ["clusters", cluster.as_str(), "join-tokens", &id];
                let token = session.client()?.patch(&path, &GiveToBot { bot: bot.clone() })?;
                session.print(&token, |_: &JoinToken| {
                    say(format!("Join token {id} is now bot {bot}'s."))
                })
            }
            Self::Remove { cluster, id } => session.remove(
                &["clusters", cluster.as_str(), "join-tokens", &id],
                &format!("Removed join token {id}."),
            ),
        }
    }
}

impl Tabular for JoinToken {
    const HEADER: &[&str] = &["ID", "LABELS", "EXPIRES", "USED", "EPHEMERAL", "REPLACES"];

    fn row(&self) -> Vec<String> {
        let used =
            self.uses.map_or(self.used.to_string(), |uses| format!("{} of {uses}", self.used));
        let ephemeral = if self.ephemeral { "yes" } else { "no" };
        let stopped = self.stopped.as_ref().map(|why| format!("stopped: {why}"));
        let expires = stopped.unwrap_or_else(|| relative(self.expires_at));
        cells![self.id, labels(&self.labels), expires, used, ephemeral, or_dash(&self.replace)]
    }
}
