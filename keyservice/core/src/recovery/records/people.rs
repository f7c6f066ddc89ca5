//! Replaying people and their keys.

use keylist::{Account, Fingerprint, PersonName};
use keyvouch_api::people::Person;

use crate::audit::event::Registration;
use crate::people::find;
use crate::prelude::*;
use crate::recovery::report::{Applied, Gap, Halts};

pub async fn add(
    write: &mut Write<'_>,
    name: &PersonName,
    login: Option<Account>,
    uid: Option<u32>,
) -> Result<()> {
    if write.db.person(name.as_str()).await?.is_some() {
        return Err(Error::conflict(format!("another {name} exists")));
    }
    write.store_person(name, login.as_ref(), uid).await.map(drop)
}

pub async fn set_login(
    write: &mut Write<'_>,
    name: &PersonName,
    login: Option<Account>,
) -> Result<Person> {
    let person = Person { login, ..find(&mut write.db, name.as_str()).await? };
    write.before_changing(&person.name).await?;
    write.db.update_person(&person).await?;
    Ok(person)
}

pub async fn register(
    write: &mut Write<'_>,
    name: PersonName,
    fingerprint: Fingerprint,
    key: Option<Registration>,
) -> Applied {
    let name = find(&mut write.db, name.as_str()).await?.name;
    match write.db.person_key(&fingerprint).await? {
        Some(known) if known.person == name => return Ok(None),
        Some(known) => {
            return Err(Error::conflict(format!("the key is registered on {}", known.person)));
        }
        None => {}
    }
    // A registered key can sign in. Only a ban of its person stops that as well.
    let revocations = write.db.revocations_banning(&fingerprint).await?;
    if revocations.iter().any(|found| found.fingerprint.is_some() && found.scope().is_none()) {
        return Err(Error::conflict("the key is revoked"));
    }
    let Some(Registration { public_key, note, by }) = key else {
        return Ok(Some(Gap { lacks: "the public key", halts: Halts::ClustersOf(name) }));
    };
    write.store_person_key(&name, public_key, note, &write.origin.by(by)).await.map(|_| None)
}
