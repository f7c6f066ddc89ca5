//! `keyvouch role`: manages who is a viewer, an operator or an admin of the service.

use anyhow::Result;
use keylist::Name;
use keyvouch_api::roles::{AddRole, HeldRole, Role, RoleBinding};

use crate::effects::{DryRunArgs, ExpiryArgs, until};
use crate::grants::HolderArgs;
use crate::holders::holder;
use crate::ids::id_of;
use crate::output::{Tabular, joined};
use crate::session::Session;
use crate::time::relative;

/// Give people, groups and bots roles in the service itself
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch role add admin --person ann
  keyvouch role add operator --group sre --cluster prod
  keyvouch role add viewer --person auditor --ttl 14d")]
pub enum RoleCommand {
    /// Give a person, a group or a bot a role, or move its end
    Add {
        role: Role,
        #[command(flatten)]
        holder: HolderArgs,
        /// The cluster in which the role applies [default: all clusters]
        #[arg(long)]
        cluster: Option<Name>,
        #[command(flatten)]
        expiry: ExpiryArgs,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// List who holds which role
    List,
    /// Show a role that someone holds
    Show { id: String },
    /// Take a role away
    Remove { id: String },
}

/// Formats roles as `admin`, or `operator in prod, viewer in test`.
pub fn format_roles(roles: &[HeldRole]) -> String {
    joined(roles.iter().map(|HeldRole { role, cluster, expires_at }| {
        let cluster = cluster.as_ref().map(|cluster| format!(" in {cluster}")).unwrap_or_default();
        format!("{role}{cluster}{}", ending(*expires_at))
    }))
}

fn ending(expires_at: Option<keylist::Time>) -> String {
    expires_at.map(|at| format!(" {}", until(Some(at)))).unwrap_or_default()
}

pub fn scope(cluster: &Option<Name>) -> &str {
    cluster.as_ref().map_or("(all)", Name::as_str)
}

impl RoleCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add {
                role,
                holder: HolderArgs { person, group, bot },
                cluster,
                expiry,
                dry_run,
            } => {
                let ExpiryArgs { ttl, expires_at, .. } = expiry;
                let never_expires = expiry.never_expires();
                let request = AddRole {
                    person,
                    group,
                    bot,
                    role,
                    cluster,
                    ttl,
                    expires_at,
                    never_expires,
                    dry_run: dry_run.field(),
                };
                let added = session.client()?.post(&["roles"], &request)?;
                dry_run.report(
                    session,
                    &added,
                    |RoleBinding { id, person, group, bot, cluster, expires_at, .. }| {
                        let holder = holder(person, group, bot);
                        let scope = cluster
                            .as_ref()
                            .map_or("all clusters".into(), |c| format!("cluster {c}"));
                        let id = if dry_run.field().is_some() {
                            String::new()
                        } else {
                            format!(" ({id})")
                        };
                        format!(
                            "Gave {holder} the role {role} in {scope}{}{id}.",
                            ending(*expires_at)
                        )
                    },
                )
            }
            Self::List => session.list::<RoleBinding>(
                &["roles"],
                &(),
                "No roles. Give one: keyvouch role add admin --person NAME",
            ),
            Self::Show { id } => {
                session.show(&["roles", &id_of::<RoleBinding>(session, &["roles"], id)?])
            }
            Self::Remove { id } => {
                let id = id_of::<RoleBinding>(session, &["roles"], id)?;
                session.remove(&["roles", &id], &format!("Removed role {id}."))
            }
        }
    }
}

impl Tabular for RoleBinding {
    const HEADER: &[&str] = &["ID", "FOR", "ROLE", "CLUSTER", "EXPIRES", "GIVEN BY"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            holder(&self.person, &self.group, &self.bot),
            self.role,
            scope(&self.cluster),
            relative(self.expires_at),
            self.created_by
        ]
    }
}
