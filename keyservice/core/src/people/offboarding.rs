//! Suspending, resuming and removing a person. Suspensions and removals are stored as kinds of
//! revocation, so nodes enforce and confirm them like any other revocation.

use keylist::PersonName;
use keyvouch_api::people::{Person, StopPerson, Suspended};
use keyvouch_api::revocations::{RevocationKind, Revoked};

use super::names;
use crate::audit::event::{Offboarding, RevocationDetail};
use crate::prelude::*;
use crate::revocations::bans::{Target, bans_of_person};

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
        let (revoked, detail) = write.stop(RevocationKind::Removal, &person, &request).await?;
        if let Some(detail) = detail {
            let keys = person.keys.iter().map(|key| key.fingerprint).collect();
            let mut detail = offboarding(&person, &revoked, detail, keys);
            detail.bans = Some(revoked.keys.clone());
            write.record(None, Event::PersonRemoved(detail)).await?;
        }
        Ok(revoked)
    }
}

fn offboarding<Key>(
    person: &Person,
    revoked: &Revoked,
    detail: RevocationDetail,
    keys: Vec<Key>,
) -> Offboarding<Key> {
    let RevocationDetail { ended, fresh_keys, grants, revocation, short_grants, .. } = detail;
    Offboarding {
        person: person.name.clone(),
        login: person.login.clone(),
        revocation: Some(revocation),
        warnings: revoked.warnings.clone(),
        bans: None,
        keys,
        ended,
        fresh_keys,
        grants,
        short_grants,
    }
}

fn suspended(person: &Person, revoked: &Revoked, detail: RevocationDetail) -> Event {
    Event::PersonSuspended(offboarding(person, revoked, detail, revoked.keys.clone()))
}

impl Write<'_> {
    /// Suspends the person. If already suspended, only a new login name gets an audit record.
    pub(crate) async fn suspend(
        &mut self,
        mut person: Person,
        request: StopPerson,
        has_new_login: bool,
    ) -> Result<Suspended> {
        let (revocation, detail) = self.stop(RevocationKind::Suspension, &person, &request).await?;
        if let Some(detail) = detail {
            self.record(None, suspended(&person, &revocation, detail)).await?;
        } else if has_new_login {
            self.record(None, super::changed(&person)).await?;
        }
        if !self.is_dry_run {
            person.suspended_at = person.suspended_at.or(Some(self.origin.at));
        }
        Ok(Suspended { person, revocation })
    }

    /// Suspends or removes a person. Returns the outcome, and the audit detail if anything changed.
    /// Losing a CA or a break-glass key is only a warning here, because the caller may be a program
    /// that cannot add --force. Losing the last admin is still refused.
    pub(crate) async fn stop(
        &mut self,
        kind: RevocationKind,
        person: &Person,
        request: &StopPerson,
    ) -> Result<(Revoked, Option<RevocationDetail>)> {
        self.require_remaining_admin().await?;
        let break_glass = self.break_glass().await?;
        let revocation = self
            .find_or_draft(kind, Target::Person(person.name.clone()), None, request.reason.clone())
            .await?;
        let bans = bans_of_person(&mut self.db, &person.name, None).await?;
        let applied = self.apply_revocation(revocation, bans).await?;

        let detail = self.detail(&applied).await?;

        let warnings = self.lockout_warnings(&applied, break_glass).await?;
        let has_changed = applied.has_changed;

        let revoked = self.outcome(applied).await?;
        Ok((Revoked { warnings, ..revoked }, has_changed.then_some(detail)))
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
        let (revoked, detail) =
            self.stop(RevocationKind::Suspension, &person, &StopPerson::default()).await?;
        for warning in &revoked.warnings {
            tracing::warn!("{warning}, and stops with {name}, who is suspended");
        }
        if let Some(detail) = detail {
            self.record_side_effect(None, suspended(&person, &revoked, detail)).await?;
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
