//! Planning grants of both kinds. A file gives them no ids, so each is paired with the stored grant
//! that is most like it.

use std::collections::{HashMap, HashSet, VecDeque};

use keylist::{Fingerprint, Time};
use keyvouch_api::config::{ClusterConfig, Fields, ObjectKind, PlannedAction, fields};
use keyvouch_api::grants::{AddGrant, ChangeGrant, TeamGrant};
use keyvouch_api::keys::{AddKey, KeyGrant};
use serde_json::json;

use super::owners::Owned;
use super::planner::{Existing, Label, Planner, disagree, holder};
use super::steps::{Scope, Step};
use crate::db::Origin;
use crate::grants::terms::GrantTerms;
use crate::prelude::*;
use crate::{grants, keys};

/// A grant of either kind, in a form that can be compared.
struct Entry {
    label: Label,
    /// All that a grant cannot change without becoming another.
    identity: String,
    terms: GrantTerms,
    /// Its fields as a file has them, without its holder.
    fields: Fields,
}

const TERMS: [&str; 4] = ["nodes", "options", "expires_at", "reason"];
/// A key grant's fields that give no access. To change one, the grant is replaced.
const REMARKS: [&str; 2] = ["person", "note"];

impl Entry {
    fn new(label: Label, terms: GrantTerms, mut fields: Fields) -> Self {
        fields.retain(|_, value| value != "");
        let fixed = fields.iter().filter(|(name, _)| {
            !TERMS.contains(&name.as_str()) && !REMARKS.contains(&name.as_str())
        });
        let identity = json!([label.name, Vec::from_iter(fixed), terms.is_authority()]).to_string();
        Self { label, identity, terms, fields }
    }

    fn of_team(cluster: &Name, grant: &TeamGrant) -> Self {
        let label = Label::new(
            ObjectKind::Grant,
            Some(cluster),
            holder(&grant.person, &grant.group, &grant.bot),
        );
        let request = AddGrant { person: None, group: None, bot: None, ..grant.clone().into() };
        Self::new(label, GrantTerms::of_team(grant), fields(&request))
    }

    fn of_key(cluster: &Name, grant: &KeyGrant) -> Self {
        let mut fields = fields(&AddKey::from(grant.clone()));
        fields.remove("public_key");
        Self::new(
            Label::new(ObjectKind::KeyGrant, Some(cluster), grant.fingerprint),
            GrantTerms::of_key(grant),
            fields,
        )
    }

    /// Two grants are alike to this degree if this is the same for both.
    fn likeness(&self, degree: Likeness) -> String {
        let GrantTerms { nodes, options, expires_at, .. } = &self.terms;
        match degree {
            Likeness::Equal => json!([self.identity, self.fields]),
            Likeness::SameAccess => json!([self.identity, nodes, options, expires_at]),
            Likeness::ButForExpiry => json!([self.identity, nodes, options]),
            Likeness::Identity => json!(self.identity),
        }
        .to_string()
    }
}

#[derive(Clone, Copy)]
enum Likeness {
    Equal,
    SameAccess,
    ButForExpiry,
    Identity,
}

struct Stored {
    id: Name,
    owner: Option<Name>,
    entry: Entry,
}

impl Stored {
    fn existing(&self, cluster: &Name, kind: Owned) -> Existing<'_> {
        let Entry { label, fields, .. } = &self.entry;
        Existing {
            label,
            fields,
            object: kind.named(&self.id),
            scope: Scope::Cluster(cluster.clone()),
            owner: self.owner.as_ref(),
        }
    }
}

struct Wanted<Request> {
    place: String,
    request: Request,
    entry: Entry,
    force: bool,
    stored: Option<Stored>,
}

