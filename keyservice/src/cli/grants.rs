//! `keyvouch grant`.

use anyhow::Result;
use keylist::{Account, Name, PersonName};

use super::Session;
use super::keys::{Terms, limits};
use super::output::{Tabular, count, or_dash, relative, say, warn};
use crate::api::grants::{AddGrant, AddedGrant, GrantFilter, TeamGrant};

/// Let people and groups into a cluster
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch grant add prod --group sre --account core
  keyvouch grant add prod --group devs --own-account --nodes role=worker
  keyvouch grant add prod --person ann --account root --ttl 8h --reason 'kernel upgrade'")]
pub enum Command {
    /// Let a person's or a group's registered keys into an account
    Add {
        cluster: Name,
        #[command(flatten)]
        holder: Holder,
        /// The login name
        #[arg(long, allow_hyphen_values = true, required_unless_present = "own_account")]
        account: Option<Account>,
        /// Each person into the account that bears their own login name
        #[arg(long, conflicts_with = "account")]
        own_account: bool,
        #[command(flatten)]
        terms: Terms,
    },
    /// List a cluster's grants to people and groups
    List {
        cluster: Name,
        #[arg(long)]
        person: Option<PersonName>,
        #[arg(long)]
        group: Option<Name>,
    },
    /// Show a grant
    Show { cluster: Name, id: String },
    /// Remove a grant
    Remove { cluster: Name, id: String },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Holder {
    #[arg(long)]
    pub person: Option<PersonName>,
    #[arg(long)]
    pub group: Option<Name>,
}

/// `ann`, or `group sre`.
pub fn holder(person: &Option<PersonName>, group: &Option<Name>) -> String {
    group.as_ref().map_or_else(|| or_dash(person), |group| format!("group {group}"))
}

fn account(grant: &TeamGrant) -> &str {
    grant.account.as_ref().map_or("(their own)", Account::as_str)
}

impl Command {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add {
                cluster,
                holder: Holder { person, group },
                account,
                own_account,
                terms,
            } => {
                let Terms { ttl, expires_at, options, nodes, break_glass, reason } = terms;
                let (own_account, break_glass) = (Some(own_account), Some(break_glass));
                let request = AddGrant {
                    person,
                    group,
                    account,
                    own_account,
                    options,
                    nodes,
                    ttl,
                    expires_at,
                    break_glass,
                    reason,
                };
                session.print(
                    &session.client()?.post(&["clusters", cluster.as_str(), "grants"], &request)?,
                    describe,
                )
            }
            Self::List { cluster, person, group } => {
                let empty = format!(
                    "No such grants. Add one: keyvouch grant add {cluster} --group GROUP --account ACCOUNT"
                );
                let filter = GrantFilter { person, group, ..GrantFilter::default() };
                session.list::<TeamGrant>(
                    &["clusters", cluster.as_str(), "grants"],
                    &filter,
                    &empty,
                )
            }
            Self::Show { cluster, id } => {
                session.show(&["clusters", cluster.as_str(), "grants", &id])
            }
            Self::Remove { cluster, id } => session.remove(
                &["clusters", cluster.as_str(), "grants", &id],
                &format!("Removed grant {id}."),
            ),
        }
    }
}

fn describe(AddedGrant { grant, keys, warnings, .. }: &AddedGrant) {
    let (holder, keys) = (holder(&grant.person, &grant.group), count(*keys, "key"));
    say(format!(
        "Grant {} is for {holder}, account {}; it covers {keys}.",
        grant.id,
        account(grant)
    ));
    warn(warnings);
}

impl Tabular for TeamGrant {
    const HEADER: &[&str] = &["ID", "FOR", "ACCOUNT", "EXPIRES", "LAST USED", "TERMS", "REASON"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            holder(&self.person, &self.group),
            account(self),
            relative(self.expires_at),
            relative(self.last_used_at),
            limits(self.break_glass, &self.nodes, &self.options),
            format!("{:.40}", or_dash(&self.reason)),
        ]
    }
}
