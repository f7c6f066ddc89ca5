//! Forms that set or remove the identity provider, and that settle its refusal of many people.

use keyvouch_api::sso::{SetSso, Sso, parse_allow};
use keyvouch_core::sso::holding::{ConfirmRefusals, DismissRefusals};
use keyvouch_core::sso::settings::RemoveSso;

use super::{Form, FormAction, Review, cli_args};
use crate::console::field::Control;
use crate::console::input::words;
use crate::console::pages::sso::current;
use crate::console::prelude::*;

const PAGE: &str = "/console/sso";

pub struct SsoForm;

impl FormAction for SsoForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let old = current(req).await?.map(|sso| SetSso::from(sso.settings)).unwrap_or_default();
        let rules =
            old.allow.iter().flatten().flat_map(|(claim, values)| {
                values.iter().map(move |value| format!("{claim}={value}"))
            });
        Ok(Form {
            title: "Set the identity provider".into(),
            intro: "Make a confidential OpenID Connect client there, which returns to /console/sso/callback at this service's URL.",
            button_label: "Save and test",
            is_immediate: true,
            fields: vec![
                Field::line("issuer", "Issuer").hint("Such as https://example.okta.com.").required().first(Some(old.issuer)),
                Field::line("client_id", "Client id").required().first(Some(old.client_id)),
                Field::new(Control::Secret, "client_secret", "Client secret").hint("Empty keeps the present one.").without_flag(),
                Field::new(Control::Lines, "allow", "Let strangers in")
                    .hint("CLAIM=VALUE on each line, such as hd=example.com. Empty lets in only people who are linked, or whom SCIM made.")
                    .first(Some(Vec::from_iter(rules).join("\n"))),
                Field::line("login_claim", "Login claim").hint("The claim that gives a new person's account on nodes.").first(old.login_claim),
                Field::line("groups_claim", "Groups claim").hint("Empty means groups.").advanced().first(old.groups_claim),
                Field::new(Control::Words, "scopes", "Scopes").hint("Empty means the usual ones.").advanced().first(old.scopes.map(|scopes| scopes.join(" "))),
                Field::line("check_every", "Ask about each person every").hint("Empty means 15m.").advanced().first(old.check_every),
                Field::line("lease", "Lease").hint("How often someone must sign in, if the provider cannot be asked. Empty means 30d.").advanced().first(old.lease),
                Field::new(Control::Area, "ca", "Certificates").hint("In PEM, if the system does not trust the provider's.").advanced().first(old.ca),
            ],
            cli_args: cli_args(&[&"sso", &"set", &"--client-secret-file", &"FILE"]),
            cancel: PAGE.into(),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let input = &req.input;
        let rules = input.text("allow").lines().filter(|line| !line.trim().is_empty());
        let request = SetSso {
            issuer: input.required("issuer")?,
            client_id: input.required("client_id")?,
            client_secret: input.optional("client_secret")?,
            ca: input.optional("ca")?,
            scopes: input
                .has("scopes")
                .then(|| words(input.text("scopes")).map(Into::into).collect()),
            groups_claim: input.optional("groups_claim")?,
            login_claim: input.optional("login_claim")?,
            allow: Some(parse_allow(rules).map_err(|error| Error::invalid("allow", error))?),
            check_every: input.optional("check_every")?,
            lease: input.optional("lease")?,
        };
        let sso = req.run(request).await?;
        let (summary, warnings) = match req.app.test_sso(&req.actor).await {
            Ok(tested) => ("The provider answers, and accepts the client.", tested.warnings),
            Err(error) => ("Nobody can sign in with them yet.", vec![error.to_string()]),
        };
        let done =
            Done::new("Settings saved", summary).warnings(warnings).link("See the settings", PAGE);
        Ok(sso
            .redirect_uris
            .iter()
            .fold(done, |done, uri| done.text("Register this redirect URI at the provider", uri)))
    }
}

/// A form that has no fields, and so opens at its review.
fn question(req: &ConsoleRequest, title: &'static str, command: &str) -> Result<Form> {
    req.actor.authorize(Action::ManageSso)?;
    Ok(Form::removal(title, title, &[&"sso", &command], PAGE))
}

pub struct RemoveSsoForm;

impl FormAction for RemoveSsoForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        question(req, "Remove the identity provider", "remove")
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let Sso { settings, linked, held_back, .. } = req.app.sso(&req.actor).await?;
        Ok(Some(Review {
            summary: format!("Nobody can sign in through {} any more.", settings.issuer),
            advice: "People keep their keys and groups, and only SCIM or an admin will notice that one has left. Whoever is held back stays so until `keyvouch person unlink`.",
            facts: Facts::default().with("Linked", linked).with("Held back", held_back),
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveSso).await?;
        Ok(Done::shown_at("Provider removed", PAGE))
    }
}

pub struct ConfirmRefusalsForm;

impl FormAction for ConfirmRefusalsForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        question(req, "Confirm the refusals", "confirm")
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let Sso { refused, without_groups, .. } = req.app.sso(&req.actor).await?;
        Ok(Some(Review {
            summary: "The provider's word is acted on, and the connections of those who are held back end.".into(),
            advice: "Anyone who can still sign in there gets their access back with `keyvouch login --sso`.",
            facts: Facts::default().with("To be held back", refused.len()).with("To lose the provider's groups", without_groups.len()),
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(ConfirmRefusals).await?;
        Ok(Done::shown_at("Refusals confirmed", PAGE))
    }
}

pub struct DismissRefusalsForm;

impl FormAction for DismissRefusalsForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        question(req, "Dismiss the refusals", "dismiss")
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let Sso { refused, settings, .. } = req.app.sso(&req.actor).await?;
        Ok(Some(Review {
            summary: format!(
                "These people keep their access. They must sign in again within {}.",
                settings.lease
            ),
            advice: "The provider is not asked about them until then, so suspend any who have really left.",
            facts: Facts::default().with("People", refused.len()),
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(DismissRefusals).await?;
        Ok(Done::shown_at("Refusals dismissed", PAGE))
    }
}
