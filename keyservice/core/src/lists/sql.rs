//! SQL for the grants from which a cluster's list is built, and for storing the list's pages.

use std::collections::{BTreeMap, HashMap, HashSet};

use keylist::accounts::{PersonId, Privileges};
use keylist::decision::{Form, Refusal, judge};
use keylist::head::Generation;
use keylist::list::{Edited, Grant};
use keylist::{Account, Digest, Fingerprint, Options, PersonName, PublicKey, Selector, Time};
use keyvouch_api::access::Via;
use serde_json::json;

use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

/// The SQL views that yield [`EffectiveGrant`] rows. Query each separately, to use its indexes.
pub(crate) const VIEWS: [&str; 3] = ["key_covers", "team_covers", "short_covers"];

/// For each of a key's grants, the generation since which the list has admitted it as it is now. A
/// grant that is older than these records has no entry.
pub(crate) type ListedSince = BTreeMap<Name, Generation>;

/// One grant as it applies to one key.
#[derive(Debug, Clone)]
pub struct EffectiveGrant {
    pub seq: i64,
    pub id: Name,
    pub cluster: Name,
    pub fingerprint: Fingerprint,
    pub public_key: PublicKey,
    pub account: Account,
    pub options: Option<Options>,
    pub nodes: Option<Selector>,
    pub expires_at: Option<Time>,
    pub break_glass: bool,
    pub person: Option<PersonName>,
    pub via: Via,
    pub group: Option<Name>,
    pub bot: Option<Name>,
    /// Set if the grant is for this person's own account.
    pub person_id: Option<PersonId>,
    pub privileges: Privileges,
    /// When an approved short grant's connections end. Only [`Db::add_approved_times`] sets it.
    pub approved_until: Option<Time>,
}

row! { EffectiveGrant {
    seq, id, cluster, fingerprint, public_key, account, options, nodes, expires_at, break_glass, person,
    via, group as "group_name", bot, person_id, privileges; approved_until
} }

impl EffectiveGrant {
    pub fn is_short(&self) -> bool {
        matches!(self.via, Via::Short | Via::RevokedShort)
    }

    /// Returns an upper bound on the grant's size in the list. JSON escaping may double each byte.
    pub fn size(&self) -> usize {
        let texts = [
            self.options.as_ref().map(Options::as_str),
            self.nodes.as_ref().map(Selector::as_str),
            Some(self.account.as_str()),
        ];
        let personal = self.person_id.as_ref().map_or(0, |_| 40 + self.privileges.size());
        200 + personal + 2 * texts.into_iter().flatten().map(str::len).sum::<usize>()
    }

    /// Why no node of the cluster admits the key through this grant, leaving bans aside.
    pub fn refusal(&self, cluster: &ClusterRow, now: Time) -> Option<Refusal> {
        judge(&self.public_key, &self.grant(), &cluster.situation(None, now), Form::Any).err()
    }

    pub fn grant(&self) -> Grant {
        let Self { id, account, options, nodes, expires_at, break_glass, .. } = self.clone();
        let mut info = match self.via {
            Via::Short => Some(json!({ "short": true })),
            Via::RevokedShort => Some(json!({ "short": true, "revoked": true })),
            // The views give this expiry to the grants of a person who is held back.
            _ if expires_at == Some(Time::from_unix_ms(0)) => Some(json!({ "revoked": true })),
            _ => None,
        };
        if let (Some(info), Some(until)) = (&mut info, self.approved_until) {
            info["until"] = json!(until);
        }
        let grant = Grant { id, account, options, nodes, expires_at, break_glass, info };
        match &self.person_id {
            Some(person) => grant.personal(person, &self.privileges),
            None => grant,
        }
    }
}

