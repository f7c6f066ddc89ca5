//! What a cluster's list is built from, and its pages.

use anyhow::Result;
use keylist::list::{Edited, Grant};
use keylist::{Account, Digest, Fingerprint, Name, Options, PersonName, PublicKey, Selector, Time};
use keyvouch_api::access::{AccessFilter, Via};
use keyvouch_api::{Cursor, Listing};
use serde_json::json;

use crate::db::{Db, Window};

/// The views of covers. They are asked one by one, so that each uses its indexes.
pub(crate) const VIEWS: [&str; 3] = ["key_covers", "team_covers", "short_covers"];

/// One grant as it applies to one key.
#[derive(Debug, Clone)]
pub struct Cover {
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
}

row!(Cover {
    seq,
    id,
    cluster,
    fingerprint,
    public_key,
    account,
    options,
    nodes,
    expires_at,
    break_glass,
    person,
    via,
    group: "group_name",
    bot
});

impl Cover {
    pub fn is_short(&self) -> bool {
        matches!(self.via, Via::Short | Via::RevokedShort)
    }

    /// No less than it takes in a record, where JSON may double an option's every byte.
    pub fn size(&self) -> usize {
        let texts = [
            self.options.as_ref().map(Options::as_str),
            self.nodes.as_ref().map(Selector::as_str),
            Some(self.account.as_str()),
        ];
        160 + 2 * texts.into_iter().flatten().map(str::len).sum::<usize>()
    }

    /// Whether nodes honour it now, under the cluster's smallest RSA size.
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
    pub(crate) async fn covers(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
    ) -> Result<Vec<Cover>> {
        let mut covers = Vec::<Cover>::new();
        for view in VIEWS {
            // A key is rarer than its cluster, whose index a planner with old statistics would take.
            let column = if view == "team_covers" { "cluster" } else { "cluster || ''" };
            covers.extend(
                self.all_in(
                    sql!("SELECT * FROM {view} WHERE {column} = ?", cluster),
                    "fingerprint",
                    keys,
                )
                .await?,
            );
        }
        covers.sort_by_key(|cover| (cover.fingerprint, cover.seq));
        Ok(covers)
    }

    pub(crate) async fn break_glass_covers(&mut self, cluster: &Name) -> Result<Vec<Cover>> {
        let [keys, teams, _] = VIEWS.map(|view| {
            sql!("SELECT * FROM {view} WHERE break_glass = 1 AND cluster = ?", cluster)
        });
        self.all(keys.then(sql!("UNION ALL")).then(teams)).await
    }

