//! Tying a person to an account at the provider or to SCIM, and untying them.

use keylist::{Fingerprint, PersonName};
use keyvouch_api::people::{Identity, Person, Source};
use keyvouch_api::sso::LinkPerson;

use super::settings;
use crate::people;
use crate::prelude::*;

#[derive(Clone)]
pub struct Link<'a>(pub &'a str, pub LinkPerson);

impl Change for Link<'_> {
    type Outcome = Person;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Person> {
        let Self(name, LinkPerson { subject, scim_user_name }) = self;
        if subject.is_none() && scim_user_name.is_none() {
            return Err(
                Error::invalid("subject", "is missing").hint("give it, or `scim_user_name`")
            );
        }
        let mut name = people::find(&mut write.db, name).await?.name;
        if let Some(user_name) = scim_user_name {
            // Someone may have signed on under a name that is not theirs.
            let linked = write.db.identities_of(std::slice::from_ref(&name)).await?.remove(&name);
            if let Some(Identity { subject: linked, .. }) = linked.filter(|_| subject.is_none()) {
                return Err(Error::conflict(format!(
                    "{name} signs on with the account `{linked}`"
                ))
                .field("subject")
                .hint("if that is the account of this SCIM user, name it with --subject too"));
            }
            write.hand_to_scim(&name, &user_name).await?;
            name = user_name;
        }
        if let Some(subject) = subject {
            if subject.as_str().is_empty() || subject.as_str().trim() != subject.as_str() {
                return Err(Error::invalid("subject", "is empty, or has a blank around it")
                    .hint("give the account's `sub` claim"));
            }
            let issuer = settings::find(&mut write.db).await?.settings.issuer;
            let identity = Identity { issuer, subject };
            match write.db.link(&identity).await?.map(|link| (link.person, link.by_key)) {
                Some((Some(other), _)) if other != name => {
                    return Err(Error::conflict(format!("that account is linked to {other}"))
                        .field("subject")
                        .hint("first remove or unlink that person"));
                }
                Some((Some(_), None)) => {}
                _ => write.link(&name, identity, None).await?,
            }
        }
        people::find(&mut write.db, name.as_str()).await
    }
}

/// Makes a person the admins' alone. They leave the provider's groups, and are no longer held back.
#[derive(Clone)]
pub struct Unlink<'a>(pub &'a str);

impl Change for Unlink<'_> {
    type Outcome = Person;
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Person> {
        let person = people::find(&mut write.db, self.0).await?;
        if person.source != Source::Local {
            write.leave_scim_groups(&person.name).await?;
            write.follow_claim(&person.name, &Vec::new()).await?;
            if let Some(event) = write.set_held_back(&person.name, None).await? {
                write.record(None, event).await?;
            }
            write.unlink(&person.name).await?;
        }
        people::find(&mut write.db, self.0).await
    }
}

impl Write<'_> {
    /// `key` is the person's key whose signature allowed it.
    pub(crate) async fn link(
        &mut self,
        person: &PersonName,
        identity: Identity,
        key: Option<Fingerprint>,
    ) -> Result<()> {
        // The groups of an earlier account are not this one's.
        if !self.is_replaying {
            self.follow_claim(person, &Vec::new()).await?;
        }
        self.db.put_link(person, &identity, key).await?;
        self.touch_accounts(None, std::slice::from_ref(person)).await?;
        self.renew_lease(person).await?;
        self.record_side_effect(None, Event::PersonLinked { identity, key, person: person.clone() })
            .await
    }

    pub(crate) async fn unlink(&mut self, person: &PersonName) -> Result<()> {
        self.db.delete_link(person).await?;
        self.touch_accounts(None, std::slice::from_ref(person)).await?;
        self.db.delete_scim_user(person).await?;
        self.record_side_effect(None, Event::PersonUnlinked { person: person.clone() }).await
    }

    /// Starts the person's lease anew, if they need one.
    pub(crate) async fn renew_lease(&mut self, person: &PersonName) -> Result<()> {
        self.db.set_sign_in_by(person, None).await?;
        if let Some(sso) = self.db.sso().await? {
            self.db.start_leases(sso.settings.lease, Some(person)).await?;
        }
        Ok(())
    }
}