/// Returns a key's grants, dropping the oldest short grants if the key's record in the list would
/// exceed its size limit. An oversized record would make a revocation fail.
pub fn grants_that_fit(effective_grants: &[EffectiveGrant]) -> Vec<Grant> {
    let standing = effective_grants.iter().filter(|grant| !grant.is_short());
    let taken = standing.map(EffectiveGrant::size).sum();
    let mut room = (keylist::limits::RECORD - 8 * 1024).saturating_sub(taken);
    let fits = |effective: &&EffectiveGrant| {
        !effective.is_short()
            || room.checked_sub(effective.size()).map(|left| room = left).is_some()
    };
    let mut grants =
        Vec::from_iter(effective_grants.iter().rev().filter(fits).map(EffectiveGrant::grant));
    grants.reverse();
    grants
}

impl Db {
    /// The grants that cover these keys, by key and then oldest first.
    pub(crate) async fn effective_grants(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
    ) -> Result<Vec<EffectiveGrant>> {
        let mut grants = Vec::<EffectiveGrant>::new();
        for view in VIEWS {
            // `|| ''` hides the cluster index, which stale statistics would wrongly favour.
            let column = if view == "team_covers" { "cluster" } else { "cluster || ''" };
            let sql = sql!("SELECT * FROM {view} WHERE {column} = $cluster");
            grants.extend(self.all_in(sql, "fingerprint", keys).await?);
        }
        grants.sort_by_key(|effective| (effective.fingerprint, effective.seq));
        Ok(grants)
    }

    pub(super) async fn add_approved_times(&mut self, grants: &mut [EffectiveGrant]) -> Result<()> {
        let short =
            Vec::from_iter(grants.iter().filter(|grant| grant.is_short()).map(|grant| &grant.id));
        let sql =
            sql!("SELECT id, approved_until FROM short_grants WHERE approved_until IS NOT NULL");
        let times = HashMap::<Name, Time>::from_iter(self.all_in(sql, "id", &short).await?);
        grants.iter_mut().for_each(|grant| grant.approved_until = times.get(&grant.id).copied());
        Ok(())
    }

    /// A node ends a connection if the list marks the grant that it came through. So for a person who
    /// is held back, this adds such a mark for each grant that is gone but still has a connection.
    pub(super) async fn add_grants_of_held_connections(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
        grants: &mut Vec<EffectiveGrant>,
    ) -> Result<()> {
        row! {
            struct Connection {
                grant_id: Name,
                account: String,
                public_key: PublicKey,
                person: PersonName,
            }
        }
        if !self.exists(sql!("SELECT 1 FROM people WHERE held_back IS NOT NULL")).await? {
            return Ok(());
        }
        let sql = sql!(
            "SELECT DISTINCT l.grant_id, l.account, k.public_key, k.person
             FROM person_keys k JOIN people p ON p.name = k.person JOIN logins l ON l.fingerprint = k.fingerprint
             WHERE p.held_back IS NOT NULL AND l.ended_at IS NULL AND l.grant_id IS NOT NULL AND l.cluster || '' = $cluster"
        );
        let mut known = HashSet::<_>::from_iter(
            grants.iter().map(|grant| (grant.fingerprint, grant.id.clone())),
        );
        for Connection { grant_id: id, account, public_key, person } in
            self.all_in(sql, "k.fingerprint", keys).await?
        {
            let fingerprint = public_key.fingerprint();
            if let Ok(account) = account.parse()
                && known.insert((fingerprint, id.clone()))
            {
                grants.push(EffectiveGrant {
                    seq: 0,
                    id,
                    cluster: cluster.clone(),
                    fingerprint,
                    public_key,
                    account,
                    options: None,
                    nodes: None,
                    expires_at: Some(Time::from_unix_ms(0)),
                    break_glass: false,
                    person: Some(person),
                    // Like such a short grant, it gives way if the key's record would be too large.
                    via: Via::RevokedShort,
                    group: None,
                    bot: None,
                    person_id: None,
                    privileges: Privileges::default(),
                    approved_until: None,
                });
            }
        }
        grants.sort_by_key(|effective| (effective.fingerprint, effective.seq));
        Ok(())
    }

