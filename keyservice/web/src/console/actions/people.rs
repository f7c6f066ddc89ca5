//! Forms that change a person: their name, their expiry and their groups, or that resume them.

use keylist::{PersonName, Time};
use keyvouch_api::effects::Effects;
use keyvouch_api::people::{ChangeMembers, ChangePerson, RenamePerson};
use keyvouch_core::access::effects::WithEffects;
use keyvouch_core::groups::ChangeGroup;
use keyvouch_core::people::EditPerson;
use keyvouch_core::people::renaming::GiveNewName;

use super::{Form, FormAction, Review, argument, cli_args, expiry_fields};
use crate::console::field::attach_to_field;
use crate::console::prelude::*;

/// A change to the person in the path.
pub trait PersonForm: 'static {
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
        req.actor.authorize(Action::ManagePeople)?;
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

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let Outcome { person, .. } = F::run(req, req.input.required("person")?, None).await?;
        Ok(Done::new(
            "Person changed",
            "Each node follows with its next list, and keeps to an expiry even offline.",
        )
        .link(format!("Back to {person}"), paths::person(&person)))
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

pub struct ResumeForm;

impl PersonForm for ResumeForm {
    async fn form(_: &ConsoleRequest, person: &PersonName) -> Result<Form> {
        Ok(Form {
            title: format!("Resume {person}"),
            intro: "Their keys, tokens and grants work again.",
            button_label: "Resume",
            fields: vec![Field::check("force", "Even if SCIM has deactivated them meanwhile")],
            cli_args: cli_args(&[&"person", &"resume", person]),
            ..Form::default()
        })
    }

    async fn run(
        req: &ConsoleRequest,
        person: PersonName,
        dry_run: Option<bool>,
    ) -> Result<Outcome> {
        let force = Some(req.input.has("force"));
        let request =
            ChangePerson { suspended: Some(false), force, dry_run, ..ChangePerson::default() };
        let changed = req.run(WithEffects(EditPerson(person.as_str(), request))).await?;
        let facts = until(Facts::default(), &person, changed.item.expires_at);
        Ok(Outcome { person, facts, effects: changed.effects })
    }
}
