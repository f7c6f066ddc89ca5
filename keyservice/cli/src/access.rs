//! `keyvouch access` lists who can log in where, and `keyvouch explain` says why for one key.

use anyhow::{Context, Result, ensure};
use keylist::explain::GrantVerdict;
use keylist::{Account, Name, PersonName};
use keyvouch_api::access::{Access, AccessFilter, Explanation, Question, Via};
use keyvouch_api::approvals::approval_remark;

use crate::holders::{account, who};
use crate::ids::nothing_about;
use crate::key_search;
use crate::keys::limits;
use crate::output::{Tabular, count, joined, or_dash, say, table};
use crate::session::Session;
use crate::time::relative;

/// List who can get in where: by grant, role, key file, old list or open connection
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch access --node web-1 --account root
  keyvouch access --person ann
  keyvouch access --cluster prod --via key_file")]
pub struct AccessCommand {
    #[arg(long)]
    cluster: Option<Name>,
    #[arg(long)]
    node: Option<Name>,
    #[arg(long)]
    person: Option<PersonName>,
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// For root, also the ways into accounts from which sudo or a group leads there
    #[arg(long)]
    account: Option<Account>,
    /// Only this kind of way in
    #[arg(long, value_enum)]
    via: Option<Via>,
}

impl AccessCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { cluster, node, person, key, account, via } = self;
        let fingerprint = key_search::filter(session, key)?;
        let filter = AccessFilter {
            cluster,
            node,
            person,
            fingerprint,
            account,
            via,
            ..AccessFilter::default()
        };
        let empty = "The service knows of no such way in.";
        let empty = || nothing_about(session, filter.person.as_ref(), empty);
        session.list_or_else::<Access>(&["access"], &filter, empty)
    }
}

impl Tabular for Access {
    const HEADER: &[&str] =
        &["CLUSTER", "ACCOUNT", "WHO", "KEY", "VIA", "GRANT", "NODES", "EXPIRES", "TERMS"];

    fn row(&self) -> Vec<String> {
        let terms = [
            Some(limits(self.break_glass, &self.nodes, &self.options)).filter(|text| text != "-"),
            self.max_ttl.map(|most| format!("{most} at a time")),
            self.tasks_only.then(|| "tasks only".into()),
            approval_remark(&self.approvers, &self.approvals),
            self.source.clone(),
            (!self.privileges.is_empty()).then(|| joined(&self.privileges)),
            self.account_problems.first().filter(|_| self.dormant.is_none()).cloned(),
            self.dormant.as_ref().map(|why| format!("not now: {why}")),
        ];
        cells![
            self.cluster,
            account(&self.account, self.to_root),
            who(&self.person, &self.bot, &self.token),
            or_dash(&self.fingerprint),
            self.kind(),
            or_dash(&self.grant.as_ref().or(self.binding.as_ref())),
            self.node.as_ref().map_or_else(|| count(self.nodes_matched, "node"), Name::to_string),
            relative(self.expires_at),
            joined(terms.into_iter().flatten()),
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
    /// A public key or certificate or its file, a fingerprint, or a log line with one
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
        let (fingerprint, public_key) = key_search::find(session, &self.key, false)?.fields();
        let question =
            Question { cluster: self.cluster, account: Some(account), fingerprint, public_key };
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
    answer.lines.iter().filter(|_| answer.admitted).for_each(|line| say(format!("  {line}")));
    let verdict = |grant: &GrantVerdict| {
        cells![grant.grant, grant.account, grant.refusal.as_deref().unwrap_or("it holds")]
    };
    if answer.grants.len() > 1 {
        table(&["GRANT", "ACCOUNT", "VERDICT"], answer.grants.iter().map(verdict));
    }
    if !answer.sshd_checks.is_empty() {
        say("sshd will still check:");
        answer.sshd_checks.iter().for_each(|check| say(format!("  {check}")));
    }
    answer.caveats.iter().for_each(|caveat| say(format!("But {caveat}.")));
    if answer.behind && !answer.expired {
        say(format!(
            "{node} is lagging: it has generation {}, not {}, and was last seen {}.",
            or_dash(&answer.node_generation),
            answer.generation,
            relative(answer.last_seen),
        ));
    }
}
