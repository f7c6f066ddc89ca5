//! `keyvouch role`: manages who is a viewer, an operator or an admin of the service.

use anyhow::Result;
use keylist::Name;
use keyvouch_api::roles::{AddRole, HeldRole, Role, RoleBinding};

use crate::grants::{HolderArgs, holder};
use crate::output::{Tabular, joined, say};
use crate::session::Session;

/// Give people, groups and bots roles in the service itself
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch role add admin --person ann
  keyvouch role add operator --group sre --cluster prod")]
pub enum RoleCommand {
    /// Give a person, a group or a bot a role
    Add {
        role: Role,
        #[command(flatten)]
        holder: HolderArgs,
        /// The cluster in which the role applies [default: all clusters]
        #[arg(long)]
        cluster: Option<Name>,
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
    joined(roles.iter().map(|HeldRole { role, cluster }| match cluster {
        Some(cluster) => format!("{role} in {cluster}"),
        None => role.to_string(),
    }))
}

pub fn scope(cluster: &Option<Name>) -> &str {
    cluster.as_ref().map_or("(all)", Name::as_str)
}

impl RoleCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add { role, holder: HolderArgs { person, group, bot }, cluster } => {
                let request = AddRole { person, group, bot, role, cluster };
                let added = session.client()?.post(&["roles"], &request)?;
                session.print(&added, |RoleBinding { id, person, group, bot, cluster, .. }| {
                    let holder = holder(person, group, bot);
                    let scope =
                        cluster.as_ref().map_or("all clusters".into(), |c| format!("cluster {c}"));
                    say(format!("Gave {holder} the role {role} in {scope} ({id})."));
                })
            }
            Self::List => session.list::<RoleBinding>(
                &["roles"],
                &(),
                "No roles. Give one: keyvouch role add admin --person NAME",
            ),
            Self::Show { id } => session.show(&["roles", &id]),
            Self::Remove { id } => session.remove(&["roles", &id], &format!("Removed role {id}.")),
        }
    }
}

impl Tabular for RoleBinding {
    const HEADER: &[&str] = &["ID", "FOR", "ROLE", "CLUSTER", "GIVEN BY"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            holder(&self.person, &self.group, &self.bot),
            self.role,
            scope(&self.cluster),
            self.created_by
        ]
    }
}
