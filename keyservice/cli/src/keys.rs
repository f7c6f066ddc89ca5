//! `keyvouch key`: manages grants to single keys.

use std::path::PathBuf;

use anyhow::Result;
use keylist::{Account, Name, Note, PersonName, Selector, Span, Time};
use keyvouch_api::grants::ChangeGrant;
use keyvouch_api::keys::{AddKey, AddKeys, AddedKey, AddedKeys, KeyFilter, KeyGrant};

use crate::effects::{DryRunArgs, ExpiryArgs, until};
use crate::ids::{Named, id_of};
use crate::key_file;
use crate::key_search;
use crate::output::{Tabular, count, ellipsized, joined, or_dash, say, warn};
use crate::session::Session;
use crate::time::{relative, timestamp};

/// Let single keys into a cluster
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch key add prod --account core --person ann ann.pub
  keyvouch key add prod --account deploy --options 'restrict,command=\"/bin/deploy\"' --nodes role=web ci.pub
  keyvouch key add prod --account root --break-glass safe.pub
  keyvouch key set prod g_5f0c8e1a9b3d7246 --ttl 1h
  keyvouch key list prod --unused-for 90d")]
pub enum KeyCommand {
    /// Let a key into an account
    Add(AddKeyArgs),
    /// List key grants
    List {
        /// [default: all that you may view]
        cluster: Option<Name>,
        #[arg(long)]
        account: Option<Account>,
        #[arg(long)]
        person: Option<PersonName>,
        #[arg(long, value_name = "KEY")]
        key: Option<String>,
        /// Only grants that are at least this old and are known to have had no login for this long
        #[arg(long, value_name = "DURATION")]
        unused_for: Option<Span>,
    },
    /// Show a key grant
    Show { cluster: Name, id: String },
    /// Change a key grant's expiry, nodes, options or reason
    Set(SetGrantArgs),
    /// Remove a key grant. For a key that must never work again, use `keyvouch revoke`
    Remove { cluster: Name, id: String },
}

#[derive(clap::Args)]
pub struct AddKeyArgs {
    cluster: Name,
    /// A public key, a file of them, or `-` for standard input
    file: PathBuf,
    /// The account (login name) on the nodes
    #[arg(long, allow_hyphen_values = true)]
    account: Account,
    /// Attribute the key to this person, which gives no further access
    #[arg(long)]
    person: Option<PersonName>,
    #[command(flatten)]
    grant_args: GrantArgs,
}

/// The limits that every kind of grant can have.
#[derive(clap::Args)]
pub struct GrantArgs {
    /// How long the grant lasts, such as 8h
    #[arg(long, value_name = "DURATION", conflicts_with = "expires_at")]
    pub ttl: Option<Span>,
    /// When the grant ends, such as 2030-01-31T18:00:00Z, or as this date begins in UTC
    #[arg(long, value_name = "TIME")]
    pub expires_at: Option<Time>,
    /// sshd options for the key, written as in authorized_keys
    #[arg(long)]
    pub options: Option<String>,
    /// Limit the grant to these nodes, such as role=worker,zone!=b or name=web-1
    #[arg(long, value_name = "SELECTOR")]
    pub nodes: Option<Selector>,
    /// Keep the grant working on a node that was removed or whose list has expired
    #[arg(long)]
    pub break_glass: bool,
    /// The reason, for the audit trail. Nodes never see it
    #[arg(long)]
    pub reason: Option<Note>,
    /// Grant even if a `!=` term of --nodes keeps no node out, or an older grant outlasts this one
    #[arg(long)]
    pub force: bool,
}

/// New terms for a grant of either kind.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true).args(["ttl", "expires_at", "never_expires"])))]
pub struct SetGrantArgs {
    cluster: Name,
    id: String,
    #[command(flatten)]
    expiry: ExpiryArgs,
    /// Limit the grant to these nodes, such as role=worker,zone!=b or name=web-1
    #[arg(long, group = "change", value_name = "SELECTOR")]
    nodes: Option<Selector>,
    /// Take its limit to some nodes away
    #[arg(long, group = "change", conflicts_with = "nodes")]
    all_nodes: bool,
    /// sshd options, in place of all that it has
    #[arg(long, group = "change", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    options: Option<String>,
    /// Take its options away
    #[arg(long, group = "change", conflicts_with = "options")]
    no_options: bool,
    /// The reason, for the audit trail
    #[arg(long, group = "change")]
    reason: Option<Note>,
    /// Change it even if a `!=` term of --nodes keeps no node out, or nodes lose their last break-glass key
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
}