    /// The first few covers by grants that name this account.
    pub(crate) async fn covers_of_account(
        &mut self,
        cluster: &Name,
        account: &Account,
        now: Time,
        most: usize,
    ) -> Result<Vec<Cover>> {
        let live = || {
            sql!(
                "AND COALESCE(expires_at > ?, TRUE) AND NOT EXISTS (SELECT 1 FROM bans b
                    WHERE b.fingerprint = c.fingerprint AND b.lifted = 0 AND COALESCE(b.cluster, ?) = ?)
                 LIMIT {most}",
                now, cluster, cluster
            )
        };
        let own = sql!(
            "SELECT * FROM key_covers c WHERE cluster = ? AND account || '' = ?",
            cluster,
            account
        );
        let mut covers: Vec<Cover> = self.all(own.then(live())).await?;
        let grants =
            sql!("SELECT id FROM team_grants WHERE cluster = ? AND account = ?", cluster, account);
        for grant in self.all::<Name>(grants).await? {
            covers.extend(
                self.all(sql!("SELECT * FROM team_covers c WHERE id = ?", grant).then(live()))
                    .await?,
            );
        }
        Ok(covers)
    }

    /// A page of whole grants, oldest first: that of a group may take it past its limit.
    pub(crate) async fn matching_covers(
        &mut self,
        among: &[Name],
        f: &AccessFilter,
        window: Window,
    ) -> Result<Listing<Cover>> {
        let matching = |view| {
            sql!("SELECT * FROM {view} WHERE 1 = 1")
                .and_in("cluster", among)
                .and("person = ? OR fingerprint IN (SELECT fingerprint FROM person_keys WHERE person = ?)", &f.person)
                .and("fingerprint = ?", &f.fingerprint)
                .and("account = ?", &f.account)
        };
        let (mut items, mut ends) = (Vec::<Cover>::new(), Vec::new());
        for view in VIEWS {
            let page = self.listing(matching(view), window).await?;
            items.extend(page.items);
            ends.extend(page.next.map(|next| next.number));
        }
        let end = ends.into_iter().min();
        if let Some(end) = end {
            items.retain(|cover| cover.seq < end);
            for view in VIEWS {
                items.extend(self.all(matching(view).and("seq = ?", &Some(end))).await?);
            }
        }
        items.sort_by_key(|cover| cover.seq);
        Ok(Listing { items, next: end.map(Cursor::from) })
    }

    /// Notes that the cluster's list holds these keys, each given as its covers.
    pub(super) async fn note_listed(&mut self, keys: &[&[Cover]]) -> Result<()> {
        let row = |covers: &&[Cover]| {
            let break_glass = || covers.iter().filter(|cover| cover.break_glass);
            let as_authority = break_glass().any(|cover| cover.grant().is_authority());
            let person = covers.iter().find_map(|cover| cover.person.as_ref());
            let attributed = covers
                .iter()
                .filter(|cover| cover.via == Via::Key)
                .find_map(|cover| cover.person.as_ref());
            values![
                covers[0].fingerprint,
                covers[0].cluster,
                person,
                attributed,
                break_glass().count() > 0,
                as_authority
            ]
        };
        let keep_flags = "ON CONFLICT (fingerprint, cluster) DO UPDATE SET person = excluded.person,
            attributed_to = COALESCE(excluded.attributed_to, listed_keys.attributed_to),
            break_glass = listed_keys.break_glass | excluded.break_glass,
            break_glass_authority = listed_keys.break_glass_authority | excluded.break_glass_authority";
        self.run_values(
            "INSERT INTO listed_keys (fingerprint, cluster, person, attributed_to, break_glass,
                break_glass_authority)",
            keys.iter().map(row).collect(),
            keep_flags,
        )
        .await
    }

    /// Whether the service has ever met this key: in a list, a revocation or a login, or on a person.
    pub(crate) async fn knows_key(&mut self, key: &Fingerprint) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM listed_keys WHERE fingerprint = ?
             UNION ALL SELECT 1 FROM bans WHERE fingerprint = ?
             UNION ALL SELECT 1 FROM logins WHERE fingerprint = ?
             UNION ALL SELECT 1 FROM registrations WHERE fingerprint = ?",
            key,
            key,
            key,
            key
        ))
        .await
    }

    /// The person or the bot behind a login with this key: by the grant if that is still there, else
    /// on whom the key is registered, else as it was last listed.
    pub(crate) async fn holder(
        &mut self,
        cluster: &Name,
        key: &Fingerprint,
        grant: Option<&Name>,
    ) -> Result<(Option<PersonName>, Option<Name>)> {
        let short = sql!(
            "SELECT person, bot FROM short_grants WHERE id = ? AND cluster = ?",
            grant,
            cluster
        );
        if let Some(holder) = self.first(short).await? {
            return Ok(holder);
        }
        let person = sql!(
            "SELECT COALESCE(
                (SELECT person FROM person_keys WHERE fingerprint = ?),
                (SELECT person FROM key_grants WHERE id = ? AND cluster = ?),
                (SELECT person FROM listed_keys WHERE fingerprint = ? AND cluster = ?
                    AND NOT EXISTS (SELECT 1 FROM key_grants WHERE id = ?)))",
            key,
            grant,
            cluster,
            key,
            cluster,
            grant
        );
        Ok((self.one(person).await?, None))
    }

    pub(crate) async fn pages(
        &mut self,
        cluster: &Name,
        digests: &[Digest],
    ) -> Result<Vec<(Digest, Vec<u8>)>> {
        self.all_in(
            sql!("SELECT digest, body FROM pages WHERE cluster = ?", cluster),
            "digest",
            digests,
        )
        .await
    }

    pub(super) async fn store_pages(
        &mut self,
        cluster: &Name,
        edited: Edited,
        now: Time,
    ) -> Result<()> {
        let dropped = Vec::from_iter(edited.dropped);
        let supersede = sql!("UPDATE pages SET superseded_at = ? WHERE cluster = ?", now, cluster);
        self.run_in(supersede, "digest", &dropped).await?;
        let rows = edited.added.into_iter().map(|(digest, body)| values![cluster, digest, body]);
        let revive = "ON CONFLICT (cluster, digest) DO UPDATE SET superseded_at = NULL";
        self.run_values("INSERT INTO pages (cluster, digest, body)", rows.collect(), revive).await
    }

    pub(crate) async fn prune_pages(&mut self, before: Time) -> Result<()> {
        self.delete_in_parts("pages", "cluster, digest", sql!("superseded_at < ?", before))
            .await
            .map(drop)
    }
}
