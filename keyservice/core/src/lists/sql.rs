//! SQL for the grants from which a cluster's list is built, and for storing the list's pages.

use keylist::list::{Edited, Grant};
use keylist::{Account, Digest, Fingerprint, Options, PersonName, PublicKey, Selector, Time};
use keyvouch_api::access::{AccessFilter, Via};
use serde_json::json;

use crate::db::prelude::*;

/// The SQL views that yield [`EffectiveGrant`] rows. Query each separately, to use its indexes.
pub(crate) const VIEWS: [&str; 3] = ["key_covers", "team_covers", "short_covers"];

row! {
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
        pub group as "group_name": Option<Name>,
        pub bot: Option<Name>,
    }
}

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
        160 + 2 * texts.into_iter().flatten().map(str::len).sum::<usize>()
    }

    /// Whether the grant is unexpired and its key meets the cluster's minimum RSA size.
    pub fn holds(&self, now: Time, min_rsa_bits: u32) -> bool {
        self.expires_at.is_none_or(|at| at > now)
            && self.public_key.rsa_bits().is_none_or(|bits| bits >= min_rsa_bits)
    }

    pub fn grant(&self) -> Grant {
        let Self { id, account, options, nodes, expires_at, break_glass, .. } = self.clone();
        let info = match self.via {
            Via::Short => Some(json!({ "short": true })),
            Via::RevokedShort => Some(json!({ "short": true, "revoked": true })),
            Via::Key | Via::Person | Via::Group => None,
        };
        Grant { id, account, options, nodes, expires_at, break_glass, info }
    }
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

    pub(crate) async fn break_glass_grants(
        &mut self,
        cluster: &Name,
    ) -> Result<Vec<EffectiveGrant>> {
        let [keys, teams, _] = VIEWS
            .map(|view| sql!("SELECT * FROM {view} WHERE break_glass = 1 AND cluster = $cluster"));
        self.all(keys.then(sql!("UNION ALL")).then(teams)).await
    }

    /// Returns unbanned keys' unexpired grants to this account: up to `most` key grants, and up to
    /// `most` keys for each grant to a person or group.
    pub(crate) async fn effective_grants_of_account(
        &mut self,
        cluster: &Name,
        account: &Account,
        most: usize,
    ) -> Result<Vec<EffectiveGrant>> {
        let live = sql!(
            "AND COALESCE(expires_at > $self.now, TRUE) AND NOT EXISTS (SELECT 1 FROM bans b
                    WHERE b.fingerprint = c.fingerprint AND b.lifted = 0 AND COALESCE(b.cluster, $cluster) = $cluster)
                 LIMIT {most}"
        );
        let own = sql!(
            "SELECT * FROM key_covers c WHERE cluster = $cluster AND account || '' = $account"
        );
        let mut grants: Vec<EffectiveGrant> = self.all(own.then(live.clone())).await?;
        let of_teams =
            sql!("SELECT id FROM team_grants WHERE cluster = $cluster AND account = $account");
        for grant in self.all::<Name>(of_teams).await? {
            grants.extend(
                self.all(sql!("SELECT * FROM team_covers c WHERE id = $grant").then(live.clone()))
                    .await?,
            );
        }
        Ok(grants)
    }

    /// Returns a page, oldest first. It may exceed its limit, since a group's grant is never split.
    pub(crate) async fn matching_effective_grants(
        &mut self,
        among: &[Name],
        f: &AccessFilter,
        window: Window,
    ) -> Result<Listing<EffectiveGrant>> {
        let matching = |view| {
            sql!("SELECT * FROM {view} WHERE 1 = 1")
                .and_in("cluster", among)
                .and("person = ? OR fingerprint IN (SELECT fingerprint FROM person_keys WHERE person = ?)", &f.person)
                .and("fingerprint = ?", &f.fingerprint)
                .and("account = ?", &f.account)
        };
        let mut items = Vec::<EffectiveGrant>::new();
        let mut ends = Vec::new();
        for view in VIEWS {
            let page = self.listing(matching(view), window).await?;
            items.extend(page.items);
            ends.extend(page.next.map(|next| next.number));
        }
        let end = ends.into_iter().min();
        if let Some(end) = end {
            items.retain(|effective| effective.seq < end);
            for view in VIEWS {
                items.extend(self.all(matching(view).and("seq = ?", &Some(end))).await?);
            }
        }
        items.sort_by_key(|effective| effective.seq);
        Ok(Listing { items, next: end.map(Cursor::from) })
    }

    /// Remembers that the cluster's list has held these keys, and whose they were, for revocations
    /// after the grants are gone. Each slice holds one key's grants.
    pub(super) async fn record_listed(&mut self, keys: &[&[EffectiveGrant]]) -> Result<()> {
        let row = |grants: &&[EffectiveGrant]| {
            let first = &grants[0];
            let break_glass = || grants.iter().filter(|grant| grant.break_glass);
            let mut of_key = grants.iter().filter(|grant| grant.via == Via::Key);
            columns! {
                person: grants.iter().find_map(|grant| grant.person.as_ref()),
                attributed_to: of_key.find_map(|grant| grant.person.as_ref()),
                break_glass: break_glass().count() > 0,
                break_glass_authority: break_glass().any(|grant| grant.grant().is_authority());
                first { fingerprint, cluster }
            }
        };
        let keep_flags = "ON CONFLICT (fingerprint, cluster) DO UPDATE SET person = excluded.person,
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

    /// Finds the person or bot behind a login. Tries the short grant, the key's registration, the
    /// key grant, and then whose the key was when it was last in the cluster's list.
    pub(crate) async fn holder(
        &mut self,
        cluster: &Name,
        key: &Fingerprint,
        grant: Option<&Name>,
    ) -> Result<(Option<PersonName>, Option<Name>)> {
        let short =
            sql!("SELECT person, bot FROM short_grants WHERE id = $grant AND cluster = $cluster");
        if let Some(holder) = self.first(short).await? {
            return Ok(holder);
        }
        let person = sql!(
            "SELECT COALESCE(
                (SELECT person FROM person_keys WHERE fingerprint = $key),
                (SELECT person FROM key_grants WHERE id = $grant AND cluster = $cluster),
                (SELECT person FROM listed_keys WHERE fingerprint = $key AND cluster = $cluster
                    AND NOT EXISTS (SELECT 1 FROM key_grants WHERE id = $grant)))"
        );
        Ok((self.one(person).await?, None))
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
