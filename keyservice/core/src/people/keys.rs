//! Registering and unregistering people's keys.

use keylist::{Fingerprint, Line, Note, PersonName, PublicKey};
use keyvouch_api::people::{Person, PersonKey, RegisterKey};
use keyvouch_api::revocations::{Ban, RevocationKind};
use keyvouch_api::sign_ins::REGISTER;

use super::{find, names};
use crate::audit::event::Registration;
use crate::db::Origin;
use crate::prelude::*;

/// Registers a key to a person. Returns the key, and whether it is new.
#[derive(Clone)]
pub struct AddPersonKey<'a>(pub &'a str, pub RegisterKey);

impl Change for AddPersonKey<'_> {
    type Outcome = (PersonKey, bool);

    fn action(&self) -> Action<'_> {
        Action::ActFor(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<(PersonKey, bool)> {
        let Self(name, request) = self;
        let person = find(&mut write.db, name).await?;
        let (key, comment) = match (&request.public_key, &request.proof) {
            (None, Some(proof)) => {
                let invalid = |error| Error { code: Code::Invalid, ..error };
                let verified = write.service.check_proof(proof, REGISTER).map_err(invalid)?;
                (verified.spend(write).await.map_err(invalid)?, None)
            }
            (Some(line), None) if write.actor.may(Action::ManagePeople) => plain_key(line)?,
            (Some(_), None) => {
                let cause = "prove that you hold the key, as `keyvouch person key add` does";
                return Err(Error::forbidden(cause).field("proof"));
            }
            _ => return Err(Error::exactly_one(&["public_key", "proof"])),
        };
        if let Some(known) = person.keys.iter().find(|known| known.public_key == key) {
            return Ok((known.clone(), false));
        }
        write.check_sign_in_key(&person.name).await?;
        write.warn_if_owned(&person.keys_owner, format_args!("the keys of {}", person.name));
        let origin = write.origin.clone();
        let key = write.register(&person, key, request.note.or(comment), &origin).await?;
        let event = Event::KeyRegistered {
            person: person.name,
            fingerprint: key.fingerprint,
            key: Some(registration(&key, &origin)),
        };
        write.record(None, event).await?;
        Ok((key, true))
    }
}

/// Unregisters a person's key, and removes the grants to that key in every cluster.
#[derive(Clone)]
pub struct RemovePersonKey<'a>(pub &'a str, pub &'a str, pub bool);

impl Change for RemovePersonKey<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ActFor(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(name, key, force) = self;
        let person = find(&mut write.db, name).await?;
        let key: Fingerprint = key
            .parse()
            .map_err(|error| Error::new(Code::Invalid, format!("the fingerprint: {error}")))?;
        if person.keys.iter().all(|known| known.fingerprint != key) {
            return Err(Error::not_found("registered key", &key.to_string(), "person show"));
        }
        if write.actor.sign_in_key() != Some(key) {
            write.check_sign_in_key(&person.name).await?;
        }
        write.warn_if_owned(&person.keys_owner, format_args!("the keys of {}", person.name));
        let break_glass = write.break_glass().await?;
        let grants = write.unregister(key).await?;
        let harms = write.lost_break_glass(break_glass).await?;
        if let Some(harm) = harms.first().filter(|_| !force && !grants.is_empty()) {
            let cause = format!("{harm}, and its grant would go too");
            return Err(Error::needs_force(cause));
        }
        let event = Event::KeyUnregistered { person: person.name, fingerprint: key, grants };
        write.record(None, event).await
    }
}

