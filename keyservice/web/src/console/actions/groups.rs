//! Forms that make and remove a group, and that change who is in it.

use keyvouch_api::people::{ChangeMembers, CreateGroup, Group};
use keyvouch_core::groups::{ChangeGroup, RemoveGroup};

use super::{Form, FormAction, Review, argument, cli_args, expiry_fields};
use crate::console::field::{Control, attach_to_field};
use crate::console::prelude::*;

const LIST: &str = "/console/groups";

async fn load(req: &ConsoleRequest) -> Result<Group> {
    req.actor.authorize(Action::ManagePeople)?;
    req.app.group(&req.actor, req.input.text("group")).await
}

pub struct GroupForm;

impl FormAction for GroupForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManagePeople)?;
        Ok(Form {
            title: "New group".into(),
            intro: "A group opens nothing until it has a grant or a role.",
            button_label: "Create group",
            is_immediate: true,
            fields: vec![
                Field::line("name", "Name").hint("Such as sre.").required().without_flag(),
            ],
            cli_args: cli_args(&[&"group", &"create", &argument(req, "name")]),
            cancel: LIST.into(),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let group = req.run(CreateGroup { name: req.input.required("name")? }).await?;
        Ok(Done::shown_at("Group made", paths::group(group.name)))
    }
}

/// A change to who is in the group in the path.
pub trait MembersChange: 'static {
    /// The field that an error is shown at, if it names none.
    const FIELD: &str;

    /// All of the form but `cancel`.
    fn form(req: &ConsoleRequest, group: Group) -> Form;
    fn request(req: &ConsoleRequest) -> Result<ChangeMembers>;
}

pub struct MembersForm<C>(C);

impl<C: MembersChange> FormAction for MembersForm<C> {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let group = load(req).await?;
        Ok(Form { cancel: paths::group(&group.name), ..C::form(req, group) })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let previewed =
            Review::of(req, ChangeGroup(req.input.text("group"), C::request(req)?)).await;
        let (group, review) = previewed.map_err(|error| attach_to_field(C::FIELD, error))?;
        let summary = format!("{} will have {}.", group.name, show::count(group.members, "member"));
        Ok(Some(Review { summary, ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let group = req.run(ChangeGroup(req.input.text("group"), C::request(req)?)).await?;
        Ok(Done::shown_at("Group changed", paths::group(group.name)))
    }
}

pub struct AddMembers;

impl MembersChange for AddMembers {
    const FIELD: &str = "people";

    fn form(req: &ConsoleRequest, Group { name, .. }: Group) -> Form {
        let people = Field::new(Control::Lines, "people", "People").hint("One name on each line.");
        let mut cli_args = cli_args(&[&"group", &"add-member", &name]);
        cli_args.extend(
            argument(req, "people")
                .lines()
                .map(|line| line.trim().to_owned())
                .filter(|name| !name.is_empty()),
        );
        Form {
            title: format!("Add members to {name}"),
            intro: "For someone who is a member already, this moves the end of their membership.",
            button_label: "Add members",
            fields: [vec![people.required().without_flag()], expiry_fields()].concat(),
            cli_args,
            ..Form::default()
        }
    }

    fn request(ConsoleRequest { input, .. }: &ConsoleRequest) -> Result<ChangeMembers> {
        input.required::<String>("people")?;
        Ok(ChangeMembers {
            add: input.each_line("people", str::parse)?,
            ttl: input.optional("ttl")?,
            expires_at: input.optional("expires_at")?,
            never_expires: input.has("never_expires").then_some(true),
            ..ChangeMembers::default()
        })
    }
}

pub struct RemoveMember;

impl MembersChange for RemoveMember {
    const FIELD: &str = "person";

    fn form(req: &ConsoleRequest, Group { name, .. }: Group) -> Form {
        let person = keylist::printable(req.input.text("person"));
        Form::removal(
            format!("Take {person} out of {name}"),
            "Take out",
            &[&"group", &"remove-member", &name, &person],
            "",
        )
    }

    fn request(req: &ConsoleRequest) -> Result<ChangeMembers> {
        Ok(ChangeMembers {
            remove: vec![req.input.required("person")?],
            ..ChangeMembers::default()
        })
    }
}

pub struct SetDecider;

impl MembersChange for SetDecider {
    const FIELD: &str = "from_provider";

    fn form(req: &ConsoleRequest, Group { name, from_provider, .. }: Group) -> Form {
        let claim = Field::line("from_provider", "The identity provider's group")
            .hint("Its members are this group's, and nobody else. Empty means that admins decide.");
        let mut cli_args = cli_args(&[&"group", &"set", &name]);
        let is_local =
            !req.input.has("from_provider") && (req.input.is_sent || from_provider.is_none());
        cli_args.extend(is_local.then(|| "--local".into()));
        Form {
            title: format!("Say who decides the members of {name}"),
            button_label: "Set",
            fields: vec![claim.first(from_provider)],
            cli_args,
            ..Form::default()
        }
    }

    fn request(req: &ConsoleRequest) -> Result<ChangeMembers> {
        let value = req
            .input
            .text("from_provider")
            .parse()
            .map_err(|error| Error::invalid(Self::FIELD, error))?;
        Ok(ChangeMembers { from_provider: Some(value), ..ChangeMembers::default() })
    }
}

pub struct RemoveGroupForm;

impl FormAction for RemoveGroupForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let name = load(req).await?.name;
        Ok(Form::removal(
            format!("Remove the group {name}"),
            "Remove",
            &[&"group", &"remove", &name],
            paths::group(&name),
        ))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (group, review) = Review::of(req, RemoveGroup(req.input.text("group"))).await?;
        let summary = format!(
            "Its grants and roles go with it. It has {}.",
            show::count(group.members, "member")
        );
        Ok(Some(Review { summary, ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveGroup(req.input.text("group"))).await?;
        Ok(Done::new("Group removed", "Each node follows with its next list.")
            .link("Back to the groups", LIST))
    }
}
