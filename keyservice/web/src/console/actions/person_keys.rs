//! Forms that register and remove a person's keys. Users manage their own, and admins anyone's.

use keylist::Fingerprint;
use keyvouch_api::access::{AccessFilter, Via};
use keyvouch_api::people::{Person, RegisterKey};
use keyvouch_api::sign_ins::REGISTER;
use keyvouch_core::people::keys::{AddPersonKey, RemovePersonKey};

use super::{Form, FormAction, Review, cli_args};
use crate::console::key_proof;
use crate::console::key_proof::KeyChallenge;
use crate::console::prelude::*;

fn is_own(req: &ConsoleRequest) -> bool {
    req.actor.is(req.input.text("person"))
}

/// Loads the person that the URL names, after checking that the user may change their keys.
async fn load_person(req: &ConsoleRequest) -> Result<Person> {
    req.actor.authorize(Action::ActFor(req.input.text("person")))?;
    req.app.person(&req.actor, req.input.text("person")).await
}

fn person_flag(req: &ConsoleRequest) -> Vec<String> {
    Vec::from_iter((!is_own(req)).then(|| format!("--person={}", req.input.text("person"))))
}

fn person_path(req: &ConsoleRequest) -> String {
    if is_own(req) { "/console/me".into() } else { paths::person(req.input.text("person")) }
}

pub struct RegisterKeyForm;

impl FormAction for RegisterKeyForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let name = load_person(req).await?.name;
        let file = if is_own(req) { "KEY" } else { "KEY.pub" };
        Ok(Form {
            title: format!("Register a key on {name}"),
            intro: "A registered key gets in wherever its person does, and signs in as them.",
            button_label: "Register key",
            fields: vec![Field::public_key()],
            cli_args: [cli_args(&[&"person", &"key", &"add", &file]), person_flag(req)].concat(),
            cancel: person_path(req),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (key, comment) = key_proof::pasted_key(&req.input)?;
        let challenge =
            is_own(req).then(|| KeyChallenge::new(&req.app, &req.audience, &req.input, REGISTER));
        let review = match req.person().filter(|_| is_own(req)) {
            // There can be no dry run before the proof.
            Some(own) => {
                let filter = AccessFilter { person: Some(own.clone()), ..AccessFilter::default() };
                let mut ways = req.app.access(&req.actor, filter).await?.items;
                ways.retain(|way| matches!(way.via, Via::Person | Via::Group));
                Review {
                    access: vec![("The new key gets in where these do", ways)],
                    ..Review::default()
                }
            }
            None => {
                let request =
                    RegisterKey { public_key: Some(key.to_string()), proof: None, note: None };
                Review::of(req, AddPersonKey(req.input.text("person"), request)).await?.1
            }
        };
        Ok(Some(Review {
            advice: "Check the fingerprint against what `ssh-keygen -l -f KEY.pub` prints.",
            facts: Facts::default()
                .with("Fingerprint", key.fingerprint())
                .with("Type", show::key_type(&key))
                .maybe("Comment", comment),
            fields: challenge.iter().flat_map(KeyChallenge::fields).collect(),
            challenge,
            ..review
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let (key, note) = key_proof::pasted_key(&req.input)?;
        let proof = is_own(req).then(|| key_proof::proof(&req.audience, &req.input, Some(&key)));
        let public_key = proof.is_none().then(|| key.to_string());
        let request = RegisterKey { public_key, proof: proof.transpose()?, note };
        req.run(AddPersonKey(req.input.text("person"), request)).await?;
        Ok(Done::shown_at("Key registered", person_path(req)))
    }
}

pub struct UnregisterKeyForm;

impl FormAction for UnregisterKeyForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let name = load_person(req).await?.name;
        let key: Fingerprint = req.input.required("fingerprint")?;
        Ok(Form {
            title: if is_own(req) {
                "Remove your key".into()
            } else {
                format!("Remove a key of {name}")
            },
            button_label: "Remove key",
            is_destructive: true,
            cli_args: [cli_args(&[&"person", &"key", &"remove", &key]), person_flag(req)].concat(),
            cancel: person_path(req),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let person = load_person(req).await?;
        let fingerprint: Fingerprint = req.input.required("fingerprint")?;
        let key = person.keys.iter().find(|key| key.fingerprint == fingerprint);
        let key = key.ok_or_else(|| {
            Error::not_found("registered key", &fingerprint.to_string(), "person show")
        })?;
        let filter = AccessFilter { fingerprint: Some(fingerprint), ..Default::default() };
        let change = RemovePersonKey(person.name.as_str(), req.input.text("fingerprint"), true);
        let ((), ends) = req.app.preview_removal(&req.actor, change, filter).await?;
        let mut warnings = Vec::new();
        if req.actor.sign_in_key() == Some(fingerprint) {
            warnings.push("you signed in with this key, so you will be signed out".into());
        }
        if person.keys.len() == 1 {
            warnings.push(
                "this is the only key; signing in again will take an admin's invitation".into(),
            );
        }
        Ok(Some(Review {
            summary:
                "Its sign-ins and its own grants end. It is not banned: if it was lost or stolen, revoke it instead."
                    .into(),
            facts: Facts::default()
                .with("Fingerprint", fingerprint)
                .maybe("Comment", key.note.as_ref()),
            warnings,
            ..Review::default()
        }.ending(ends)))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let change =
            RemovePersonKey(req.input.text("person"), req.input.text("fingerprint"), false);
        req.run(change).await?;
        Ok(match req.input.optional("fingerprint")? == req.actor.sign_in_key() {
            true => Done::new("Key removed", "You had signed in with it, so you are signed out.")
                .link("Sign in", paths::SIGN_IN),
            false => Done::shown_at("Key removed", person_path(req)),
        })
    }
}
