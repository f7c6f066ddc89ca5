//! Forms that invite a person, and withdraw an invitation.

use keyvouch_api::sign_ins::{Invitation, Invite, NewInvitation};
use keyvouch_core::sign_ins::RemoveInvitation;

use super::{Form, FormAction, Review, argument, cli_args};
use crate::console::field::{Control, attach_to_field};
use crate::console::prelude::*;

const LIST: &str = "/console/invitations";

pub struct InvitationForm;

impl InvitationForm {
    fn request(ConsoleRequest { input, .. }: &ConsoleRequest) -> Result<Invite> {
        Ok(Invite {
            person: input.required("person")?,
            ttl: input.optional("ttl")?,
            login: input.optional("login")?,
            groups: input.each_word("group", str::parse)?,
            existing: Some(input.has("existing")),
            force: None,
        })
    }

    fn reword(error: Error) -> Error {
        match error.code {
            _ if error.is_about("existing") => {
                error.hint("if it is for that person, tick this, and else choose another name")
            }
            Code::Conflict if error.is_about("login") => error.hint("choose another"),
            _ => error,
        }
    }
}

impl FormAction for InvitationForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManagePeople)?;
        Ok(Form {
            title: "Invite a person".into(),
            intro: "An invitation lets its holder register one key as that person, with all their access.",
            button_label: "Make invitation",
            fields: vec![
                Field::line("person", "Name")
                    .hint("A login name or an e-mail address.")
                    .required()
                    .without_flag(),
                Field::new(Control::Words, "group", "Groups")
                    .hint("To put them in, such as sre, oncall."),
                Field::line("login", "Login name")
                    .hint("Their own account on nodes. Empty means their name."),
                Field::line("ttl", "Expires after").hint("7d at most. Empty means 24h."),
                Field::check("existing", "It is for someone who has a key already")
                    .hint("Whoever uses the invitation gets all of that person's access."),
            ],
            cli_args: cli_args(&[&"person", &"invite", &argument(req, "person")]),
            cancel: "/console/people".into(),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let request = Self::request(req)?;
        for group in &request.groups {
            req.app
                .group(&req.actor, group.as_str())
                .await
                .map_err(|error| attach_to_field("group", error))?;
        }
        let (NewInvitation { invitation, warnings, .. }, effects) =
            Review::of(req, request.clone()).await.map_err(Self::reword)?;
        let mut facts = Facts::default()
            .with("Person", &invitation.person)
            .expires(Some(invitation.expires_at));
        let known = req.app.person(&req.actor, invitation.person.as_str()).await.ok();
        let groups = request.groups.iter().chain(known.iter().flat_map(|person| &person.groups));
        for group in std::collections::BTreeSet::from_iter(groups) {
            facts = facts.groups_holdings(group, req.app.group_holdings(&req.actor, group).await?);
        }
        let mut review =
            Review { advice: "Whoever uses the invitation becomes this person.", facts, ..effects };
        review.warnings.extend(warnings);
        if known.is_some() {
            let filter =
                AccessFilter { person: Some(invitation.person), ..AccessFilter::default() };
            review.access.push((
                "Access that they have already",
                req.app.access(&req.actor, filter).await?.items,
            ));
        }
        Ok(Some(review))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let made = req.run(Self::request(req)?).await.map_err(Self::reword)?;
        let Invitation { person, expires_at, .. } = made.invitation;
        Ok(Done::new("Invitation made", format!("It expires {}.", show::relative(&expires_at)))
            .secret("Send it to them in private", made.token)
            .text("They paste it at", format!("{}{}", req.audience, paths::SIGN_IN))
            .link(format!("See {person}"), paths::person(&person))
            .warnings(made.warnings))
    }
}

pub struct WithdrawInvitationForm;

impl FormAction for WithdrawInvitationForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let Invitation { id, person, .. } =
            req.app.invitation(&req.actor, req.input.text("id")).await?;
        Ok(Form::removal(
            format!("Withdraw the invitation of {person}"),
            "Withdraw",
            &[&"invitation", &"remove", &id],
            LIST,
        ))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let invitation = req.app.invitation(&req.actor, req.input.text("id")).await?;
        Ok(Some(Review {
            advice: "Nobody can register a key with it any more. The person stays, with their keys and with any groups that the invitation put them in.",
            facts: Facts::default()
                .with("Person", &invitation.person)
                .expires(Some(invitation.expires_at)),
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveInvitation(req.input.text("id"))).await?;
        Ok(Done::new("Invitation withdrawn", "It no longer works.")
            .link("See the invitations", LIST))
    }
}
