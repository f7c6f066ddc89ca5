//! `keyvouch group`.

use anyhow::Result;
use keylist::{Name, PersonName};
use keyvouch_api::Paging;
use keyvouch_api::people::{ChangeMembers, CreateGroup, Group};

use crate::Session;
use crate::output::{Tabular, count, relative, say};

/// Manage groups of people
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch group create sre
  keyvouch group add-member sre ann bob
  keyvouch person list --group sre")]
pub enum Command {
    /// Make a group
    Create { name: Name },
    /// List groups
    List,
    /// Show a group
    Show { name: Name },
    /// Put people in a group
    AddMember(Members),
    /// Take people out of a group
    RemoveMember(Members),
    /// Remove a group, with its grants and roles
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct Members {
    group: Name,
    #[arg(required = true, value_name = "PERSON")]
    people: Vec<PersonName>,
}

impl Command {
    pub fn run(self, session: &Session) -> Result<()> {
        let describe = |group: &Group| {
            say(format!("Group {} has {}.", group.name, count(group.members, "member")))
        };
        let change = |group: Name, add, remove| {
            let request = ChangeMembers { add, remove };
            session
                .print(&session.client()?.patch(&["groups", group.as_str()], &request)?, describe)
        };
        match self {
            Self::Create { name } => session
                .print(&session.client()?.post(&["groups"], &CreateGroup { name })?, describe),
            Self::List => session.list::<Group>(
                &["groups"],
                &Paging::default(),
                "No groups. Make one: keyvouch group create NAME",
            ),
            Self::Show { name } => session.show(&["groups", name.as_str()]),
            Self::AddMember(Members { group, people }) => change(group, people, Vec::new()),
            Self::RemoveMember(Members { group, people }) => change(group, Vec::new(), people),
            Self::Remove { name } => {
                session.remove(&["groups", name.as_str()], &format!("Removed group {name}."))
            }
        }
    }
}

impl Tabular for Group {
    const HEADER: &[&str] = &["NAME", "MEMBERS", "MADE"];

    fn row(&self) -> Vec<String> {
        cells![self.name, self.members, relative(Some(self.created_at))]
    }
}
