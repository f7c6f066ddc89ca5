//! Requests, and the rules about who approves them.

use keylist::accounts::Privileges;
use keylist::{Fingerprint, PersonName, Selector, Time};
use keyvouch_api::approvals::{AccessRequest, RequestFilter, RequestState};
use keyvouch_api::workloads::Workload;

use super::rule::ApprovalRule;
use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

row! { AccessRequest {
    id, cluster, state, person, bot, token, workload, account, nodes, sudo, ttl, reason, grant as "basis",
    change, approvers, approvals, decisions, expires_at, created_at, created_by
} }

row! {
    pub(crate) struct StoredRequest {
        pub request as _: AccessRequest,
        /// The person behind the request, even through a bot, and the key with which they signed in.
        pub by_person: Option<PersonName>,
        pub by_key: Option<Fingerprint>,
    }
}

/// Whose requests somebody may see.
pub(super) struct Viewer<'a> {
    pub clusters: Vec<Name>,
    pub person: Option<&'a PersonName>,
    pub token: Option<&'a Name>,
    pub workload: Option<&'a Workload>,
}

row! {
    /// A grant of either kind, as an approver needs to know it.
    #[derive(serde::Serialize)]
    pub(super) struct GrantOutline {
        fingerprint: Option<Fingerprint>,
        person: Option<PersonName>,
        group as "group_name": Option<Name>,
        bot: Option<Name>,
        account: String,
        nodes: Selector,
        options: Option<String>,
        privileges: Privileges,
        max_ttl: Option<String>,
    }
}

const IS_OPEN: &str = "state IN ('pending', 'approved')";

/// An SQL condition: everything that allowed the request `r` still exists. A token's role is checked apart.
const MAY_STAY_OPEN: &str = "
    (EXISTS (SELECT 1 FROM team_grants g WHERE g.id = r.basis)
        OR r.basis IS NULL AND (r.state = 'approved' OR EXISTS (SELECT 1 FROM clusters c WHERE c.name = r.cluster
            AND c.approvals = r.approvals AND COALESCE(c.approvers, '') = COALESCE(r.approvers, ''))))
    AND (r.token IS NOT NULL OR EXISTS (SELECT 1 FROM people p
        WHERE p.name = r.person AND p.suspended_at IS NULL AND p.held_back IS NULL AND (
            r.basis IS NULL AND EXISTS (SELECT 1 FROM held_roles h WHERE h.person = p.name
                AND h.role <> 'viewer' AND COALESCE(h.cluster, r.cluster) = r.cluster)
            OR EXISTS (SELECT 1 FROM team_grants g WHERE g.id = r.basis AND (g.person = p.name
                OR g.group_name IN (SELECT group_name FROM members m WHERE m.person = p.name))))))";

