//! Forms that change a person: their name, their expiry, and their groups and roles.

use keylist::{PersonName, Time};
use keyvouch_api::effects::Effects;
use keyvouch_api::people::{ChangeMembers, ChangePerson, RenamePerson};
use keyvouch_api::roles::{AddRole, Role};
use keyvouch_core::access::effects::WithEffects;
use keyvouch_core::groups::ChangeGroup;
use keyvouch_core::people::EditPerson;
use keyvouch_core::people::renaming::GiveNewName;

use super::{DonePage, Form, FormAction, Review, argument, cli_args, expiry_fields};
use crate::console::field::{Control, attach_to_field};
use crate::console::prelude::*;

/// A change to the person in the path.
pub trait PersonForm: 'static {
    const ACTION: Action<'static> = Action::ManagePeople;

    /// All of the form but `cancel`.
    fn form(req: &ConsoleRequest, person: &PersonName)
    -> impl Future<Output = Result<Form>> + Send;

    fn run(
        req: &ConsoleRequest,
        person: PersonName,
        dry_run: Option<bool>,
    ) -> impl Future<Output = Result<Outcome>> + Send;
}

pub struct Outcome {
    /// The person's name afterwards.
    person: PersonName,
    facts: Facts,
    effects: Option<Effects>,
}

impl<F: PersonForm> FormAction for F {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(F::ACTION)?;
        let person = req.app.person(&req.actor, req.input.text("person")).await?.name;
        Ok(Form { cancel: paths::person(&person), ..<F as PersonForm>::form(req, &person).await? })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let Outcome { facts, effects, .. } =
            F::run(req, req.input.required("person")?, Some(true)).await?;
        Ok(Some(
            Review { advice: "This is how it will be.", facts, ..Review::default() }
                .with_effects(effects),
        ))
    }

    async fn perform(req: &ConsoleRequest) -> PageResult {
        let Outcome { person, .. } = F::run(req, req.input.required("person")?, None).await?;
        let done = DonePage {
            title: "Person changed",
            summary: "Each node follows with its next list, and keeps to an expiry even offline."
                .into(),
            links: vec![(format!("Back to {person}"), paths::person(&person))],
            ..DonePage::default()
        };
        req.show(done.title, done)
    }
}

fn until(facts: Facts, person: &PersonName, expires_at: Option<Time>) -> Facts {
    facts.with("Person", person).expires(expires_at)
}

pub struct RenamePersonForm;

impl PersonForm for RenamePersonForm {
    async fn form(req: &ConsoleRequest, person: &PersonName) -> Result<Form> {
        Ok(Form {
            title: format!("Rename {person}"),
            intro: "Their keys, grants, groups and login name stay theirs.",
            button_label: "Rename",
            fields: vec![Field::line("name", "New name").required().without_flag()],
            cli_args: cli_args(&[&"person", &"rename", person, &argument(req, "name")]),
            ..Form::default()
        })
    }

    async fn run(
        req: &ConsoleRequest,
        person: PersonName,
        dry_run: Option<bool>,
    ) -> Result<Outcome> {
        let request = RenamePerson { name: req.input.required("name")?, dry_run };
        let changed = req.run(WithEffects(GiveNewName(person.as_str(), request))).await?;
        let facts = Facts::default()
            .with("Name", &changed.item.name)
            .maybe("Login name", changed.item.login);
        Ok(Outcome { person: changed.item.name, facts, effects: changed.effects })
    }
}

pub struct PersonExpiryForm;

impl PersonForm for PersonExpiryForm {
    async fn form(_: &ConsoleRequest, person: &PersonName) -> Result<Form> {
        Ok(Form {
            title: format!("Set when the access of {person} ends"),
            intro: "From then on, none of their keys, tokens or grants works.",
            button_label: "Set expiry",
            fields: expiry_fields(),
            cli_args: cli_args(&[&"person", &"set", person]),
            ..Form::default()
        })
    }

