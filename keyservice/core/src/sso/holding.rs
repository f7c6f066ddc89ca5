//! Holding back the access of someone for whom the provider no longer vouches. No key is banned,
//! and their break-glass grants stay, since the provider may be wrong.

use keylist::PersonName;
use keyvouch_api::people::HoldReason;
use keyvouch_api::sso::Settled;

use super::checks_sql::Objection;
use super::settings;
use crate::prelude::*;

impl Write<'_> {
    /// Returns the audit event, or `None` if nothing changed.
    pub(crate) async fn set_held_back(
        &mut self,
        name: &PersonName,
        reason: Option<HoldReason>,
    ) -> Result<Option<Event>> {
        let Some(person) = self.db.bare_person(name).await? else { return Ok(None) };
        if person.held_back.is_some() == reason.is_some() {
            return Ok(None);
        }
        self.before_changing(name).await?;
        self.touch_attributed_keys(name).await?;
        for (cluster, key) in self.db.open_connections_of(name).await? {
            self.touch_keys(&cluster, [key]).await?;
        }
        self.db.set_held_back(name, reason).await?;
        let Some(reason) = reason else {
            return Ok(Some(Event::PersonReleased { person: person.name }));
        };
        self.revoke_short_grants_of_person(name).await?;
        Ok(Some(Event::PersonHeldBack { person: person.name, reason }))
    }

    pub(super) async fn hold_back(
        &mut self,
        people: &[PersonName],
        reason: HoldReason,
    ) -> Result<()> {
        for person in people {
            if let Some(event) = self.set_held_back(person, Some(reason)).await? {
                self.record_for_provider(event).await?;
            }
        }
        Ok(())
    }

    /// Acts on what the provider has said against these people.
    pub(super) async fn uphold(
        &mut self,
        objection: Objection,
        people: &[PersonName],
    ) -> Result<()> {
        if objection == Objection::Refused {
            return self.hold_back(people, HoldReason::Refused).await;
        }
        for person in people {
            self.db.set_objection(person, None).await?;
            let groups = self.db.new_groups(person).await?;
            self.follow_claim(person, &groups).await?;
        }
        Ok(())
    }

    pub(crate) async fn put_on_lease(&mut self, people: &[PersonName]) -> Result<()> {
        let lease = settings::find(&mut self.db).await?.settings.lease;
        for person in people {
            self.db.replace_tokens_with_lease(sql!("person = $person"), lease.into()).await?;
        }
        Ok(())
    }
}

/// An admin's word that the provider's objections to many people at once are right.
#[derive(Clone)]
pub struct ConfirmRefusals;

impl Change for ConfirmRefusals {
    type Outcome = Settled;
    const URGENCY: Urgency = Urgency::BulkRemoval("sso.confirm", limits::BULK_REMOVAL_GIVES_WAY);

    fn action(&self) -> Action<'_> {
        Action::ManageSso
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Settled> {
        settings::find(&mut write.db).await?;
        let mut people = Vec::new();
        for objection in [Objection::Refused, Objection::NoGroups] {
            let waiting = write.db.objected_to(objection, true).await?;
            write.uphold(objection, &waiting).await?;
            people.extend(waiting);
        }
        if !people.is_empty() {
            write.record(None, Event::RefusalsConfirmed { people: people.clone() }).await?;
        }
        Ok(Settled { people })
    }
}

/// An admin's word that the provider's refusals of many people at once mean nothing. Those people
/// are put on a lease.
#[derive(Clone)]
pub struct DismissRefusals;

impl Change for DismissRefusals {
    type Outcome = Settled;

    fn action(&self) -> Action<'_> {
        Action::ManageSso
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Settled> {
        settings::find(&mut write.db).await?;
        let people = write.db.objected_to(Objection::Refused, true).await?;
        if !people.is_empty() {
            write.put_on_lease(&people).await?;
            write.record(None, Event::RefusalsDismissed { people: people.clone() }).await?;
        }
        Ok(Settled { people })
    }
}
