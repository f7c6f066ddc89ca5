//! `keyvouch group`: manages groups and their members.

use anyhow::Result;
use keylist::{Name, PersonName};
use keyvouch_api::people::{ChangeMembers, CreateGroup, Group};

use crate::output::{Tabular, count, say};
use crate::session::Session;
use crate::time::relative;

/// Manage groups of people
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch group create sre
  keyvouch group add-member sre ann bob
  keyvouch person list --group sre")]
pub enum GroupCommand {
    /// Make a group
    Create { name: Name },
    /// List groups
    List,
    /// Show a group
    Show { name: Name },
    /// Put people in a group
    AddMember(MemberArgs),
    /// Take people out of a group
    RemoveMember(MemberArgs),
    /// Remove a group, with its grants and roles
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct MemberArgs {
    group: Name,
    #[arg(required = true, value_name = "PERSON")]
    people: Vec<PersonName>,
}

impl GroupCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let describe = |group: &Group| {
            say(format!("Group {} has {}.", group.name, count(group.members, "member")))
        };
        let change = |group: Name, add, remove| {
            let path = ["groups", group.as_str()];
            let group = session.client()?.patch(&path, &ChangeMembers { add, remove })?;
            session.print(&group, describe)
        };
        match self {
            Self::Create { name } => session
                .print(&session.client()?.post(&["groups"], &CreateGroup { name })?, describe),
            Self::List => session.list::<Group>(
                &["groups"],
                &(),
                "No groups. Make one: keyvouch group create NAME",
            ),
            Self::Show { name } => session.show(&["groups", name.as_str()]),
            Self::AddMember(MemberArgs { group, people }) => change(group, people, Vec::new()),
            Self::RemoveMember(MemberArgs { group, people }) => change(group, Vec::new(), people),
            Self::Remove { name } => {
                session.remove(&["groups", name.as_str()], &format!("Removed group {name}."))
            }
        }
    }
}

impl Tabular for Group {
    const HEADER: &[&str] = &["NAME", "MEMBERS", "MADE"];

    fn row(&self) -> Vec<String> {
        cells![self.name, self.members, relative(self.created_at)]
    }
}