impl Db {
    /// The requests that the viewer may see, newest first.
    pub(super) async fn requests(
        &mut self,
        viewer: &Viewer<'_>,
        filter: &RequestFilter,
        id: Option<&str>,
        window: Window,
    ) -> Result<Listing<StoredRequest>> {
        let Viewer { clusters, person, token, workload } = viewer;
        let mut sql = sql!("SELECT * FROM requests WHERE (1 = 1").and_in("cluster", clusters).then(sql!(
            "OR by_person = $person OR token = $token OR workload = $workload
             OR approvers IN (SELECT group_name FROM members WHERE person = $person AND COALESCE(expires_at > $self.now, TRUE)))"
        ));
        if filter.state.is_some_and(RequestState::is_open) {
            sql = sql.then(sql!("AND expires_at > $self.now"));
        }
        let sql = sql.and("state = ?", &filter.state);
        let sql = sql
            .and("cluster = ?", &filter.cluster)
            .and("id = ?", &id)
            .and("seq < ?", &window.after.map(|after| after.number));
        self.page(sql.then(sql!("ORDER BY seq DESC")), window).await
    }

    /// The requests that are stored as open, though their time may be over.
    pub(crate) async fn open_requests(
        &mut self,
        cluster: Option<&Name>,
    ) -> Result<Vec<StoredRequest>> {
        self.all(
            sql!("SELECT * FROM requests WHERE {IS_OPEN}")
                .and("cluster = ?", &cluster)
                .then(sql!("ORDER BY seq")),
        )
        .await
    }

    pub(super) async fn requests_denied_since(
        &mut self,
        cluster: &Name,
        since: Time,
    ) -> Result<Vec<AccessRequest>> {
        self.all(sql!("SELECT * FROM requests WHERE state = 'denied' AND expires_at > $since AND cluster = $cluster")).await
    }

    pub(super) async fn selectors_in_force(&mut self, cluster: &Name) -> Result<Vec<Selector>> {
        let [keys, teams] = ["key_grants", "team_grants"].map(|table| {
            sql!("SELECT nodes FROM {table} WHERE cluster = $cluster AND nodes IS NOT NULL AND COALESCE(expires_at > $self.now, TRUE)")
        });
        self.all(keys.then(sql!("UNION")).then(teams).then(sql!("ORDER BY 1"))).await
    }

    pub(super) async fn grants_selecting(
        &mut self,
        cluster: &Name,
        selectors: &[Selector],
    ) -> Result<Vec<GrantOutline>> {
        let none = "CAST(NULL AS TEXT)";
        let [keys, teams] = [
            format!("seq, fingerprint, person, {none} AS group_name, {none} AS bot, account, nodes, options, {none} AS privileges, {none} AS max_ttl FROM key_grants"),
            format!("seq, {none}, person, group_name, bot, COALESCE(account, '(their own)'), nodes, options, privileges, max_ttl FROM team_grants"),
        ]
        .map(|columns| sql!("SELECT {columns} WHERE cluster = $cluster AND COALESCE(expires_at > $self.now, TRUE)").and_in("nodes", selectors));
        let most = keyvouch_api::limits::CHANGE_STEPS + 1;
        self.all(keys.then(sql!("UNION ALL")).then(teams).then(sql!("ORDER BY seq LIMIT {most}")))
            .await
    }

    pub(super) async fn overdue_requests(&mut self) -> Result<Vec<AccessRequest>> {
        self.all(sql!(
            "SELECT * FROM requests WHERE {IS_OPEN} AND expires_at <= $self.now ORDER BY seq"
        ))
        .await
    }

    /// The open requests of tokens, and those that have lost their basis, which come with `true`.
    pub(super) async fn requests_in_doubt(&mut self) -> Result<Vec<(AccessRequest, bool)>> {
        row! {
            struct Judged {
                request as _: AccessRequest,
                is_orphan: bool,
            }
        }
        let found: Vec<Judged> = self.all(sql!(
            "SELECT * FROM (SELECT r.*, CAST(CASE WHEN {MAY_STAY_OPEN} THEN 0 ELSE 1 END AS BIGINT) AS is_orphan
                FROM requests r WHERE {IS_OPEN}) AS judged WHERE is_orphan = 1 OR token IS NOT NULL ORDER BY seq"
        )).await?;
        Ok(found.into_iter().map(|found| (found.request, found.is_orphan)).collect())
    }

    pub(crate) async fn insert_request(&mut self, r: &AccessRequest, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row = columns! { seq, basis: r.grant; r {
            id, cluster, state, person, bot, token, workload, account, nodes, sudo, ttl, reason, change,
            approvers, approvals, decisions, expires_at
        } };
        self.insert("requests", by.added_to(row)).await
    }

    /// Stores all that can change about a request, unless it has been closed.
    pub(crate) async fn update_request(&mut self, r: &AccessRequest) -> Result<()> {
        self.update(
            "requests",
            columns! { ; r { state, decisions, expires_at } },
            sql!("id = $r.id AND {IS_OPEN}"),
        )
        .await
    }

    /// Deletes the requests that were over before then. The audit trail keeps them.
    pub(crate) async fn prune_requests(&mut self, before: Time) -> Result<()> {
        let closed = [
            RequestState::Denied,
            RequestState::Cancelled,
            RequestState::Expired,
            RequestState::Ended,
            RequestState::Used,
        ];
        self.delete_in_batches(
            "requests",
            "id",
            sql!("expires_at < $before").and_in("state", &closed),
        )
        .await
        .map(drop)
    }

    pub(crate) async fn rename_approver(
        &mut self,
        old: &PersonName,
        new: &PersonName,
    ) -> Result<()> {
        // In a note the quotes would be escaped, so this matches only the field.
        let [old, new] = [old, new].map(|name| format!("\"person\":{}", serde_json::json!(name)));
        self.run(sql!("UPDATE requests SET decisions = REPLACE(decisions, $old, $new) WHERE REPLACE(decisions, $old, '') <> decisions")).await
    }

    /// The request that allowed this short grant.
    pub(crate) async fn request_behind(
        &mut self,
        short_grant: &Name,
    ) -> Result<Option<AccessRequest>> {
        self.first(sql!("SELECT * FROM requests WHERE id = (SELECT request FROM short_grants WHERE id = $short_grant)")).await
    }

    pub(crate) async fn set_approval_rule(
        &mut self,
        cluster: &Name,
        rule: &Option<ApprovalRule>,
    ) -> Result<()> {
        let set = columns! {
            approvers: rule.as_ref().and_then(|rule| rule.approvers.as_ref()),
            approvals: rule.as_ref().map(|rule| rule.approvals)
        };
        self.update("clusters", set, sql!("name = $cluster")).await
    }

    /// The clusters that require approval, among all or only this one.
    pub(super) async fn clusters_requiring_approval(
        &mut self,
        only: Option<&Name>,
    ) -> Result<Vec<ClusterRow>> {
        self.all(sql!("SELECT * FROM clusters WHERE approvals IS NOT NULL").and("name = ?", &only))
            .await
    }

    pub(crate) async fn clusters_approved_by(&mut self, group: &Name) -> Result<Vec<Name>> {
        self.all(sql!(
            "SELECT cluster FROM team_grants WHERE approvers = $group UNION SELECT name FROM clusters WHERE approvers = $group"
        )).await
    }
}