/// Gives each wanted grant that has none yet a stored one that is alike and that `may_pair`.
fn pair<R>(
    wanted: &mut [Wanted<R>],
    stored: &mut [Option<Stored>],
    degree: Likeness,
    may_pair: impl Fn(&Stored) -> bool,
) {
    if wanted.iter().all(|grant| grant.stored.is_some()) {
        return;
    }
    let mut alike = HashMap::<_, VecDeque<_>>::new();
    for slot in stored {
        if let Some(likeness) =
            slot.as_ref().filter(|grant| may_pair(grant)).map(|grant| grant.entry.likeness(degree))
        {
            alike.entry(likeness).or_default().push_back(slot);
        }
    }
    for grant in wanted.iter_mut().filter(|grant| grant.stored.is_none()) {
        grant.stored = alike
            .get_mut(&grant.entry.likeness(degree))
            .and_then(|slots| slots.pop_front()?.take());
    }
}

impl Planner<'_> {
    pub(super) async fn plan_grants(&mut self) -> Result<()> {
        let with_own = self.write.db.clusters_with_grants_of(&self.run.source).await?;
        let empty = ClusterConfig::default();
        for name in self.write.db.cluster_names().await? {
            let Some(config) =
                self.config.clusters.get(&name).or(with_own.contains(&name).then_some(&empty))
            else {
                continue;
            };
            let cluster = self.write.cluster(name.as_str()).await?;
            Box::pin(self.plan_key_grants(&cluster, &config.keys)).await?;
            Box::pin(self.plan_team_grants(&name, &config.grants)).await?;
        }
        Ok(())
    }

    /// An origin from before every expiry, with which a grant that has expired can still be read.
    fn timeless(&self) -> Origin {
        Origin { at: Time::from_unix_ms(0), ..self.write.origin.clone() }
    }

    fn read_grant<G>(&mut self, place: &str, has_ttl: bool, grant: Result<G>) -> Result<Option<G>> {
        let no_ttl = || {
            Error::invalid("ttl", "a file is applied again and again, so this would never end")
                .hint("give `expires_at`")
        };
        self.unless_refused(place, if has_ttl { Err(no_ttl()) } else { grant })
    }

    async fn plan_team_grants(&mut self, cluster: &Name, listed: &[AddGrant]) -> Result<()> {
        let mut wanted = Vec::new();
        for (index, request) in listed.iter().enumerate() {
            let place = format!("clusters.{cluster}.grants[{index}]");
            let force = self.request.force || request.force == Some(true);
            let person = request.person.as_ref().map(|name| self.spelling(name));
            let request = AddGrant { person, force: Some(force), ..request.clone() };
            let grant =
                grants::propose(request.clone(), 0, &self.timeless()).map(|(grant, _)| grant);
            if let Some(grant) = self.read_grant(&place, request.ttl.is_some(), grant)? {
                self.check_holder_stays(&place, &request.group, &request.bot).await?;
                self.check_holder_stays(&place, &request.approvers, &None).await?;
                wanted.push(Wanted {
                    place,
                    request,
                    entry: Entry::of_team(cluster, &grant),
                    force,
                    stored: None,
                });
            }
        }
        let stored: Vec<TeamGrant> = self.write.db.unexpired("team_grants", Some(cluster)).await?;
        let stored = stored.into_iter().map(|grant| Stored {
            entry: Entry::of_team(cluster, &grant),
            id: grant.id,
            owner: grant.owner,
        });
        let mut new = Vec::new();
        for grant in self.reconcile(cluster, Owned::Grant, wanted, stored.collect()).await? {
            match &grant.request.person {
                Some(name) if !self.may_give_to(&grant.place, name, Some(cluster)).await? => {}
                _ => new.push(grant),
            }
        }
        self.add_all(cluster, new, Step::AddGrants).await
    }

    async fn plan_key_grants(&mut self, cluster: &ClusterRow, listed: &[AddKey]) -> Result<()> {
        let name = &cluster.name;
        // A key that is too weak by now may have a grant already. Adding one checks the strength.
        let mut lenient = cluster.clone();
        lenient.settings.min_rsa_bits = 0;
        let mut grants = Vec::new();
        for (index, request) in listed.iter().enumerate() {
            let place = format!("clusters.{name}.keys[{index}]");
            let force = self.request.force || request.force == Some(true);
            let request = AddKey {
                public_key: request.public_key.trim().into(),
                force: Some(force),
                ..request.clone()
            };
            let grant = keys::proposal::propose(
                request.clone(),
                (crate::secret::id("g"), 0),
                &lenient,
                &self.timeless(),
            )
            .map(|new| new.row.grant);
            let grant = self.read_grant(&place, request.ttl.is_some(), grant)?;
            grants.extend(grant.map(|grant| (place, request, force, grant)));
        }
        let keys = Vec::from_iter(grants.iter().map(|(.., grant)| grant.fingerprint));
        let holders = HashMap::<Fingerprint, _>::from_iter(self.write.db.key_owners(&keys).await?);
        let wanted =
            grants.into_iter().map(|(place, request, force, grant): (_, _, _, KeyGrant)| {
                let person = holders
                    .get(&grant.fingerprint)
                    .cloned()
                    .or(grant.person.as_ref().map(|name| self.spelling(name)));
                Wanted {
                    place,
                    request,
                    entry: Entry::of_key(name, &KeyGrant { person, ..grant }),
                    force,
                    stored: None,
                }
            });
        let wanted = wanted.collect();
        let stored: Vec<KeyGrant> = self.write.db.unexpired("key_grants", Some(name)).await?;
        let stored = stored.into_iter().map(|grant| Stored {
            entry: Entry::of_key(name, &grant),
            id: grant.id,
            owner: grant.owner,
        });
        let mut new = self.reconcile(name, Owned::KeyGrant, wanted, stored.collect()).await?;
        // As nobody's, such a key would outlast its person's expiry.
        let registered = HashSet::<_>::from_iter(
            self.write.db.once_registered(&keys).await?.iter().map(ToString::to_string),
        );
        let is_orphan = |grant: &mut Wanted<AddKey>| {
            !grant.entry.fields.contains_key("person")
                && registered.contains(&grant.entry.label.name)
        };
        for Wanted { place, entry, .. } in Vec::from_iter(new.extract_if(.., is_orphan)) {
            self.skip(
                &place,
                format!(
                    "{} was taken off its person; to grant it all the same, name its `person`",
                    entry.label.name
                ),
            );
        }
        self.add_all(name, new, Step::AddKeyGrants).await
    }

    /// Removes and changes the source's grants. Returns those that are left to add.
    async fn reconcile<R>(
        &mut self,
        cluster: &Name,
        kind: Owned,
        mut wanted: Vec<Wanted<R>>,
        stored: Vec<Stored>,
    ) -> Result<Vec<Wanted<R>>> {
        let mut stored = Vec::from_iter(stored.into_iter().map(Some));
        let mut expired = Vec::from_iter(
            wanted.extract_if(.., |grant| self.has_passed(grant.entry.terms.expires_at)),
        );
        let is_own = |grant: &Stored| self.owns(&grant.owner);
        for degree in [Likeness::Equal, Likeness::SameAccess] {
            pair(&mut wanted, &mut stored, degree, is_own);
        }
        for degree in [Likeness::Equal, Likeness::SameAccess] {
            pair(&mut wanted, &mut stored, degree, |_| true);
        }
        // The service stores a grant once, however often the files have it.
        let access = |grant: &Wanted<R>| grant.entry.likeness(Likeness::SameAccess);
        if wanted.iter().any(|grant| grant.stored.is_none()) {
            let mut seen = HashSet::<_>::from_iter(
                wanted.iter().filter(|grant| grant.stored.is_some()).map(access),
            );
            wanted.retain(|grant| grant.stored.is_some() || seen.insert(access(grant)));
        }
        pair(&mut wanted, &mut stored, Likeness::ButForExpiry, is_own);
        pair(&mut wanted, &mut stored, Likeness::Identity, is_own);
        pair(&mut wanted, &mut stored, Likeness::ButForExpiry, |_| true);
        pair(&mut expired, &mut stored, Likeness::ButForExpiry, |_| true);

        let (edit, remove): (fn(_, _, _) -> _, fn(_, _) -> _) = match kind {
            Owned::KeyGrant => (Step::EditKeyGrant, Step::RemoveKeyGrant),
            _ => (Step::EditGrant, Step::RemoveGrant),
        };
        for Stored { id, owner, entry } in stored.into_iter().flatten() {
            if self.owns(&owner) {
                self.remove(&entry.label, entry.fields, remove(cluster.clone(), id)).await?;
            }
        }
        for Wanted { place, entry, stored, .. } in expired {
            match stored {
                Some(live) if self.claim(&place, live.existing(cluster, kind), true).await? => {
                    self.remove(
                        &live.entry.label,
                        live.entry.fields,
                        remove(cluster.clone(), live.id),
                    )
                    .await?;
                }
                _ => entry
                    .terms
                    .expires_at
                    .iter()
                    .for_each(|at| self.skip(&place, format!("the grant expired at {at}"))),
            }
        }
        let mut new = Vec::new();
        for mut grant in wanted {
            let Some(stored) = grant.stored.take() else {
                new.push(grant);
                continue;
            };
            let Entry { label, terms, fields, .. } = &grant.entry;
            let disagrees = terms.expires_at != stored.entry.terms.expires_at
                || disagree(fields, &stored.entry.fields);
            if !self.claim(&grant.place, stored.existing(cluster, kind), disagrees).await?
                || *fields == stored.entry.fields
            {
                continue;
            }
            let Stored { id, entry: old, .. } = stored;
            if REMARKS.iter().any(|name| fields.get(*name) != old.fields.get(*name)) {
                self.remove(label, old.fields, remove(cluster.clone(), id)).await?;
                new.push(grant);
            } else if self
                .take(&grant.place, edit(cluster.clone(), id, change_to(terms, grant.force)))
                .await?
            {
                let account = fields
                    .get("account")
                    .and_then(|name| name.as_str())
                    .unwrap_or("their own account");
                let label = Label { name: format!("{} as {account}", label.name), ..label.clone() };
                self.show(PlannedAction::Change, &label, old.fields, fields.clone());
            }
        }
        Ok(new)
    }

    /// Adds the grants in one step. One whose key or person is revoked or has expired is skipped.
    async fn add_all<R: Clone>(
        &mut self,
        cluster: &Name,
        grants: Vec<Wanted<R>>,
        step: fn(Name, Vec<R>) -> Step,
    ) -> Result<()> {
        let Some(first) = grants.first() else { return Ok(()) };
        let requests = grants.iter().map(|grant| grant.request.clone()).collect();
        let Some(report) = self.attempt(&first.place, step(cluster.clone(), requests)).await?
        else {
            return Ok(());
        };
        for (index, warning) in report.warnings {
            self.warn(&grants[index].place, warning);
        }
        let mut refused = HashMap::<_, _>::from_iter(report.refused);
        let mut added = Vec::new();
        for (index, Wanted { place, request, entry, .. }) in grants.into_iter().enumerate() {
            match refused.remove(&index) {
                Some(error) if error.code == Code::Conflict => self.skip(&place, error.cause),
                Some(error) => self.refuse(&place, error)?,
                None => {
                    self.show_added(&entry.label, entry.fields);
                    added.push(request);
                }
            }
        }
        self.steps.extend((!added.is_empty()).then(|| step(cluster.clone(), added)));
        Ok(())
    }
}

fn change_to(terms: &GrantTerms, force: bool) -> ChangeGrant {
    let GrantTerms { nodes, options, expires_at, reason } = terms.clone();
    ChangeGrant {
        all_nodes: Some(nodes.is_none()),
        never_expires: Some(expires_at.is_none()),
        options: Some(options.map(|options| options.to_string()).unwrap_or_default()),
        reason: reason.or("".parse().ok()),
        force: Some(force),
        nodes,
        expires_at,
        ..ChangeGrant::default()
    }
}
