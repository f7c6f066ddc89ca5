//! `keyvouch short-grant`: lists and removes short grants.

use anyhow::Result;
use keylist::Name;
use keyvouch_api::ssh::ShortGrant;

use crate::output::{Tabular, enum_name, joined, or_dash};
use crate::session::Session;
use crate::time::relative;

/// List and remove the grants that `keyvouch ssh`, `tunnel` and `probe` have made
#[derive(clap::Subcommand)]
pub enum ShortGrantCommand {
    /// List short grants that have not expired
    List {
        /// [default: all that you may view]
        cluster: Option<Name>,
    },
    /// Show a short grant
    Show { cluster: Name, id: String },
    /// Remove a short grant
    Remove { cluster: Name, id: String },
}

impl ShortGrantCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { cluster } => session.list_in::<ShortGrant>(
                cluster,
                "short-grants",
                &(),
                "No short grant is in force. `keyvouch ssh NODE` makes one.",
            ),
            Self::Show { cluster, id } => {
                session.show(&["clusters", cluster.as_str(), "short-grants", &id])
            }
            Self::Remove { cluster, id } => session.remove(
                &["clusters", cluster.as_str(), "short-grants", &id],
                &format!("Removed short grant {id}."),
            ),
        }
    }
}

impl Tabular for ShortGrant {
    const HEADER: &[&str] = &["ID", "BY", "NODE", "ACCOUNT", "PURPOSE", "EXPIRES", "REASON"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            self.person.as_ref().map_or(&*self.created_by, |person| person.as_str()),
            self.node,
            self.account,
            joined(
                [enum_name(self.purpose), self.privileges.to_string()]
                    .iter()
                    .filter(|text| !text.is_empty())
            ),
            relative(self.expires_at),
            format!("{:.40}", or_dash(&self.reason)),
        ]
    }
}
