//! What a revocation does beyond its bans, and what it leaves for someone to look at.

use keylist::{Fingerprint, Name, PersonName};

use super::write::Write;
use super::{Kind, Result};
use crate::api::access::Access;
use crate::api::revocations::{Ban, Made, MadeKind, Revocation, Revoked};
use crate::api::roles::Role;

impl Write<'_> {
    /// The person's registered keys in all of `scope`, and each attributed key only where it was
    /// attributed, so that nobody can get another's key banned by mislabelling it.
    pub(super) async fn bans_of_person(
        &mut self,
        person: &PersonName,
        scope: Option<&Name>,
    ) -> Result<Vec<Ban>> {
        // Also those that they have removed, whose connections may be open.
        let registered = self.db.keys_ever_of(person).await?;
        let mut attributed = self.db.attributed_keys(person).await?;
        attributed.retain(|(key, cluster)| {
            scope.is_none_or(|scope| scope == cluster) && !registered.contains(key)
        });
        if registered.is_empty()
            && attributed.is_empty()
            && self.db.person(person.as_str()).await?.is_none()
            && self.db.made_by_person(person, self.origin.at).await?.is_empty()
        {
            return Err(Kind::NotFound.because(format!(
                "person: nobody is called `{person}`, and no key is attributed to that name; see `keyvouch person list`"
            )));
        }
        let registered =
            registered.into_iter().map(|fingerprint| Ban { fingerprint, cluster: scope.cloned() });
        Ok(registered
            .chain(
                attributed
                    .into_iter()
                    .map(|(fingerprint, cluster)| Ban { fingerprint, cluster: Some(cluster) }),
            )
            .collect())
    }

    /// Ends the sign-ins of keys that are banned everywhere and the short grants that go back to
    /// what is revoked, and takes a person's grants and roles.
    pub(super) async fn shut_out(&mut self, revocation: &Revocation, bans: &[Ban]) -> Result<()> {
        self.revoke_short_grants(revocation).await?;
        let everywhere: Vec<_> =
            bans.iter().filter(|ban| ban.cluster.is_none()).map(|ban| ban.fingerprint).collect();
        self.db.delete_person_keys(&everywhere).await?;
        let Some(name) = &revocation.person else { return Ok(()) };
        self.db.strip_person(name, revocation.cluster.as_ref()).await?;
        if let Some(mut person) =
            self.db.person(name.as_str()).await?.filter(|_| revocation.cluster.is_none())
        {
            person.suspended_at = person.suspended_at.or(Some(self.origin.at));
            self.db.update_person(&person).await?;
        }
        Ok(())
    }

    pub(super) async fn outcome(
        &mut self,
        revocation: Revocation,
        keys: Vec<Ban>,
        created: bool,
        seen: bool,
    ) -> Result<Revoked> {
        let (still_works, made) =
            (self.still_works(&keys).await?, self.made_under(&revocation).await?);
        Ok(Revoked { revocation, created, seen, keys, still_works, made })
    }

    /// Where the banned keys still get in, as far as the actor may see.
    async fn still_works(&mut self, bans: &[Ban]) -> Result<Vec<Access>> {
        let mut keys: Vec<Fingerprint> = bans.iter().map(|ban| ban.fingerprint).collect();
        keys.sort_unstable();
        keys.dedup();
        let mut found = Vec::new();
        for cluster in self.db.all_clusters().await? {
            if self.actor.has(Role::Viewer, Some(cluster.name.as_str())) {
                let banned = self.db.banned_keys(&cluster.name, &keys).await?;
                let mut covers = self.db.covers(&cluster.name, &keys).await?;
                covers.retain(|cover| banned.iter().all(|ban| ban.0 != cover.fingerprint));
                covers.retain(|cover| cover.expires_at.is_none_or(|at| at > self.origin.at));
                found.extend(covers.into_iter().map(Access::from));
            }
        }
        Ok(found)
    }

    /// What the revoked person, or the revoked key's sign-ins, made that still works.
    async fn made_under(&mut self, revocation: &Revocation) -> Result<Vec<Made>> {
        let mut made = match (&revocation.person, revocation.fingerprint) {
            (Some(person), _) => self.db.made_by_person(person, self.origin.at).await?,
            (None, Some(key)) => self.db.made_by_key(key, self.origin.at).await?,
            (None, None) => Vec::new(),
        };
        // A person's keys are open to every viewer, and a thief's new one works in any cluster.
        let may_see = |made: &Made| {
            made.kind == MadeKind::Key
                || self.actor.has(Role::Viewer, made.cluster.as_ref().map(Name::as_str))
        };
        made.retain(may_see);
        if let Some(cluster) = &revocation.cluster {
            let keys: Vec<_> = made.iter().filter_map(|made| made.id.parse().ok()).collect();
            let banned = self.db.banned_keys(cluster, &keys).await?;
            made.retain(|made| banned.iter().all(|ban| ban.0.to_string() != made.id));
        }
        made.sort_by_key(|made| std::cmp::Reverse(made.created_at));
        Ok(made)
    }
}
