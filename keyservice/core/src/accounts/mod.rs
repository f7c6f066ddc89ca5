//! Personal accounts: which people have one in a cluster, with what privileges, and whose is stopped.
//! Lists and the answer to "who can get in" both go by [`load`].

pub(crate) mod ids;
pub(crate) mod listing;
mod sql;

use std::collections::{HashMap, HashSet};

use keylist::accounts::{PersonId, Privileges, Shell};
use keylist::list::Grant;
use keylist::{Account, PersonName, Selector, Time};
use keyvouch_api::people::HoldReason;

use crate::people::names::Names;
use crate::prelude::*;

row! {
    pub(crate) struct AccountHolder {
        pub name: PersonName,
        pub person_id: PersonId,
        pub login: Option<Account>,
        pub uid: u32,
        pub gid: u32,
        pub shell: Option<Shell>,
        suspended_at: Option<Time>,
        expires_at: Option<Time>,
        held_back: Option<HoldReason>,
    }
}

row! {
    /// An own-account grant, or a short grant that has privileges.
    pub(crate) struct AccountGrant {
        holder: PersonName,
        seq: i64,
        pub id: Name,
        pub nodes: Option<Selector>,
        pub expires_at: Option<Time>,
        break_glass: bool,
        /// Whether its privileges are only what its holder may ask for.
        pub is_on_request: bool,
        is_short: bool,
        pub privileges: Privileges,
    }
}

/// One person's account in one cluster.
pub(crate) struct OwnAccount {
    pub holder: AccountHolder,
    /// Whether the person is suspended or banned there, or has lost their every key to a ban.
    pub is_stopped: bool,
    /// Standing grants, oldest first, and then short ones, newest first. None if it is stopped.
    pub grants: Vec<AccountGrant>,
}

impl AccountGrant {
    /// The grant as a list has it, for the account `login` of this person.
    pub fn listed(&self, person: &PersonId, login: &Account) -> Grant {
        let grant = Grant {
            id: self.id.clone(),
            account: login.clone(),
            options: None,
            nodes: self.nodes.clone(),
            expires_at: self.expires_at,
            break_glass: self.break_glass,
            info: self.is_short.then(|| serde_json::json!({ "short": true })),
        };
        let none = Privileges::default();
        grant.personal(person, if self.is_on_request { &none } else { &self.privileges })
    }
}

pub(crate) async fn load(
    db: &mut Db,
    cluster: &Name,
    holders: Vec<AccountHolder>,
) -> Result<Vec<OwnAccount>> {
    let people = Vec::from_iter(holders.iter().map(|holder| holder.name.clone()));
    let ids = Vec::from_iter(holders.iter().map(|holder| &holder.person_id));
    let mut found = db.own_account_grants(cluster, &people).await?;
    found.extend(db.privileged_short_grants(cluster, &ids).await?);
    found
        .sort_by_key(|grant| (grant.is_short, if grant.is_short { -grant.seq } else { grant.seq }));
    let mut grants = HashMap::<_, Vec<_>>::new();
    for grant in found {
        grants.entry(grant.holder.clone()).or_default().push(grant);
    }
    let names = Names::load(db, &people).await?;
    let keyless = HashSet::<_>::from_iter(db.left_keyless_by_bans(cluster, &people).await?);

    let account = |holder: AccountHolder| {
        let is_stopped = holder.suspended_at.is_some()
            || keyless.contains(&holder.name)
            || names.revocations(&holder.name).any(|revocation| revocation.holds_in(cluster));
        let mut grants = grants.remove(&holder.name).filter(|_| !is_stopped).unwrap_or_default();
        grants.retain(|grant| holder.held_back.is_none() || grant.break_glass);
        for grant in &mut grants {
            grant.expires_at = grant.expires_at.into_iter().chain(holder.expires_at).min();
        }
        OwnAccount { holder, is_stopped, grants }
    };
    Ok(holders.into_iter().map(account).collect())
}
