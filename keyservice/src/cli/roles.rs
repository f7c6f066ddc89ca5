//! `keyvouch role` and `keyvouch token`.

use anyhow::Result;
use keylist::{Name, Span};

use super::grants::{Holder, holder};
use super::output::{Tabular, note, relative, say};
use super::{Global, Session};
use crate::api::Paging;
use crate::api::roles::{AddRole, CreateToken, NewToken, Role, RoleBinding, Token};
use crate::data_dir::DataDir;

/// Give people and groups roles in the service itself
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch role add admin --person ann
  keyvouch role add operator --group sre --cluster prod")]
pub enum Roles {
    /// Give a person or a group a role
    Add {
        role: Role,
        #[command(flatten)]
        holder: Holder,
        /// [default: all clusters]
        #[arg(long)]
        cluster: Option<Name>,
    },
    /// List who holds which role
    List,
    /// Show one of those
    Show { id: String },
    /// Take a role away
    Remove { id: String },
}

/// Make API tokens, for programs
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch token create ci --role operator --cluster staging --ttl 90d > ci.token
  keyvouch token reset-admin --data-dir /var/lib/keyvouch-server")]
pub enum Tokens {
    /// Make a token, and print it alone on stdout
    Create {
        name: Name,
        #[arg(long)]
        role: Role,
        /// [default: all clusters]
        #[arg(long)]
        cluster: Option<Name>,
        /// [default: it does not expire]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Span>,
    },
    /// List tokens
    List,
    /// Show a token, without its secret
    Show { id: String },
    /// End a token
    Remove { id: String },
    /// On the service's host: replace admin.token, ending the one before
    ResetAdmin,
}

fn scope(cluster: &Option<Name>) -> &str {
    cluster.as_ref().map_or("(all)", Name::as_str)
}

impl Roles {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add { role, holder: Holder { person, group }, cluster } => {
                let added = session
                    .client()?
                    .post(&["roles"], &AddRole { person, group, role, cluster })?;
                session.print(&added, |RoleBinding { id, person, group, cluster, .. }| {
                    let scope = cluster
                        .as_ref()
                        .map_or("all clusters".into(), |name| format!("cluster {name}"));
                    say(format!(
                        "Gave {} the role {role} in {scope} ({id}).",
                        holder(person, group)
                    ));
                })
            }
            Self::List => session.list::<RoleBinding>(
                &["roles"],
                &Paging::default(),
                "No roles. Give one: keyvouch role add admin --person NAME",
            ),
            Self::Show { id } => session.show(&["roles", &id]),
            Self::Remove { id } => session.remove(&["roles", &id], &format!("Removed role {id}.")),
        }
    }
}

impl Tokens {
    pub(super) fn run(self, global: &Global) -> Result<()> {
        let session = || Session::open(global);
        match self {
            Self::Create { name, role, cluster, ttl } => {
                let session = session()?;
                let new = session
                    .client()?
                    .post(&["tokens"], &CreateToken { name, role, cluster, ttl })?;
                session.print(&new, |NewToken { details, token }| {
                    say(token);
                    note(format!(
                        "That is token {}, shown this once. It expires: {}.",
                        details.id,
                        relative(details.expires_at)
                    ));
                })
            }
            Self::List => session()?.list::<Token>(&["tokens"], &Paging::default(), "No tokens."),
            Self::Show { id } => session()?.show(&["tokens", &id]),
            Self::Remove { id } => {
                session()?.remove(&["tokens", &id], &format!("Ended token {id}."))
            }
            Self::ResetAdmin => {
                let file =
                    crate::host::reset_admin_token(&DataDir::locate(global.data_dir.as_deref())?)?;
                say(format!("The new admin token is in {}.", file.display()));
                Ok(())
            }
        }
    }
}

impl Tabular for RoleBinding {
    const HEADER: &[&str] = &["ID", "FOR", "ROLE", "CLUSTER", "GIVEN BY"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            holder(&self.person, &self.group),
            self.role,
            scope(&self.cluster),
            self.created_by
        ]
    }
}

impl Tabular for Token {
    const HEADER: &[&str] = &["ID", "NAME", "ROLE", "CLUSTER", "EXPIRES", "MADE BY"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            self.name,
            self.role,
            scope(&self.cluster),
            relative(self.expires_at),
            self.created_by
        ]
    }
}
