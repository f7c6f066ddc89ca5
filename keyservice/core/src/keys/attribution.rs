//! Finding who owns the keys of a batch, and whether a key or its owner is revoked.

use std::collections::{BTreeSet, HashMap, HashSet};

use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::people::Standing;

use super::proposal::Proposal;
use crate::people::names::{Names, why_revoked};
use crate::prelude::*;

pub struct Attribution {
    cluster: Name,
    banned: HashSet<Fingerprint>,
    registered: HashMap<Fingerprint, PersonName>,
    names: Names,
    expiries: HashMap<PersonName, Time>,
    now: Time,
}

impl Attribution {
    pub async fn load(
        db: &mut Db,
        cluster: &Name,
        keys: &[Fingerprint],
        named: BTreeSet<PersonName>,
    ) -> Result<Self> {
        let registered = HashMap::from_iter(db.key_owners(keys).await?);
        let people = Vec::from_iter(named.into_iter().chain(registered.values().cloned()));
        let names = Names::load(db, &people).await?;
        let stored =
            Vec::from_iter(people.iter().filter_map(|name| names.person(name).ok()?.cloned()));
        Ok(Self {
            cluster: cluster.clone(),
            banned: db.banned_keys(cluster, keys).await?.into_iter().map(|ban| ban.0).collect(),
            registered,
            expiries: db.expiries(&stored).await?,
            names,
            now: db.now,
        })
    }

    /// Refuses a revoked key or person, and sets the grant's person. A registered key is always
    /// attributed to the person it is registered on, whomever the request names.
    pub fn attribute(&self, mut proposal: Proposal) -> Result<Proposal> {
        let grant = &mut proposal.row.grant;
        let named = match &grant.person {
            Some(name) => Some(self.names.person(name)?.unwrap_or(name).clone()),
            None => None,
        };
        let owner = self.registered.get(&grant.fingerprint);
        for name in named.iter().chain(owner) {
            if let Some(ban) = self.names.revocations(name).find(|ban| ban.holds_in(&self.cluster))
            {
                return Err(Error::conflict(why_revoked(name, ban)).field("person"));
            }
        }
        if self.banned.contains(&grant.fingerprint) {
            return Err(Error::conflict(format!("{} is revoked", grant.fingerprint))
                .field("public_key")
                .hint("use a new key, or ask an admin to lift the revocation"));
        }
        if let Some((named, owner)) =
            named.as_ref().zip(owner).filter(|(named, owner)| named != owner)
        {
            proposal.warnings.push(format!(
                "the key is registered on {owner}, so the grant is theirs and not {named}'s"
            ));
        }
        grant.person = owner.cloned().or(named);
        grant.person_expires_at =
            grant.person.as_ref().and_then(|name| self.expiries.get(name)).copied();
        if let Some((name, at)) = grant.person.as_ref().zip(grant.person_expires_at) {
            if let Some(why) = Standing::Expired(at).why_not(name).filter(|_| at <= self.now) {
                return Err(Error::conflict(why)
                    .field("person")
                    .hint("an admin moves that with `keyvouch person set`"));
            }
            let ends_sooner = grant.expires_at.is_none_or(|own| at < own);
            proposal.warnings.extend(
                ends_sooner.then(|| format!("the grant ends with the access of {name}, at {at}")),
            );
        }
        Ok(proposal)
    }
}
