//! `keyvouch join-rule`: lets machines enrol with their platform's token.

use anyhow::Result;
use keylist::{LabelKey, LabelValue, Name, Note};
use keyvouch_api::workloads::{AddJoinRule, JoinRule, claim_terms};

use crate::issuers::ClaimsArgs;
use crate::output::{Tabular, labels, note, or_dash, say};
use crate::session::Session;

/// Let machines enrol with a token from their platform, so that they need no secret
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch join-rule add prod --issuer prod-k8s --claim sub=system:serviceaccount:keyvouch-nodes:keyvouch-helper")]
pub enum JoinRuleCommand {
    /// Add a rule, and print alone on stdout the service's pin, which nodes need and which is no secret
    Add {
        cluster: Name,
        #[command(flatten)]
        token: ClaimsArgs,
        /// A label for the nodes that enrol by the rule
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = keyvouch_api::labels::parse)]
        labels: Vec<(LabelKey, LabelValue)>,
        /// For autoscaling: add a suffix to a node's name if the name is taken
        #[arg(long)]
        ephemeral: bool,
        /// The claim that holds the node's name [default: Kubernetes's, or else the machine chooses]
        #[arg(long, value_name = "NAME")]
        name_claim: Option<Note>,
    },
    /// List join rules
    List {
        /// [default: all that you may view]
        cluster: Option<Name>,
    },
    /// Remove a join rule. Nodes that enrolled by it stay
    Remove { cluster: Name, id: String },
}

impl JoinRuleCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add { cluster, token, labels, ephemeral, name_claim } => {
                let request = AddJoinRule {
                    claims: token.claims()?,
                    issuer: token.issuer,
                    labels: Some(keyvouch_api::labels::unique(labels)?),
                    ephemeral: Some(ephemeral),
                    force: Some(token.force),
                    name_claim,
                };
                let rule = session
                    .client()?
                    .post(&["clusters", cluster.as_str(), "join-rules"], &request)?;
                session.print(&rule, |JoinRule { id, pin, .. }| {
                    say(or_dash(pin));
                    note(format!("Join rule {id} is in force. On each node: keyvouch-helper setup URL --pin PIN --jwt-file FILE"));
                })
            }
            Self::List { cluster } => {
                let empty = "No join rules. Add one: keyvouch join-rule add CLUSTER --issuer ISSUER --claim NAME=VALUE";
                session.list_in::<JoinRule>(cluster, "join-rules", &(), empty)
            }
            Self::Remove { cluster, id } => session.remove(
                &["clusters", cluster.as_str(), "join-rules", &id],
                &format!("Removed join rule {id}."),
            ),
        }
    }
}

impl Tabular for JoinRule {
    const HEADER: &[&str] = &["ID", "ISSUER", "CLAIMS", "LABELS", "EPHEMERAL"];

    fn row(&self) -> Vec<String> {
        let ephemeral = if self.ephemeral { "yes" } else { "no" };
        cells![
            self.id,
            self.issuer,
            claim_terms(&self.claims).join(" "),
            labels(&self.labels),
            ephemeral
        ]
    }
}
