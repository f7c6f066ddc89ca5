//! `keyvouch access` lists who can log in where, and `keyvouch explain` says why for one key.

use anyhow::{Context, Result, ensure};
use keylist::{Account, Name, PersonName};
use keyvouch_api::access::{Access, AccessFilter, Explanation, Question};

use crate::key_file;
use crate::key_file::KeyArgument;
use crate::keys::limits;
use crate::output::{Tabular, enum_name, or_dash, say};
use crate::session::Session;
use crate::time::relative;

/// List who can log in to which accounts, and the grant that allows each login
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch access --node web-1 --account root
  keyvouch access --person ann
  keyvouch access --cluster prod -o csv > review.csv")]
pub struct AccessCommand {
    #[arg(long)]
    cluster: Option<Name>,
    #[arg(long)]
    node: Option<Name>,
    #[arg(long)]
    person: Option<PersonName>,
    #[arg(long, value_name = "FINGERPRINT|FILE")]
    key: Option<String>,
    #[arg(long)]
    account: Option<Account>,
}

impl AccessCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { cluster, node, person, key, account } = self;
        let fingerprint = key.as_deref().map(key_file::fingerprint).transpose()?;
        let filter =
            AccessFilter { cluster, node, person, fingerprint, account, ..AccessFilter::default() };
        session.list::<Access>(&["access"], &filter, "No grant allows that.")
    }
}

impl Tabular for Access {
    const HEADER: &[&str] =
        &["CLUSTER", "ACCOUNT", "PERSON", "KEY", "GRANT", "TO", "EXPIRES", "TERMS"];

    fn row(&self) -> Vec<String> {
        cells![
            self.cluster,
            self.account,
            crate::grants::holder(&self.person, &None, &self.bot),
            self.fingerprint,
            self.grant,
            self.group
                .as_ref()
                .map_or_else(|| enum_name(self.via), |group| format!("group {group}")),
            relative(self.expires_at),
            limits(self.break_glass, &self.nodes, &self.options),
        ]
    }
}

/// Say why a node admits or refuses a key. Exits 1 if it refuses
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch explain core@web-1 ~/.ssh/id_ed25519.pub")]
pub struct ExplainCommand {
    #[arg(value_name = "ACCOUNT@NODE", value_parser = account_at_node)]
    target: (Account, Name),
    /// A public key or certificate file, or a fingerprint
    key: String,
    /// The node's cluster. Needed only if several clusters have a node of that name
    #[arg(long)]
    cluster: Option<Name>,
}

fn account_at_node(text: &str) -> Result<(Account, Name)> {
    let (account, node) = text.rsplit_once('@').context("write ACCOUNT@NODE")?;
    Ok((account.parse()?, node.parse()?))
}

impl ExplainCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let (account, node) = self.target;
        let mut question =
            Question { cluster: self.cluster, account: Some(account), ..Question::default() };
        match key_file::key_argument(&self.key)? {
            KeyArgument::Fingerprint(key) => question.fingerprint = Some(key),
            KeyArgument::Line(line) => question.public_key = Some(line),
        }
        let answer: Explanation =
            session.client()?.query(&["explain", node.as_str()], &question)?;
        session.print(&answer, describe)?;
        ensure!(answer.admitted, "the key is refused");
        Ok(())
    }
}

fn describe(answer: &Explanation) {
    let Explanation { fingerprint, account, node, cluster, reason, .. } = answer;
    say(format!("{fingerprint} as {account} on {node} in {cluster}: {reason}"));
    answer.lines.iter().for_each(|line| say(format!("  {line}")));
    if answer.behind {
        say(format!(
            "{node} is lagging: it has generation {}, not {}, and was last seen {}. It may decide otherwise until it refreshes.",
            or_dash(&answer.node_generation),
            answer.generation,
            relative(answer.last_seen),
        ));
    }
    if answer.expired {
        say(format!(
            "The list on {node} has expired: unless it reaches the service, it admits break-glass keys only."
        ));
    }
}