    pub(crate) async fn break_glass_grants(
        &mut self,
        cluster: &Name,
    ) -> Result<Vec<EffectiveGrant>> {
        let [keys, teams, _] = VIEWS
            .map(|view| sql!("SELECT * FROM {view} WHERE break_glass = 1 AND cluster = $cluster"));
        self.all(keys.then(sql!("UNION ALL")).then(teams)).await
    }

    pub(crate) async fn granted_rsa_keys(&mut self, cluster: &Name) -> Result<Vec<Fingerprint>> {
        let mut keys = Vec::new();
        for view in VIEWS {
            let sql = sql!(
                "SELECT fingerprint FROM {view} WHERE cluster = $cluster AND public_key LIKE 'ssh-rsa %'"
            );
            keys.extend(self.all::<Fingerprint>(sql).await?);
        }
        Ok(keys)
    }

    /// Remembers that the cluster's list has held these keys, and whose they were, for revocations
    /// after the grants are gone. Each slice holds one key's grants.
    pub(super) async fn record_listed(
        &mut self,
        keys: &[&[EffectiveGrant]],
        since: &HashMap<Fingerprint, ListedSince>,
    ) -> Result<()> {
        let row = |grants: &&[EffectiveGrant]| {
            let first = &grants[0];
            let break_glass = || grants.iter().filter(|grant| grant.break_glass);
            let mut of_key = grants.iter().filter(|grant| grant.via == Via::Key);
            columns! {
                since: since[&first.fingerprint],
                person: grants.iter().find_map(|grant| grant.person.as_ref()),
                attributed_to: of_key.find_map(|grant| grant.person.as_ref()),
                break_glass: break_glass().count() > 0,
                break_glass_authority: break_glass().any(|grant| grant.grant().is_authority());
                first { fingerprint, cluster }
            }
        };
        let keep_flags = "ON CONFLICT (fingerprint, cluster) DO UPDATE SET person = excluded.person, since = excluded.since,
            attributed_to = COALESCE(excluded.attributed_to, listed_keys.attributed_to),
            break_glass = listed_keys.break_glass | excluded.break_glass,
            break_glass_authority = listed_keys.break_glass_authority | excluded.break_glass_authority";
        self.insert_all("listed_keys", keys.iter().map(row).collect(), keep_flags).await
    }

    /// Whether the key has ever been in a cluster's list, banned, registered or used for a login.
    pub(crate) async fn knows_key(&mut self, key: &Fingerprint) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM listed_keys WHERE fingerprint = $key
             UNION ALL SELECT 1 FROM bans WHERE fingerprint = $key
             UNION ALL SELECT 1 FROM logins WHERE fingerprint = $key
             UNION ALL SELECT 1 FROM registrations WHERE fingerprint = $key"
        ))
        .await
    }

    pub(crate) async fn pages(
        &mut self,
        cluster: &Name,
        digests: &[Digest],
    ) -> Result<Vec<(Digest, Vec<u8>)>> {
        let sql = sql!("SELECT digest, body FROM pages WHERE cluster = $cluster");
        self.all_in(sql, "digest", digests).await
    }

    pub(super) async fn store_pages(&mut self, cluster: &Name, edited: Edited) -> Result<()> {
        let dropped = Vec::from_iter(edited.dropped);
        let supersede = sql!("UPDATE pages SET superseded_at = $self.now WHERE cluster = $cluster");
        self.run_in(supersede, "digest", &dropped).await?;
        let rows =
            edited.added.into_iter().map(|(digest, body)| columns! { cluster, digest, body });
        let revive = "ON CONFLICT (cluster, digest) DO UPDATE SET superseded_at = NULL";
        self.insert_all("pages", rows.collect(), revive).await
    }

    pub(crate) async fn prune_pages(&mut self, before: Time) -> Result<()> {
        self.delete_in_batches("pages", "cluster, digest", sql!("superseded_at < $before"))
            .await
            .map(drop)
    }
}
