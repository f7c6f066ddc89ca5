//! Revocations, and the keys that they ban.

use std::collections::HashSet;

use keylist::{Digest, Fingerprint, Note, PersonName, Time};
use keyvouch_api::revocations::{Ban, Revocation};
use sqlx::any::AnyRow;

use crate::db::column::get;
use crate::db::prelude::*;
use crate::people::names_sql::fold_all;

impl Row for Revocation {
    /// Leaves `clusters` empty, for [`Db::add_clusters`] to fill.
    fn read(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            id: get(row, "id")?,
            kind: get(row, "kind")?,
            cluster: get(row, "cluster")?,
            clusters: get::<bool>(row, "in_several")?.then(Vec::new),
            fingerprint: get(row, "fingerprint")?,
            person: get(row, "person")?,
            binds_person: get(row, "binds_person")?,
            meant_for_all: get(row, "meant_for_all")?,
            own_account: get(row, "own_account")?,
            reason: get(row, "reason")?,
            grants_matched: get(row, "grants_matched")?,
            created_at: get(row, "created_at")?,
            created_by: get(row, "created_by")?,
            lifted_at: get(row, "lifted_at")?,
            lifted_by: get(row, "lifted_by")?,
            lift_reason: get(row, "lift_reason")?,
        })
    }
}

row!(Ban { fingerprint, cluster });

/// Selects the revocations that a viewer of `among` may see, or all for `None`. One that also
/// covers other clusters shows only if its target had access in `among`. Ends in a WHERE clause.
pub(crate) fn visible(among: Option<&[Name]>) -> Sql {
    let all = sql!("SELECT * FROM revocations r WHERE 1 = 1");
    let Some(among) = among else { return all };
    let marks = "SELECT 1 FROM marks m WHERE m.revocation = r.id";
    all.then(sql!("AND (1 = 1"))
        .and_in("r.cluster", among)
        .then(sql!("OR EXISTS ({marks} AND had_access = 1"))
        .and_in("m.cluster", among)
        .then(sql!(
            ") OR in_several = 1 AND EXISTS ({marks}) AND NOT EXISTS ({marks} AND NOT (1 = 1"
        ))
        .and_in("m.cluster", among)
        .then(sql!(")))"))
}

fn ban_row(revocation: &Name, seq: i64, ban: &Ban) -> Columns {
    columns! { revocation, seq, lifted: false; ban { fingerprint, cluster } }
}

impl Db {
    /// Fills in each revocation's `clusters`, limited to `among`.
    pub(crate) async fn add_clusters(
        &mut self,
        revocations: &mut [Revocation],
        among: Option<&[Name]>,
    ) -> Result<()> {
        for Revocation { id, clusters, .. } in revocations {
            if let Some(clusters) = clusters {
                *clusters = self.marked_clusters(id).await?;
                clusters.retain(|cluster| among.is_none_or(|among| among.contains(cluster)));
            }
        }
        Ok(())
    }

    pub(super) async fn whole_revocations(&mut self, sql: Sql) -> Result<Vec<Revocation>> {
        let mut revocations = self.all(sql).await?;
        self.add_clusters(&mut revocations, None).await?;
        Ok(revocations)
    }

    pub(crate) async fn revocation(&mut self, id: &str) -> Result<Option<Revocation>> {
        Ok(self.whole_revocations(sql!("SELECT * FROM revocations WHERE id = $id")).await?.pop())
    }

    /// Keeps the ids of the revocations that a viewer of the clusters `among` may see.
    pub(crate) async fn visible_revocations(
        &mut self,
        mut ids: Vec<Name>,
        among: Option<&[Name]>,
    ) -> Result<Vec<Name>> {
        if among.is_some() {
            let seen = HashSet::<Name>::from_iter(self.all_in(visible(among), "id", &ids).await?);
            ids.retain(|id| seen.contains(id));
        }
        Ok(ids)
    }