    async fn run(
        req: &ConsoleRequest,
        person: PersonName,
        dry_run: Option<bool>,
    ) -> Result<Outcome> {
        let request = ChangePerson {
            ttl: req.input.optional("ttl")?,
            expires_at: req.input.optional("expires_at")?,
            never_expires: Some(req.input.has("never_expires")),
            dry_run,
            ..ChangePerson::default()
        };
        let changed = req.run(WithEffects(EditPerson(person.as_str(), request))).await?;
        let facts = until(Facts::default(), &person, changed.item.expires_at);
        Ok(Outcome { person, facts, effects: changed.effects })
    }
}

pub struct MembershipForm;

impl PersonForm for MembershipForm {
    async fn form(req: &ConsoleRequest, person: &PersonName) -> Result<Form> {
        Ok(Form {
            title: format!("Add {person} to a group"),
            intro: "If they are a member already, this moves the end of their membership.",
            button_label: "Add to group",
            fields: [
                vec![Field::line("group", "Group").required().without_flag()],
                expiry_fields(),
            ]
            .concat(),
            cli_args: cli_args(&[&"group", &"add-member", &argument(req, "group"), person]),
            ..Form::default()
        })
    }

    async fn run(
        req: &ConsoleRequest,
        person: PersonName,
        dry_run: Option<bool>,
    ) -> Result<Outcome> {
        let group: keylist::Name = req.input.required("group")?;
        let request = ChangeMembers {
            add: vec![person.clone()],
            ttl: req.input.optional("ttl")?,
            expires_at: req.input.optional("expires_at")?,
            never_expires: Some(req.input.has("never_expires")),
            dry_run,
            ..ChangeMembers::default()
        };
        let present =
            req.app.person(&req.actor, person.as_str()).await?.groups_until.get(&group).copied();
        let given = request.ttl.map(|ttl| req.app.now() + ttl).or(request.expires_at);
        let expires_at = given.or(present.filter(|_| !req.input.has("never_expires")));
        let changed = req.run(WithEffects(ChangeGroup(group.as_str(), request))).await;
        let effects = changed.map_err(|error| attach_to_field("group", error))?.effects;
        Ok(Outcome {
            facts: until(Facts::default().with("Group", group), &person, expires_at),
            person,
            effects,
        })
    }
}

pub struct RoleForm;

const ROLES: [Role; 3] = [Role::Viewer, Role::Operator, Role::Admin];

impl PersonForm for RoleForm {
    const ACTION: Action<'static> = Action::OperateAnyCluster;

    async fn form(req: &ConsoleRequest, person: &PersonName) -> Result<Form> {
        let roles = ROLES.map(|role| (role.to_string(), role.to_string()));
        let own = vec![
            Field::new(Control::Choice(roles.into()), "role", "Role").without_flag(),
            Field::line("cluster", "Only in this cluster").hint("Empty means all clusters."),
        ];
        Ok(Form {
            title: format!("Give {person} a role"),
            intro: "If they have it already, this moves its end.",
            button_label: "Give role",
            fields: [own, expiry_fields()].concat(),
            cli_args: cli_args(&[&"role", &"add", &argument(req, "role"), &"--person", person]),
            ..Form::default()
        })
    }

    async fn run(
        req: &ConsoleRequest,
        person: PersonName,
        dry_run: Option<bool>,
    ) -> Result<Outcome> {
        let role = ROLES.into_iter().find(|role| role.to_string() == req.input.text("role"));
        let request = AddRole {
            person: Some(person.clone()),
            group: None,
            bot: None,
            role: role
                .ok_or_else(|| Error::invalid("role", "must be viewer, operator or admin"))?,
            cluster: req.input.optional("cluster")?,
            ttl: req.input.optional("ttl")?,
            expires_at: req.input.optional("expires_at")?,
            never_expires: Some(req.input.has("never_expires")),
            dry_run,
        };
        let changed = req.run(WithEffects(request)).await?;
        let (binding, _) = changed.item;
        let facts = Facts::default().with("Role", binding.role).maybe("Cluster", binding.cluster);
        Ok(Outcome {
            facts: until(facts, &person, binding.expires_at),
            person,
            effects: changed.effects,
        })
    }
}
