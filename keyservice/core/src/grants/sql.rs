//! Grants to people, groups and bots, which the code calls team grants.

use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::grants::{GrantFilter, TeamGrant};

use crate::db::prelude::*;

row! { TeamGrant {
    id, seq, person, group as "group_name", bot, account, privileges, options, nodes, ttl, expires_at,
    break_glass, reason, max_ttl, needs_reason, tasks_only, approvers, approvals, last_used_at, owner, created_at,
    created_by;
    nodes_matched
} }

/// Selects a cluster's grants, only those to the person, group or bot if one is given.
fn held_by(
    cluster: &Name,
    person: &Option<PersonName>,
    group: &Option<Name>,
    bot: &Option<Name>,
) -> Sql {
    let sql = sql!("SELECT * FROM team_grants WHERE cluster = $cluster");
    sql.and("person = ?", person).and("group_name = ?", group).and("bot = ?", bot)
}

/// An SQL condition: no grant in `table` that `is_same` and has the same `columns` outlasts `g`.
pub(crate) fn has_no_successor(table: &str, columns: &[&str], is_same: &str) -> String {
    let same = columns
        .iter()
        .map(|name| format!(" AND COALESCE(later.{name}, '') = COALESCE(g.{name}, '')"));
    format!(
        "NOT EXISTS (SELECT 1 FROM {table} later WHERE {is_same} AND later.cluster || '' = g.cluster
            AND later.break_glass >= g.break_glass AND COALESCE(later.expires_at > g.expires_at, TRUE){})",
        String::from_iter(same)
    )
}

impl Db {
    /// Counts the cluster's grants: all of them, and those that expire by `soon` and have no successor.
    pub(crate) async fn count_team_grants(
        &mut self,
        cluster: &Name,
        soon: Time,
    ) -> Result<(u64, u64)> {
        let columns = [
            "person",
            "group_name",
            "bot",
            "account",
            "options",
            "nodes",
            "max_ttl",
            "privileges",
            "approvers",
        ];
        let is_last = has_no_successor("team_grants", &columns, "later.cluster = g.cluster");
        self.one(sql!(
            "SELECT COUNT(*), COUNT(*) FILTER (WHERE expires_at <= $soon AND {is_last})
             FROM team_grants g WHERE cluster = $cluster AND (expires_at IS NULL OR expires_at > $self.now)"
        ))
        .await
    }

    /// Counts the people and the keys that a grant to a person or group covers.
    pub(super) async fn count_covered(&mut self, grant: &Name) -> Result<(u64, u64)> {
        self.one(sql!("SELECT COUNT(DISTINCT person), COUNT(*) FROM team_covers WHERE id = $grant"))
            .await
    }

    pub(crate) async fn team_grant(
        &mut self,
        cluster: &Name,
        id: &str,
    ) -> Result<Option<TeamGrant>> {
        self.first(sql!("SELECT * FROM team_grants WHERE id = $id AND cluster = $cluster")).await
    }

    pub(super) async fn team_grants(
        &mut self,
        cluster: &Name,
        filter: &GrantFilter,
        window: Window,
    ) -> Result<Listing<TeamGrant>> {
        self.listing(held_by(cluster, &filter.person, &filter.group, &filter.bot), window).await
    }

    /// The cluster's grants to the same person, group or bot as `like`.
    pub(super) async fn team_grants_like(
        &mut self,
        cluster: &Name,
        like: &TeamGrant,
    ) -> Result<Vec<TeamGrant>> {
        self.all(held_by(cluster, &like.person, &like.group, &like.bot)).await
    }

    /// The unexpired grants to a person and to their groups, oldest first. A group's grant ends with
    /// the membership.
    pub(crate) async fn team_grants_held_by(
        &mut self,
        cluster: &Name,
        person: &PersonName,
    ) -> Result<Vec<TeamGrant>> {
        row! {
            struct Held {
                grant as _: TeamGrant,
                member_until: Option<Time>,
            }
        }
        let held: Vec<Held> = self.all(sql!(
            "SELECT g.*, m.expires_at AS member_until FROM team_grants g
                LEFT JOIN members m ON m.group_name = g.group_name AND m.person = $person
             WHERE g.cluster = $cluster AND (g.person = $person OR m.person IS NOT NULL)
                AND COALESCE(g.expires_at > $self.now, TRUE) AND COALESCE(m.expires_at > $self.now, TRUE)
             ORDER BY g.seq"
        )).await?;
        let limited = |Held { grant, member_until }| TeamGrant {
            expires_at: grant.expires_at.into_iter().chain(member_until).min(),
            ..grant
        };
        Ok(held.into_iter().map(limited).collect())
    }

    /// A bot's unexpired grants, oldest first.
    pub(crate) async fn team_grants_of_bot(
        &mut self,
        cluster: &Name,
        bot: &Name,
    ) -> Result<Vec<TeamGrant>> {
        self.all(sql!(
            "SELECT * FROM team_grants WHERE bot = $bot AND cluster = $cluster
                AND COALESCE(expires_at > $self.now, TRUE) ORDER BY seq"
        ))
        .await
    }

    /// The clusters in which a grant lets the group's keys in.
    pub(crate) async fn clusters_of_group(&mut self, group: &Name) -> Result<Vec<Name>> {
        self.all(sql!(
            "SELECT DISTINCT cluster FROM team_grants WHERE group_name = $group AND max_ttl IS NULL"
        ))
        .await
    }

    pub(crate) async fn insert_team_grant(
        &mut self,
        cluster: &Name,
        g: &TeamGrant,
        by: &Origin,
    ) -> Result<()> {
        let row = columns! { cluster, group_name: g.group; g {
            id, seq, person, bot, account, options, nodes, ttl, expires_at, break_glass, reason,
            last_used_at, max_ttl, needs_reason, tasks_only, privileges, approvers, approvals
        } };
        self.insert("team_grants", by.added_to(row)).await
    }

    pub(crate) async fn renew_team_grant(&mut self, g: &TeamGrant) -> Result<()> {
        self.update("team_grants", columns! { ; g { expires_at, reason } }, sql!("id = $g.id"))
            .await
    }

    pub(super) async fn update_team_grant(&mut self, g: &TeamGrant) -> Result<()> {
        let set = columns! { ; g { nodes, options, ttl, expires_at, reason } };
        self.update("team_grants", set, sql!("id = $g.id")).await
    }

    pub(super) async fn delete_team_grant(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM team_grants WHERE id = $id")).await
    }

    pub(crate) async fn keys_covered_by(&mut self, grant: &Name) -> Result<Vec<Fingerprint>> {
        self.all(sql!("SELECT fingerprint FROM team_covers WHERE id = $grant")).await
    }

    /// Returns each cluster and key covered by a grant to these people or their groups.
    pub(crate) async fn covered_keys_of(
        &mut self,
        people: &[PersonName],
    ) -> Result<Vec<(Name, Fingerprint)>> {
        let sql = sql!("SELECT DISTINCT cluster, fingerprint FROM team_covers WHERE 1 = 1");
        self.all_in(sql, "person", people).await
    }
}