    /// Whether the credential with this digest made the revocation, no earlier than `since`.
    pub(super) async fn is_revocation_made_with(
        &mut self,
        id: &str,
        credential: Digest,
        since: Time,
    ) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM revocations WHERE id = $id AND made_with = $credential AND created_at >= $since"
        ))
        .await
    }

    /// Lists the revocations that a viewer of `among` may see, filtered by `cluster` and `key`.
    pub(crate) async fn revocations(
        &mut self,
        among: Option<&[Name]>,
        cluster: Option<&Name>,
        key: Option<Fingerprint>,
        window: Window,
    ) -> Result<Listing<Revocation>> {
        let holds_there = "r.cluster = ? OR r.cluster IS NULL AND in_several = 0
            OR EXISTS (SELECT 1 FROM marks m WHERE m.revocation = r.id AND m.cluster = ?)";
        let sql = visible(among)
            .and(holds_there, &cluster)
            .and("id IN (SELECT revocation FROM bans WHERE fingerprint = ?)", &key);
        let mut listing = self.listing(sql, window).await?;
        self.add_clusters(&mut listing.items, among).await?;
        Ok(listing)
    }

    /// Returns the revocations in force that ban this key, oldest first.
    pub(crate) async fn revocations_banning(
        &mut self,
        key: &Fingerprint,
    ) -> Result<Vec<Revocation>> {
        self.whole_revocations(sql!(
            "SELECT * FROM revocations
                WHERE id IN (SELECT revocation FROM bans WHERE fingerprint = $key AND lifted = 0)
             ORDER BY seq"
        ))
        .await
    }

    /// Returns the revocations in force against any of these names, ignoring case.
    pub(crate) async fn revocations_binding(
        &mut self,
        names: &[PersonName],
    ) -> Result<Vec<Revocation>> {
        let sql = sql!(
            "SELECT r.* FROM spellings JOIN revocations r ON r.person = spelling WHERE binds_person = 1"
        );
        let mut revocations = self.all_in(sql, "folded", &fold_all(names)).await?;
        self.add_clusters(&mut revocations, None).await?;
        Ok(revocations)
    }

    pub(crate) async fn bound_names(&mut self) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT DISTINCT person FROM revocations WHERE binds_person = 1")).await
    }

    /// Returns a revocation's bans, except bans of short grants' throwaway ("fresh") keys.
    pub(crate) async fn bans(&mut self, id: &Name) -> Result<Vec<Ban>> {
        self.all(sql!("SELECT * FROM bans WHERE revocation = $id AND seq > 0 ORDER BY seq")).await
    }

    pub(crate) async fn fresh_key_bans(&mut self, id: &Name) -> Result<Vec<Ban>> {
        self.all(sql!("SELECT * FROM bans WHERE revocation = $id AND seq = 0")).await
    }

    /// Bans short grants' throwaway keys. With `seq` 0, they displace no ban from a full KRL.
    pub(crate) async fn insert_fresh_key_bans(&mut self, id: &Name, bans: &[Ban]) -> Result<()> {
        self.insert_all("bans", bans.iter().map(|ban| ban_row(id, 0, ban)).collect(), "").await
    }

    /// Returns each of `keys` that is banned in the cluster, with the sequence number of its ban.
    pub(crate) async fn banned_keys(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
    ) -> Result<Vec<(Fingerprint, u64)>> {
        let sql = sql!(
            "SELECT fingerprint, seq FROM bans WHERE lifted = 0 AND COALESCE(cluster, $cluster) = $cluster"
        );
        self.all_in(sql, "fingerprint", keys).await
    }

    /// Returns the clusters that banned the key before `seq`, ignoring bans for all clusters.
    pub(crate) async fn clusters_banning(
        &mut self,
        key: &Fingerprint,
        seq: i64,
    ) -> Result<Vec<Name>> {
        self.all(sql!(
            "SELECT cluster FROM bans WHERE fingerprint = $key AND lifted = 0 AND cluster IS NOT NULL AND seq < $seq"
        ))
        .await
    }

    pub(crate) async fn keys_banned_everywhere(&mut self) -> Result<Vec<Fingerprint>> {
        self.all(sql!("SELECT fingerprint FROM bans WHERE lifted = 0 AND cluster IS NULL")).await
    }

    /// The clusters in which the target of any of these revocations had access.
    pub(crate) async fn clusters_affected_by(&mut self, ids: &[Name]) -> Result<Vec<Name>> {
        self.all_in(sql!("SELECT cluster FROM marks WHERE had_access = 1"), "revocation", ids).await
    }

    pub(crate) async fn clusters_accessed(
        &mut self,
        keys: &[Fingerprint],
        person: Option<&PersonName>,
    ) -> Result<Vec<Name>> {
        let mut found = Vec::new();
        for cluster in self.cluster_names().await? {
            found.extend(self.had_access(&cluster, keys, person).await?.then_some(cluster));
        }
        Ok(found)
    }

    /// Whether any of the keys, or the person, has or had a way into the cluster.
    pub(crate) async fn had_access(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
        person: Option<&PersonName>,
    ) -> Result<bool> {
        let by_right = sql!(
            "SELECT 1 FROM team_grants WHERE cluster = $cluster AND person = $person
             UNION ALL SELECT 1 FROM members m JOIN team_grants g ON g.group_name = m.group_name
                WHERE g.cluster = $cluster AND m.person = $person
             UNION ALL SELECT 1 FROM held_roles WHERE role <> 'viewer' AND COALESCE(cluster, $cluster) = $cluster
                AND person = $person"
        );
        let mut found = person.is_some() && self.exists(by_right).await?;
        for keys in keys.chunks(100) {
            let by_key = sql!("SELECT 1 FROM listed_keys WHERE cluster = $cluster")
                .and_in("fingerprint", keys)
                .then(sql!("UNION ALL SELECT 1 FROM logins WHERE cluster || '' = $cluster"))
                .and_in("fingerprint", keys)
                .then(sql!(
                    "UNION ALL SELECT 1 FROM strays JOIN nodes n ON n.id = node WHERE n.cluster || '' = $cluster"
                ))
                .and_in("fingerprint", keys);
            found = found || self.exists(by_key).await?;
        }
        Ok(found)
    }

    /// `made_with` is the digest of the actor's credential, which may then read the receipt.
    pub(super) async fn insert_revocation(
        &mut self,
        r: &Revocation,
        made_with: Option<Digest>,
    ) -> Result<()> {
        self.record_spellings(r.person.iter().map(PersonName::as_str).collect()).await?;
        let seq = self.next_seq(1).await?;
        let row = columns! { seq, made_with, in_several: r.clusters.is_some(); r {
            id, kind, cluster, fingerprint, person, binds_person, meant_for_all, own_account, reason,
            grants_matched, created_at, created_by
        } };
        self.insert("revocations", row).await
    }

    pub(super) async fn set_meant_for_all(&mut self, r: &Revocation) -> Result<()> {
        let differs = sql!("id = $r.id AND meant_for_all <> $r.meant_for_all");
        self.update("revocations", columns! { ; r { meant_for_all } }, differs).await
    }

    pub(super) async fn insert_bans(&mut self, id: &Name, bans: &[Ban]) -> Result<()> {
        let numbered = (self.next_seq(bans.len()).await?..).zip(bans);
        let rows = numbered.map(|(seq, ban)| ban_row(id, seq, ban));
        self.insert_all("bans", rows.collect(), "").await
    }

    pub(crate) async fn delete_bans_of_key(&mut self, id: &Name, key: &Fingerprint) -> Result<()> {
        self.run(sql!("DELETE FROM bans WHERE revocation = $id AND fingerprint = $key")).await
    }

    /// Stops the revocation from applying to its person. The keys that it has banned stay banned.
    pub(crate) async fn unbind_person(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("UPDATE revocations SET binds_person = 0 WHERE id = $id")).await
    }

    pub(super) async fn lift_revocation(
        &mut self,
        id: &Name,
        reason: Option<&Note>,
        by: &Origin,
    ) -> Result<()> {
        self.run(sql!("UPDATE bans SET lifted = 1 WHERE revocation = $id")).await?;
        let set = columns! { binds_person: false, lifted_at: by.at, lifted_by: by.by, lift_reason: reason };
        self.update("revocations", set, sql!("id = $id")).await
    }

    pub(super) async fn newest_revocations(
        &mut self,
        among: Option<&[Name]>,
        before: Option<Cursor>,
    ) -> Result<Listing<Revocation>> {
        let sql = visible(among).and("seq < ?", &before.map(|cursor| cursor.number));
        let mut page =
            self.page(sql.then(sql!("ORDER BY seq DESC")), Window::console(None)).await?;
        self.add_clusters(&mut page.items, among).await?;
        Ok(page)
    }
}
