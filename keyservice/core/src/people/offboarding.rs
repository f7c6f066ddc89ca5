//! Suspending, resuming and removing a person. Suspensions and removals are stored as kinds of
//! revocation, so nodes enforce and confirm them like any other revocation.

use keylist::{Note, PersonName};
use keyvouch_api::people::{Person, StopPerson, Suspended};
use keyvouch_api::revocations::{RevocationKind, Revoked};

use super::names;
use crate::audit::event::{Offboarding, RevocationDetail};
use crate::prelude::*;
use crate::revocations::bans::{AppliedRevocation, Target, bans_of_person};

#[derive(Clone)]
pub struct SuspendPerson<'a>(pub &'a str, pub StopPerson);

impl Change for SuspendPerson<'_> {
    type Outcome = Suspended;
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Suspended> {
        let Self(name, request) = self;
        let person = super::find(&mut write.db, name).await?;
        write.suspend(person, request, false).await
    }
}

/// Removes a person: bans their keys, deletes their grants, roles and tokens, and frees the name.
#[derive(Clone)]
pub struct RemovePerson<'a>(pub &'a str, pub StopPerson);

impl Change for RemovePerson<'_> {
    type Outcome = Revoked;
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Revoked> {
        let Self(name, request) = self;
        let person = super::find(&mut write.db, name).await?;
        write.warnings.extend(person.owner.iter().map(|source| {
            format!("the source `{source}` owns {}; its applies will skip them, so take them out of its files", person.name)
        }));
        let stop = write.stop(RevocationKind::Removal, &person, request.reason).await?;
        write.report(stop).await
    }
}

fn offboarding<Key>(
    person: &Person,
    warnings: &[String],
    detail: RevocationDetail,
    keys: Vec<Key>,
) -> Offboarding<Key> {
    let RevocationDetail { ended, fresh_keys, grants, revocation, short_grants, .. } = detail;
    Offboarding {
        person: person.name.clone(),
        login: person.login.clone(),
        revocation: Some(revocation),
        warnings: warnings.to_vec(),
        bans: None,
        keys,
        ended,
        fresh_keys,
        grants,
        short_grants,
    }
}

/// A suspension or a removal that is stored, but not yet recorded.
pub(crate) struct Stop {
    pub applied: AppliedRevocation,
    warnings: Vec<String>,
    /// `None` if nothing changed.
    pub event: Option<Event>,
}

impl Write<'_> {
    /// Suspends the person. If already suspended, only a new login name gets an audit record.
    pub(crate) async fn suspend(
        &mut self,
        mut person: Person,
        request: StopPerson,
        has_new_login: bool,
    ) -> Result<Suspended> {
        let stop = self.stop(RevocationKind::Suspension, &person, request.reason).await?;
        if stop.event.is_none() && has_new_login {
            self.record(None, super::changed(&person)).await?;
        }
        let revocation = self.report(stop).await?;
        self.take_suspension_from_scim(&person.name).await?;
        if !self.is_dry_run {
            person.suspended_at = person.suspended_at.or(Some(self.origin.at));
        }
        Ok(Suspended { person, revocation })
    }

    /// Suspends or removes a person. Losing a CA or a break-glass key is only a warning here, because
    /// the caller may be a program that cannot add --force. Losing the last admin is still refused.
    pub(crate) async fn stop(
        &mut self,
        kind: RevocationKind,
        person: &Person,
        reason: Option<Note>,
    ) -> Result<Stop> {
        self.require_remaining_admin().await?;
        let break_glass = self.break_glass().await?;
        let revocation =
            self.find_or_draft(kind, Target::Person(person.name.clone()), None, reason).await?;
        let bans = bans_of_person(&mut self.db, &person.name, None).await?;
        let applied = self.apply_revocation(revocation, bans).await?;
        let detail = self.detail(&applied).await?;
        let warnings = self.lockout_warnings(&applied, break_glass).await?;
        let bans = applied.keys.clone();
        let event = applied.has_changed.then(|| match kind {
            RevocationKind::Removal => {
                let keys = person.keys.iter().map(|key| key.fingerprint).collect();
                Event::PersonRemoved(Offboarding {
                    bans: Some(bans),
                    ..offboarding(person, &warnings, detail, keys)
                })
            }
            _ => Event::PersonSuspended(offboarding(person, &warnings, detail, bans)),
        });
        Ok(Stop { applied, warnings, event })
    }

    /// Records the stop, and tells the actor what it has ended and what remains.
    async fn report(&mut self, Stop { applied, warnings, event }: Stop) -> Result<Revoked> {
        let revoked = Revoked { warnings, ..self.outcome(applied).await? };
        if let Some(event) = event {
            self.record(None, event).await?;
        }
        Ok(revoked)
    }

    /// If the person is suspended, but no revocation bans them in all clusters, creates a
    /// revocation to enforce the suspension. Returns whether it created one.
    pub(crate) async fn keep_suspended(&mut self, name: &PersonName) -> Result<bool> {
        let is_bound =
            names::revocations_of(&mut self.db, name).await?.iter().any(|r| r.scope().is_none());
        let person = self.db.person(name.as_str()).await?;
        let Some(person) = person.filter(|person| person.suspended_at.is_some() && !is_bound)
        else {
            return Ok(false);
        };
        let stop = self.stop(RevocationKind::Suspension, &person, None).await?;
        for warning in &stop.warnings {
            tracing::warn!("{warning}, and stops with {name}, who is suspended");
        }
        if let Some(event) = stop.event {
            self.record_side_effect(None, event).await?;
        }
        Ok(true)
    }

    /// Restores a suspended person's access. Returns the ids of the lifted suspensions.
    pub(crate) async fn resume(&mut self, person: &mut Person) -> Result<Vec<Name>> {
        names::check_not_revoked(&mut self.db, "person", &person.name).await?;
        self.before_changing(&person.name).await?;
        person.suspended_at = None;
        self.db.update_person(person).await?;
        self.lift_suspensions(&person.name, None).await
    }
}
