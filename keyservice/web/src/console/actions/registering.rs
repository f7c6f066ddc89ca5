//! Registering a key on a person, and taking it off: one's own, or as an admin anyone's.

use axum::response::{IntoResponse, Redirect};
use keylist::Fingerprint;
use keyvouch_api::people::{Person, RegisterKey};
use keyvouch_api::sign_ins::REGISTER;
use keyvouch_core::access::sql::CoverFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Error, Result};
use keyvouch_core::people::{AddPersonKey, RemovePersonKey};

use super::{FormAction, Review, Sheet, words};
use crate::console::field::Field;
use crate::console::pages::grant::Facts;
use crate::console::proving::Proving;
use crate::console::visit::{Page, Visit};
use crate::console::{paths, proving, show};

fn is_own(v: &Visit) -> bool {
    v.actor.is(v.input.text("person"))
}

/// The person whom the path names, if the actor may change their keys.
async fn holder(v: &Visit) -> Result<Person> {
    v.actor.authorize(Action::ActFor(v.input.text("person")))?;
    v.app.person(&v.actor, v.input.text("person")).await
}

fn person_flag(v: &Visit) -> Vec<String> {
    Vec::from_iter((!is_own(v)).then(|| format!("--person={}", v.input.text("person"))))
}

fn back(v: &Visit) -> String {
    if is_own(v) { "/console/me".into() } else { paths::person(v.input.text("person")) }
}

pub struct Register;

impl FormAction for Register {
    async fn sheet(v: &Visit) -> Result<Sheet> {
        let name = holder(v).await?.name;
        let file = if is_own(v) { "KEY" } else { "KEY.pub" };
        Ok(Sheet {
            title: format!("Register a key on {name}"),
            intro: "A registered key gets in wherever its person does, and signs in as them.",
            verb: "Register key",
            fields: vec![Field::public_key()],
            words: [words(&[&"person", &"key", &"add", &file]), person_flag(v)].concat(),
            cancel: back(v),
            ..Sheet::default()
        })
    }

    async fn review(v: &Visit) -> Result<Option<Review>> {
        let (key, comment) = proving::pasted_key(&v.input)?;
        let proving = is_own(v).then(|| Proving::new(&v.app, &v.host, &v.input, REGISTER));
        Ok(Some(Review {
            advice: "Check the fingerprint against what `ssh-keygen -l -f KEY.pub` prints.",
            facts: Facts::default()
                .with("Fingerprint", key.fingerprint())
                .with("Type", show::key_type(&key))
                .maybe("Comment", comment),
            fields: proving.iter().flat_map(Proving::fields).collect(),
            proving,
            ..Review::default()
        }))
    }

    async fn perform(v: &Visit) -> Page {
        let (key, note) = proving::pasted_key(&v.input)?;
        let proof = is_own(v).then(|| proving::proof(&v.app, &v.host, &v.input, Some(&key)));
        let (public_key, proof) = (proof.is_none().then(|| key.to_string()), proof.transpose()?);
        let request = RegisterKey { public_key, proof, note };
        v.app.run(&v.actor, AddPersonKey(v.input.text("person"), request)).await?;
        Ok(Redirect::to(&back(v)).into_response())
    }
}

pub struct Unregister;

impl FormAction for Unregister {
    async fn sheet(v: &Visit) -> Result<Sheet> {
        let name = holder(v).await?.name;
        let key: Fingerprint = v.input.required("fingerprint")?;
        Ok(Sheet {
            title: if is_own(v) {
                "Remove your key".into()
            } else {
                format!("Remove a key of {name}")
            },
            verb: "Remove key",
            takes_away: true,
            words: [words(&[&"person", &"key", &"remove", &key]), person_flag(v)].concat(),
            cancel: back(v),
            ..Sheet::default()
        })
    }

    async fn review(v: &Visit) -> Result<Option<Review>> {
        let (person, fingerprint) =
            (holder(v).await?, v.input.required::<Fingerprint>("fingerprint")?);
        let key = person.keys.iter().find(|key| key.fingerprint == fingerprint);
        let key = key.ok_or_else(|| {
            Error::not_found("registered key", &fingerprint.to_string(), "person show")
        })?;
        let filter = CoverFilter {
            person: Some(person.name.clone()),
            fingerprint: Some(fingerprint),
            ..CoverFilter::default()
        };
        let access = v.app.access_part(&v.actor, None, filter, None).await?;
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

    async fn perform(v: &Visit) -> Page {
        v.app
            .run(
                &v.actor,
                RemovePersonKey(v.input.text("person"), v.input.text("fingerprint"), false),
            )
            .await?;
        Ok(Redirect::to(&back(v)).into_response())
    }
}
