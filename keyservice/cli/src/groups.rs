//! `keyvouch group`: manages groups and their members.

use std::collections::BTreeSet;

use anyhow::Result;
use keylist::{Name, Note, PersonName};
use keyvouch_api::people::{ChangeMembers, CreateGroup, DropGroup, Group, Person, PersonFilter};

use crate::effects::{DryRunArgs, ExpiryArgs};
use crate::output::{Tabular, count, fields, joined, say, titled_table, warn};
use crate::session::Session;
use crate::time::relative;

/// Manage groups of people
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch group create sre
  keyvouch group add-member sre ann bob
  keyvouch group add-member sre cy --ttl 14d
  keyvouch group set sre --from-provider site-reliability
  keyvouch person list --group sre")]
pub enum GroupCommand {
    /// Make a group
    Create { name: Name },
    /// List groups
    List,
    /// Show a group, with its members
    Show { name: Name },
    /// Say who decides a group's members
    #[command(group(clap::ArgGroup::new("decider").required(true)))]
    Set {
        name: Name,
        /// The identity provider: members are those whose groups claim has this value, and nobody else
        #[arg(long, group = "decider", value_name = "NAME")]
        from_provider: Option<Note>,
        /// The admins. The present members stay
        #[arg(long, group = "decider")]
        local: bool,
    },
    /// Put people in a group, or move the end of their membership
    AddMember {
        #[command(flatten)]
        members: MemberArgs,
        #[command(flatten)]
        expiry: ExpiryArgs,
    },
    /// Take people out of a group
    RemoveMember(MemberArgs),
    /// Remove a group, with its grants and roles
    Remove {
        name: Name,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
}

#[derive(clap::Args)]
pub struct MemberArgs {
    group: Name,
    #[arg(required = true, value_name = "PERSON")]
    people: Vec<PersonName>,
    #[command(flatten)]
    dry_run: DryRunArgs,
}

impl GroupCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let size =
            |group: &Group| format!("Group {} has {}.", group.name, count(group.members, "member"));
        let describe = |group: &Group| say(size(group));
        let change = |group: Name, dry_run: DryRunArgs, request| {
            let request = ChangeMembers { dry_run: dry_run.field(), ..request };
            dry_run.report(
                session,
                &session.client()?.patch(&["groups", group.as_str()], &request)?,
                size,
            )
        };
        match self {
            Self::Create { name } => session
                .print(&session.client()?.post(&["groups"], &CreateGroup { name })?, describe),
            Self::List => session.list::<Group>(
                &["groups"],
                &(),
                "No groups. Make one: keyvouch group create NAME",
            ),
            Self::Show { name } => {
                let group =
                    session.client()?.get::<serde_json::Value>(&["groups", name.as_str()])?;
                let members = members(session, &name)?;
                session.print(&group, |group| {
                    fields(group);
                    let row = |person: &Person| {
                        [person.row(), vec![relative(person.groups_until.get(&name).copied())]]
                            .concat()
                    };
                    let header = [Person::HEADER, &["MEMBERSHIP ENDS"]].concat();
                    titled_table("Members:", &header, members.iter().map(row));
                })
            }
            Self::Set { name, from_provider, .. } => {
                let client = session.client()?;
                let members = || {
                    members(session, &name)
                        .map(|all| BTreeSet::from_iter(all.into_iter().map(|person| person.name)))
                };
                let before = members()?;
                let from_provider = Some(from_provider.unwrap_or("".parse()?));
                let request = ChangeMembers { from_provider, ..ChangeMembers::default() };
                session.print(&client.patch(&["groups", name.as_str()], &request)?, describe)?;
                let after = members()?;
                if !before.is_subset(&after) {
                    warn(format!(
                        "the provider does not list these people, so they have left it: {}",
                        joined(before.difference(&after))
                    ));
                }
                Ok(())
            }
            Self::AddMember { members: MemberArgs { group, people: add, dry_run }, expiry } => {
                let ExpiryArgs { ttl, expires_at, .. } = expiry;
                let never_expires = expiry.never_expires();
                change(
                    group,
                    dry_run,
                    ChangeMembers {
                        add,
                        ttl,
                        expires_at,
                        never_expires,
                        ..ChangeMembers::default()
                    },
                )
            }
            Self::RemoveMember(MemberArgs { group, people: remove, dry_run }) => {
                change(group, dry_run, ChangeMembers { remove, ..ChangeMembers::default() })
            }
            Self::Remove { name, dry_run } => {
                let request = DropGroup { dry_run: dry_run.field() };
                let removed =
                    session.client()?.post(&["groups", name.as_str(), "remove"], &request)?;
                dry_run.report(session, &removed, |_: &Group| format!("Removed group {name}."))
            }
        }
    }
}

fn members(session: &Session, group: &Name) -> Result<Vec<Person>> {
    let filter = PersonFilter { group: Some(group.clone()), ..PersonFilter::default() };
    Ok(session.client()?.list(&["people"], &filter)?.items)
}

impl Tabular for Group {
    const HEADER: &[&str] = &["NAME", "MEMBERS", "DECIDED BY", "MADE"];

    fn row(&self) -> Vec<String> {
        let decider = match (&self.from_provider, &self.scim_id) {
            (Some(value), _) => format!("the provider's {value}"),
            (_, Some(_)) => "SCIM".into(),
            _ => self.owner.as_ref().map_or("admins".into(), |owner| format!("the source {owner}")),
        };
        cells![self.name, self.members, decider, relative(self.created_at)]
    }
}
