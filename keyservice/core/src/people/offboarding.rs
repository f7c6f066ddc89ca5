//! Suspending, resuming and removing a person. A suspension and a removal are revocations of their
//! own kinds, so nodes enforce them and confirm them as they do any other.

use keylist::{Name, PersonName};
use keyvouch_api::people::{Person, StopPerson, Suspended};
use keyvouch_api::revocations::{RevocationKind, Revoked};
use serde_json::json;

use super::names;
use crate::auth::actor::Actor;
use crate::db::Priority;
use crate::error::Result;
use crate::revocations::Target;
use crate::revocations::bans::bans_of_person;
use crate::service::Service;
use crate::write::Write;

impl Service {
    pub async fn suspend_person(
        &self,
        actor: &Actor,
        name: &str,
        request: StopPerson,
    ) -> Result<Suspended> {
        let mut write = self.begin_as_admin_at(Priority::Urgent, actor).await?;
        let person = super::find(&mut write.db, name).await?;
        write.suspend(person, request, false).await
    }

    /// Their keys are banned, and their grants, roles and credentials go. The name is free again.
    pub async fn remove_person(
        &self,
        actor: &Actor,
        name: &str,
        request: StopPerson,
    ) -> Result<Revoked> {
        let mut write = self.begin_as_admin_at(Priority::Urgent, actor).await?;
        let person = super::find(&mut write.db, name).await?;
        let (revoked, detail) = write.stop(RevocationKind::Removal, &person, &request).await?;
        if let Some(mut detail) = detail.filter(|_| request.dry_run != Some(true)) {
            // `keys` has always named the registered ones here.
            detail["bans"] = detail["keys"].take();
            detail["keys"] = json!(Vec::from_iter(person.keys.iter().map(|key| key.fingerprint)));
            write.commit("person.remove", None, &detail).await?;
        }
        Ok(revoked)
    }
}

impl Write<'_> {
    /// Commits, unless this is a dry run or nothing has changed, here or before.
    pub(crate) async fn suspend(
        mut self,
        mut person: Person,
        request: StopPerson,
        has_changed: bool,
    ) -> Result<Suspended> {
        let (revocation, detail) = self.stop(RevocationKind::Suspension, &person, &request).await?;
        if request.dry_run != Some(true) {
            person.suspended_at = person.suspended_at.or(Some(self.origin.at));
            if let Some(detail) = detail {
                self.commit("person.suspend", None, &detail).await?;
            } else if has_changed {
                self.commit(
                    "person.change",
                    None,
                    &json!({ "person": person.name, "login": person.login }),
                )
                .await?;
            }
        }
        Ok(Suspended { person, revocation })
    }

    /// Returns the outcome, and the detail of the audit record if anything has changed. Nothing but
    /// the last admin stands in its way: a program may be asking, with nobody there to add --force.
    pub(crate) async fn stop(
        &mut self,
        kind: RevocationKind,
        person: &Person,
        request: &StopPerson,
    ) -> Result<(Revoked, Option<serde_json::Value>)> {
        self.keep_an_admin().await?;
        let break_glass = self.break_glass_keys().await?;
        let revocation = self
            .draft(kind, Target::Person(person.name.clone()), None, request.reason.clone())
            .await?;
        let bans = bans_of_person(&mut self.db, &person.name, None).await?;
        let enacted = self.enact(revocation, bans).await?;
        self.check_admin_is_kept().await?;

        let mut detail = self.detail(&enacted).await?;
        (detail["person"], detail["login"]) = (json!(person.name), json!(person.login));
        let (warnings, has_changed) =
            (self.harms(&enacted, break_glass).await?, enacted.has_changed);
        detail["warnings"] = json!(warnings);
        let revoked = self.outcome(enacted, request.dry_run == Some(true)).await?;
        Ok((Revoked { warnings, ..revoked }, has_changed.then_some(detail)))
    }

    /// Gives someone who is suspended the suspension that enforces it, unless they have one or are
    /// revoked in all clusters. Returns whether it did.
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
        for warning in revoked.warnings {
            tracing::warn!("{warning}, and stops with {name}, who is suspended");
        }
        self.record("person.suspend", None, &detail).await.map(|_| true)
    }

    /// Brings back what the suspension held. Returns the suspensions that end.
    pub(crate) async fn resume(&mut self, person: &mut Person) -> Result<Vec<Name>> {
        names::check_not_revoked(&mut self.db, "person", &person.name).await?;
        self.changing(std::slice::from_ref(&person.name)).await?;
        person.suspended_at = None;
        self.db.update_person(person).await?;
        self.lift_suspensions(&person.name, None).await
    }
}
