//! Forms that register and remove a person's keys. Users manage their own, and admins anyone's.

use axum::response::{IntoResponse, Redirect};
use keylist::Fingerprint;
use keyvouch_api::people::{Person, RegisterKey};
use keyvouch_api::sign_ins::REGISTER;
use keyvouch_core::access::sql::EffectiveGrantFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Error, Result};
use keyvouch_core::people::{AddPersonKey, RemovePersonKey};

use super::{Form, FormAction, Review, words};
use crate::console::field::Field;
use crate::console::pages::grant::Facts;
use crate::console::proving::KeyChallenge;
use crate::console::visit::{ConsoleRequest, Page};
use crate::console::{paths, proving, show};

fn is_own(v: &ConsoleRequest) -> bool {
    v.actor.is(v.input.text("person"))
}

/// Loads the person in the path, after checking that the actor may change their keys.
async fn holder(v: &ConsoleRequest) -> Result<Person> {
    v.actor.authorize(Action::ActFor(v.input.text("person")))?;
    v.app.person(&v.actor, v.input.text("person")).await
}

fn person_flag(v: &ConsoleRequest) -> Vec<String> {
    Vec::from_iter((!is_own(v)).then(|| format!("--person={}", v.input.text("person"))))
}

fn back(v: &ConsoleRequest) -> String {
    if is_own(v) { "/console/me".into() } else { paths::person(v.input.text("person")) }
}

pub struct Register;

impl FormAction for Register {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        let name = holder(v).await?.name;
        let file = if is_own(v) { "KEY" } else { "KEY.pub" };
        Ok(Form {
            title: format!("Register a key on {name}"),
            intro: "A registered key gets in wherever its person does, and signs in as them.",
            button_label: "Register key",
            fields: vec![Field::public_key()],
            words: [words(&[&"person", &"key", &"add", &file]), person_flag(v)].concat(),
            cancel: back(v),
            ..Form::default()
        })
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let (key, comment) = proving::pasted_key(&v.input)?;
        let proving = is_own(v).then(|| KeyChallenge::new(&v.app, &v.host, &v.input, REGISTER));
        Ok(Some(Review {
            advice: "Check the fingerprint against what `ssh-keygen -l -f KEY.pub` prints.",
            facts: Facts::default()
                .with("Fingerprint", key.fingerprint())
                .with("Type", show::key_type(&key))
                .maybe("Comment", comment),
            fields: proving.iter().flat_map(KeyChallenge::fields).collect(),
            proving,
            ..Review::default()
        }))
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        let (key, note) = proving::pasted_key(&v.input)?;
        let proof = is_own(v).then(|| proving::proof(&v.app, &v.host, &v.input, Some(&key)));
        let public_key = proof.is_none().then(|| key.to_string());
        let request = RegisterKey { public_key, proof: proof.transpose()?, note };
        v.app.run(&v.actor, AddPersonKey(v.input.text("person"), request)).await?;
        Ok(Redirect::to(&back(v)).into_response())
    }
}

pub struct Unregister;

impl FormAction for Unregister {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        let name = holder(v).await?.name;
        let key: Fingerprint = v.input.required("fingerprint")?;
        Ok(Form {
            title: if is_own(v) {
                "Remove your key".into()
            } else {
                format!("Remove a key of {name}")
            },
            button_label: "Remove key",
            is_destructive: true,
            words: [words(&[&"person", &"key", &"remove", &key]), person_flag(v)].concat(),
            cancel: back(v),
            ..Form::default()
        })
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let person = holder(v).await?;
        let fingerprint: Fingerprint = v.input.required("fingerprint")?;
        let key = person.keys.iter().find(|key| key.fingerprint == fingerprint);
        let key = key.ok_or_else(|| {
            Error::not_found("registered key", &fingerprint.to_string(), "person show")
        })?;
        let filter = EffectiveGrantFilter {
            person: Some(person.name.clone()),
            fingerprint: Some(fingerprint),
            ..EffectiveGrantFilter::default()
        };
        let access = v.app.access_page(&v.actor, None, filter, None).await?;
        let mut warnings = Vec::new();
        if v.actor.sign_in().is_some_and(|sign_in| sign_in.fingerprint == fingerprint) {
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
            access: vec![("Access that ends", access)],
            ..Review::default()
        }))
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        let change = RemovePersonKey(v.input.text("person"), v.input.text("fingerprint"), false);
        v.app.run(&v.actor, change).await?;
        Ok(Redirect::to(&back(v)).into_response())
    }
}