impl SetGrantArgs {
    /// `reach` gives a grant's number of nodes and its expiry.
    pub fn run<G: serde::Serialize + Named>(
        self,
        session: &Session,
        listing: &str,
        reach: fn(&G) -> (Option<u64>, Option<Time>),
    ) -> Result<()> {
        let request = ChangeGrant {
            ttl: self.expiry.ttl,
            expires_at: self.expiry.expires_at,
            never_expires: self.expiry.never_expires(),
            nodes: self.nodes,
            all_nodes: Some(self.all_nodes),
            options: self.options.or(self.no_options.then(String::new)),
            reason: self.reason,
            force: Some(self.force),
            dry_run: self.dry_run.field(),
        };
        let id = id_of::<G>(session, &["clusters", self.cluster.as_str(), listing], self.id)?;
        let changed = session
            .client()?
            .patch(&["clusters", self.cluster.as_str(), listing, &id], &request)?;
        self.dry_run.report(session, &changed, |grant| {
            let (nodes, expires_at) = reach(grant);
            format!("Grant {id} holds on {}, {}.", matched(nodes), until(expires_at))
        })
    }
}

impl KeyCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add(add) => add.run(session),
            Self::List { cluster, account, person, key, unused_for } => {
                let fingerprint = key_search::filter(session, key)?;
                let is_filtered = account.is_some()
                    || person.is_some()
                    || fingerprint.is_some()
                    || unused_for.is_some();
                let hint = "No keys. Add one: keyvouch key add CLUSTER --account ACCOUNT KEY.pub";
                let empty = if is_filtered { "No such keys." } else { hint };
                let filter =
                    KeyFilter { account, person, fingerprint, unused_for, ..KeyFilter::default() };
                session.list_in::<KeyGrant>(cluster, "keys", &filter, empty)
            }
            Self::Show { cluster, id } => {
                let id = id_of::<KeyGrant>(session, &["clusters", cluster.as_str(), "keys"], id)?;
                session.show(&["clusters", cluster.as_str(), "keys", &id])
            }
            Self::Set(args) => args
                .run(session, "keys", |grant: &KeyGrant| (grant.nodes_matched, grant.expires_at)),
            Self::Remove { cluster, id } => {
                let id = id_of::<KeyGrant>(session, &["clusters", cluster.as_str(), "keys"], id)?;
                session.remove(
                    &["clusters", cluster.as_str(), "keys", &id],
                    &format!("Removed grant {id}."),
                )
            }
        }
    }
}

impl AddKeyArgs {
    fn run(self, session: &Session) -> Result<()> {
        let GrantArgs { ttl, expires_at, options, nodes, break_glass, reason, force } =
            self.grant_args;
        let request = |public_key| AddKey {
            account: self.account.clone(),
            public_key,
            person: self.person.clone(),
            options: options.clone(),
            nodes: nodes.clone(),
            ttl,
            expires_at,
            break_glass: Some(break_glass),
            reason: reason.clone(),
            note: None,
            force: force.then_some(true),
        };
        let keys: Vec<_> = key_file::lines(&self.file)?.into_iter().map(request).collect();
        let client = session.client()?;
        let cluster = self.cluster.as_str();
        if let [key] = &keys[..] {
            return session.print(&client.post(&["clusters", cluster, "keys"], key)?, describe);
        }
        let added = client
            .post(&["clusters", cluster, "keys", "batch"], &AddKeys { keys, dry_run: false })?;
        session.print(&added, |added: &AddedKeys| added.items.iter().for_each(describe))
    }
}

fn describe(AddedKey { grant, created, renewed_from, warnings }: &AddedKey) {
    let verb = if *created { "may now" } else { "could already" };
    let KeyGrant { id, fingerprint, account, expires_at, .. } = grant;
    let until = expires_at.map(|at| format!(" until {}", timestamp(at))).unwrap_or_default();
    let nodes = matched(grant.nodes_matched);
    say(format!("{fingerprint} {verb} log in as {account} on {nodes}{until} (grant {id})."));
    say_renewal(*renewed_from, *expires_at);
    warnings.iter().for_each(warn);
}

pub fn matched(nodes: Option<u64>) -> String {
    count(nodes.unwrap_or_default(), "node")
}

pub fn say_renewal(from: Option<Time>, to: Option<Time>) {
    if let Some((from, to)) = from.zip(to) {
        say(format!("Renewed it: its end moves from {} to {}.", timestamp(from), timestamp(to)));
    }
}

/// Formats a grant's break-glass flag, node selector and options as one table cell.
pub fn limits(
    break_glass: bool,
    nodes: &Option<Selector>,
    options: &Option<keylist::Options>,
) -> String {
    let nodes = nodes.as_ref().map(|nodes| format!("on {nodes}"));
    let options = options.as_ref().map(|options| ellipsized(options.as_str(), 48));
    joined([break_glass.then(|| "break-glass".into()), nodes, options].into_iter().flatten())
}

impl Tabular for KeyGrant {
    const HEADER: &[&str] = &[
        "ID",
        "ACCOUNT",
        "FINGERPRINT",
        "PERSON",
        "NODES",
        "EXPIRES",
        "LAST USED",
        "TERMS",
        "NOTE",
    ];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            self.account,
            self.fingerprint,
            or_dash(&self.person),
            if self.refused.is_some() { "refused".into() } else { or_dash(&self.nodes_matched) },
            relative(self.ends_at()),
            relative(self.last_used_at),
            limits(self.break_glass, &self.nodes, &self.options),
            format!("{:.40}", or_dash(&self.note)),
        ]
    }
}