impl Write<'_> {
    /// Unregisters the key and removes the grants to it. Returns the ids of those grants.
    pub(crate) async fn unregister(&mut self, key: Fingerprint) -> Result<Vec<Name>> {
        if let Some(registered) = self.db.person_key(&key).await? {
            self.before_changing(&registered.person).await?;
            self.db.outlive_bans(&registered.person, key).await?;
        }
        self.db.delete_person_keys(&[key]).await?;
        let short_grants = self.db.unlist_short_grants_of(key).await?;
        self.record_ends(short_grants).await?;
        let mut removed = Vec::new();
        for (cluster, id) in self.db.key_grants_anywhere(&key).await? {
            let owner =
                self.db.key_grant(&cluster, id.as_str()).await?.and_then(|grant| grant.owner);
            self.warnings.extend(owner.map(|source| format!("the files of the source `{source}` have a grant to this key; take it out of them")));
            self.remove_key_grants(&cluster, std::slice::from_ref(&id)).await?;
            removed.push(id);
        }
        Ok(removed)
    }

    /// Fails if the actor is `person`, signed in with a revoked key, and so may be a thief.
    pub(crate) async fn check_sign_in_key(&mut self, person: &PersonName) -> Result<()> {
        if let Some(key) = self.actor.sign_in_key().filter(|_| self.actor.is(person.as_str()))
            && is_suspect(&mut self.db, &key).await?
        {
            let cause = "the key that you signed in with is revoked in a cluster";
            return Err(Error::forbidden(cause)
                .hint("sign in with another, or ask an admin for an invitation"));
        }
        Ok(())
    }

    pub(crate) async fn register(
        &mut self,
        person: &Person,
        key: PublicKey,
        note: Option<Note>,
        by: &Origin,
    ) -> Result<PersonKey> {
        let fingerprint = key.fingerprint();
        let refuse = |why: &str, hint| {
            Err(Error::conflict(format!("{fingerprint} {why}")).field("public_key").hint(hint))
        };
        if key.rsa_bits().is_some_and(|bits| bits < 2048) {
            return Err(Error::invalid("public_key", "a person's RSA key needs 2048 bits")
                .hint("make an Ed25519 key"));
        }
        names::check_not_revoked(&mut self.db, "person", &person.name).await?;
        for revocation in self.db.revocations_banning(&fingerprint).await? {
            // A removed person's keys are banned but not stolen, so an admin may reuse them.
            if revocation.kind == RevocationKind::Removal && self.actor.may(Action::ManagePeople) {
                let keys = self.release_key(&revocation.id, fingerprint).await?;
                let event = Event::RevocationLifted {
                    id: revocation.id,
                    keys,
                    reason: None,
                    keep_keys: false,
                };
                self.record_side_effect(None, event).await?;
            } else if self
                .db
                .bans(&revocation.id)
                .await?
                .contains(&Ban { fingerprint, cluster: None })
            {
                return refuse("is revoked", "use a new key");
            }
        }
        // Otherwise a person could claim someone else's key, to get it banned or give it access.
        if !self.actor.may(Action::ManagePeople)
            && self.db.knows_key(&fingerprint).await?
            && !self.is_free_to_return(&person.name, &fingerprint).await?
        {
            let hint = "use a new key, or ask an admin to register it";
            return refuse("is known to the service already", hint);
        }
        if let Some(PersonKey { person, .. }) = self.db.person_key(&fingerprint).await? {
            return refuse(&format!("is registered on {person}"), "remove it there first");
        }
        if person.keys.len() >= limits::KEYS_PER_PERSON {
            let why = format!("would be one more than a person's {}", limits::KEYS_PER_PERSON);
            return refuse(&why, "remove one");
        }
        self.store_person_key(&person.name, key, note, by).await
    }

    /// Whether the key was last this person's, and has since been neither banned nor granted.
    async fn is_free_to_return(&mut self, person: &PersonName, key: &Fingerprint) -> Result<bool> {
        Ok(self.db.keys_owned_by(person).await?.contains(key)
            && !is_suspect(&mut self.db, key).await?
            && self.db.key_grants_anywhere(key).await?.is_empty())
    }

    /// Registers a key without any check.
    pub(crate) async fn store_person_key(
        &mut self,
        person: &PersonName,
        public_key: PublicKey,
        note: Option<Note>,
        by: &Origin,
    ) -> Result<PersonKey> {
        let key = PersonKey {
            fingerprint: public_key.fingerprint(),
            person: person.clone(),
            public_key,
            note,
            created_at: by.at,
            created_by: by.by.clone(),
        };
        self.before_changing(person).await?;
        self.db.insert_person_key(&key, by).await?;
        self.touch_grants_of(key.fingerprint).await?;
        self.ban_new_keys(person).await?;
        Ok(key)
    }

    /// Takes a key out of a person's removal, which is lifted with its last key. Returns the key's bans.
    pub(crate) async fn release_key(
        &mut self,
        removal: &Name,
        key: Fingerprint,
    ) -> Result<Vec<Ban>> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.db.bans(removal).await?.into_iter().partition(|ban| ban.fingerprint == key);
        self.db.delete_bans_of_key(removal, &key).await?;
        self.touch_banned(&own).await?;
        if others.is_empty() {
            self.lift(removal, "its keys were registered again".parse().ok().as_ref()).await?;
        }
        Ok(own)
    }
}

pub(crate) fn registration(key: &PersonKey, origin: &Origin) -> Registration {
    Registration { public_key: key.public_key.clone(), note: key.note.clone(), by: origin.author() }
}

/// Whether the actor is signed in as the key's current or most recent owner.
pub(crate) async fn owns_key(db: &mut Db, actor: &Actor, key: Option<Fingerprint>) -> Result<bool> {
    let Some((key, sign_in)) = key.zip(actor.sign_in()) else { return Ok(false) };
    Ok(db.keys_owned_by(&sign_in.person).await?.contains(&key))
}

/// Whether the key itself is revoked in any cluster, and so may be stolen. A revocation of its
/// owner does not count: that is no sign of theft, and bans the owner's other keys anyway.
pub(crate) async fn is_suspect(db: &mut Db, key: &Fingerprint) -> Result<bool> {
    Ok(db.revocations_banning(key).await?.iter().any(|revocation| !revocation.binds_person))
}

/// Whether the key is banned anywhere, other than by a revocation or suspension of `person`.
pub(crate) async fn is_revoked_apart_from(
    db: &mut Db,
    key: &Fingerprint,
    person: &PersonName,
) -> Result<bool> {
    let revocations = db.revocations_banning(key).await?;
    Ok(revocations.iter().any(|found| !found.binds_person || found.person.as_ref() != Some(person)))
}

/// Parses a key line that has no options into its key and comment.
pub fn plain_key(line: &str) -> Result<(PublicKey, Option<Note>)> {
    let invalid = |error| Error::invalid("public_key", error);
    let line = Line::parse(line).map_err(invalid)?;
    if line.options.is_some() {
        return Err(
            Error::invalid("public_key", "options belong to a grant").hint("give the key alone")
        );
    }
    let comment = line.comment.parse().ok().filter(|_| !line.comment.is_empty());
    Ok((line.key().map_err(invalid)?, comment))
}
