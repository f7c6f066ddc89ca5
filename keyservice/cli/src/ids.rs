//! Letting a unique name do for an id.

use anyhow::{Result, bail};
use keylist::{Fingerprint, Name, PersonName};
use keyvouch_api::events::Webhook;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::near_miss::did_you_mean;
use keyvouch_api::people::Person;
use keyvouch_api::revocations::Revocation;
use keyvouch_api::roles::{RoleBinding, Token};
use keyvouch_api::sign_ins::{Invitation, SignedIn};
use serde::de::DeserializeOwned;

use crate::client::status_of;
use crate::key_file;
use crate::output::{ellipsized, joined};
use crate::session::Session;

pub trait Named: DeserializeOwned {
    const NOUN: &str;

    /// Its id, and what else people call it.
    fn names(self) -> (Name, Vec<Option<String>>);
}

fn is_id(text: &str) -> bool {
    matches!(text.as_bytes(), [b'a'..=b'z', b'_', digits @ ..] if digits.len() == 16 && digits.iter().all(u8::is_ascii_hexdigit))
}

/// The id of the one item of the listing that is called `given`. Anything else is taken for an id.
pub fn id_of<T: Named>(session: &Session, listing: &[&str], given: String) -> Result<String> {
    if is_id(&given) {
        return Ok(given);
    }
    let key = key_file::named(&given).ok().flatten().map(|key| key.fingerprint.to_string());
    let all = session.client()?.list::<T>(listing, &())?.items.into_iter().map(T::names);
    let all =
        Vec::from_iter(all.map(|(id, names)| (id, Vec::from_iter(names.into_iter().flatten()))));
    let is_it = |name: &String| *name == given || Some(name) == key.as_ref();
    let ids =
        Vec::from_iter(all.iter().filter(|(_, names)| names.iter().any(is_it)).map(|(id, _)| id));
    match (&ids[..], did_you_mean(&given, all.iter().flat_map(|(_, names)| names))) {
        ([id], _) => Ok(id.to_string()),
        ([], Some(question)) => bail!("there is no {} `{given}`; {question}", T::NOUN),
        ([], None) => Ok(key.unwrap_or(given)),
        (several, _) => bail!(
            "`{given:.200}` names {} {}s; give one's id: {}",
            several.len(),
            T::NOUN,
            ellipsized(&joined(several), 200)
        ),
    }
}

fn holder(person: Option<PersonName>, others: [Option<Name>; 2]) -> Vec<Option<String>> {
    let others = others.map(|name| name.as_ref().map(Name::to_string));
    [person.as_ref().map(PersonName::to_string)].into_iter().chain(others).collect()
}

fn owner(person: Option<PersonName>, key: Option<Fingerprint>) -> Vec<Option<String>> {
    vec![person.as_ref().map(PersonName::to_string), key.as_ref().map(Fingerprint::to_string)]
}

impl Named for Token {
    const NOUN: &str = "token";

    fn names(self) -> (Name, Vec<Option<String>>) {
        (self.id, vec![Some(self.name.to_string())])
    }
}

impl Named for Webhook {
    const NOUN: &str = "webhook";

    fn names(self) -> (Name, Vec<Option<String>>) {
        (self.id, vec![Some(self.url)])
    }
}

impl Named for Invitation {
    const NOUN: &str = "invitation";

    fn names(self) -> (Name, Vec<Option<String>>) {
        (self.id, owner(Some(self.person), None))
    }
}

impl Named for SignedIn {
    const NOUN: &str = "sign-in";

    fn names(self) -> (Name, Vec<Option<String>>) {
        (self.id, owner(Some(self.person), self.fingerprint))
    }
}

impl Named for RoleBinding {
    const NOUN: &str = "role";

    fn names(self) -> (Name, Vec<Option<String>>) {
        (self.id, holder(self.person, [self.group, self.bot]))
    }
}

impl Named for TeamGrant {
    const NOUN: &str = "grant";

    fn names(self) -> (Name, Vec<Option<String>>) {
        (self.id, holder(self.person, [self.group, self.bot]))
    }
}

impl Named for KeyGrant {
    const NOUN: &str = "key grant";

    fn names(self) -> (Name, Vec<Option<String>>) {
        (self.id, owner(self.person, Some(self.fingerprint)))
    }
}

/// Only a revocation that is in force goes by its person or key.
impl Named for Revocation {
    const NOUN: &str = "revocation";

    fn names(self) -> (Name, Vec<Option<String>>) {
        let names = self.lifted_at.is_none().then(|| owner(self.person, self.fingerprint));
        (self.id, names.unwrap_or_default())
    }
}

/// What to say if a listing about a person is empty. The name may be misspelt, but it may also be
/// that of someone who was removed, so it is no error.
pub fn nothing_about(session: &Session, person: Option<&PersonName>, empty: &str) -> String {
    let find = |person: &PersonName| session.client()?.get::<Person>(&["people", person.as_str()]);
    match person.map(find) {
        Some(Err(error)) if status_of(&error) == Some(404) => format!("{empty} Note that {error}"),
        _ => empty.into(),
    }
}
