//! SQL for nodes and their latest reports.

use keylist::accounts::{AccountProblem, AccountProblemKind};
use keylist::head::{Generation, NodeStatus};
use keylist::list::Grant;
use keylist::{Digest, Fingerprint, Labels, PublicKey, Selector, Time, head};

use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;
use crate::lists::due::{Due, Interest};

/// An SQL condition for active nodes, except ephemeral ones that have left or whose list has expired.
/// Those are only hidden, and return at their next sync, because an outage must not delete a fleet.
pub(crate) fn and_listed(now: Time) -> Sql {
    sql!("AND status = 'active' AND").then(may_be_running(now))
}

/// An SQL condition: nothing says that the node's machine is gone. That holds for removed nodes too.
pub(crate) fn may_be_running(now: Time) -> Sql {
    sql!("gone_at IS NULL AND (ephemeral = 0 OR lease >= $now)")
}

/// An SQL condition for [`NodeRow::lags`].
pub(crate) fn lags(c: &ClusterRow) -> Sql {
    let Due { everyone, accounts, bans, .. } = c.due();
    sql!(
        "((epoch, counter) < ($everyone.epoch, $everyone.counter) OR (epoch, counter) < (due_epoch, due_counter)
         OR manages_accounts = 1 AND (epoch, counter) < ($accounts.epoch, $accounts.counter)
         OR status <> 'active' AND (epoch, counter) < ($c.epoch, $c.counter)
         OR (epoch, counter) < ($bans.epoch, $bans.counter)
            AND (enforcing_epoch, enforcing_counter) < ($bans.epoch, $bans.counter))"
    )
}

/// An SQL condition: the node's personal accounts follow an older list than the one that it has.
pub(crate) const ACCOUNTS_LAG: &str =
    "manages_accounts = 1 AND (accounts_epoch, accounts_counter) < (epoch, counter)";

row! {
    #[derive(Debug, Clone)]
    pub struct NodeRow {
        pub id: Name,
        pub seq: i64,
        pub cluster: Name,
        pub name: Name,
        pub labels: Labels,
        pub status: NodeStatus,
        pub ephemeral: bool,
        /// The digest of the node's credential.
        pub credential: Digest,
        pub ssh_address: Option<String>,
        pub host_keys: Vec<PublicKey>,
        /// Host keys that the node has reported, but that are not trusted yet.
        pub held_host_keys: Vec<PublicKey>,
        /// When the node last changed its host keys by signing the new ones with an old one.
        pub vouched_at: Option<Time>,
        pub jump: Option<Name>,
        pub direct: bool,
        pub created_at: Time,
        /// The time by which every head that was signed for this node expires.
        pub lease: Time,
        pub last_seen: Option<Time>,
        pub epoch: u64,
        pub counter: u64,
        pub confirmed_epoch: u64,
        pub confirmed_counter: u64,
        pub signed_epoch: u64,
        pub signed_counter: u64,
        pub due_epoch: u64,
        pub due_counter: u64,
        pub enforcing_epoch: u64,
        pub enforcing_counter: u64,
        pub gone_at: Option<Time>,
        pub records_logins: Option<bool>,
        pub ends_connections: Option<bool>,
        pub helper_version: Option<String>,
        pub last_error: Option<String>,
        pub krl_read_by_sshd: Option<bool>,
        pub logins_dropped: u64,
        pub manages_accounts: bool,
        pub account_problems: Vec<AccountProblem>,
    }
}

row! {
    struct ListsRow {
        id: Name,
        epoch: u64,
        counter: u64,
        manages_accounts: bool,
        accounts_epoch: u64,
        accounts_counter: u64,
    }
}

/// Which lists a node has reported.
pub(crate) struct NodeLists {
    pub installed: Option<Generation>,
    /// The list that its personal accounts follow, if it manages any.
    pub in_accounts: Option<Option<Generation>>,
}

impl NodeLists {
    pub fn reach(&self, list: Generation, in_accounts_too: bool) -> bool {
        let accounts = self.in_accounts.filter(|_| in_accounts_too);
        self.installed >= Some(list) && accounts.is_none_or(|applied| applied >= Some(list))
    }
}

row! {
    /// A break-glass or short grant, as it was when a node was removed or replaced.
    pub struct KeptGrant {
        pub fingerprint: Fingerprint,
        pub grant_id: Name,
        pub account: keylist::Account,
        pub options: Option<keylist::Options>,
        pub nodes: Option<Selector>,
        pub expires_at: Option<Time>,
    }
}

impl KeptGrant {
    /// The key's grant as a removed node has it, if it does. A change to a kept grant can shorten or
    /// end it, but never extend it.
    pub fn narrow(kept: &[Self], node: &NodeRow, key: Fingerprint, grant: Grant) -> Option<Grant> {
        let now = (key, &grant.id, &grant.account, &grant.options);
        let old = kept
            .iter()
            .find(|old| (old.fingerprint, &old.grant_id, &old.account, &old.options) == now)?;
        let selects = |nodes: &_| Selector::includes(nodes, &node.name, &node.labels);
        let holds = grant.break_glass || grant.is_marked("short");
        let expires_at = old.expires_at.into_iter().chain(grant.expires_at).min();
        (holds && selects(&old.nodes) && selects(&grant.nodes)).then(|| Grant {
            nodes: old.nodes.clone(),
            expires_at,
            ..grant
        })
    }
}

impl NodeRow {
    pub fn described(&self) -> head::Node {
        let name = self.name.clone();
        let labels = self.labels.clone();
        head::Node {
            id: self.id.to_string(),
            name,
            labels,
            status: self.status,
            ephemeral: self.ephemeral,
        }
    }

    pub fn generation(&self) -> Option<Generation> {
        (self.epoch > 0).then_some(Generation { epoch: self.epoch, counter: self.counter })
    }

    /// The oldest list that the node may hold, or that says the same for it as the one it holds.
    pub fn oldest_held(&self) -> Generation {
        let confirmed = Generation { epoch: self.confirmed_epoch, counter: self.confirmed_counter };
        confirmed.max(Generation { epoch: self.epoch, counter: self.counter })
    }

    pub fn newest_held(&self) -> Generation {
        self.oldest_held()
            .max(Generation { epoch: self.signed_epoch, counter: self.signed_counter })
    }

    /// What the node has said keeps a person out of their own account `login`.
    pub fn account_refusal(&self, login: &str) -> Option<&AccountProblem> {
        self.account_problems.iter().find(|problem| {
            problem.kind != AccountProblemKind::Other
                && problem.account.as_ref().is_some_and(|account| account.as_str() == login)
        })
    }

    /// Whether the node lacks a change that concerns it.
    pub fn lags(&self, cluster: &ClusterRow) -> bool {
        let own = Generation { epoch: self.due_epoch, counter: self.due_counter };
        let enforcing = Generation { epoch: self.enforcing_epoch, counter: self.enforcing_counter };
        let interest =
            Interest { status: self.status, manages_accounts: self.manages_accounts, own };
        self.generation() < Some(cluster.due().list(interest, cluster.generation()))
            || self.generation().max(Some(enforcing)) < Some(cluster.due().bans)
    }

    pub fn is_expired(&self, now: Time) -> bool {
        self.lease <= now
    }
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct NewNode {
    pub id: Name,
    pub name: Name,
    pub labels: Labels,
    pub ephemeral: bool,
    /// The digest of the node's credential.
    pub credential: Digest,
    pub ssh_address: Option<String>,
    pub host_keys: Vec<PublicKey>,
}

/// What a node said in one request, and its `lease`: the time by which all its heads expire.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeReport {
    pub node_seq: i64,
    pub at: Time,
    pub lease: Time,
    pub installed: Option<Generation>,
    /// The newest list whose every change for this node it enforces.
    pub confirmed: Option<Generation>,
    /// The same, but it falls if a later report says less.
    pub enforcing: Option<Generation>,
    /// The list that the service signed in reply.
    pub signed: Option<Generation>,
    pub krl_current: bool,
    pub helper_version: Option<String>,
    pub error: Option<String>,
    pub krl_read_by_sshd: Option<bool>,
    pub records_logins: Option<bool>,
    pub ends_connections: Option<bool>,
    pub manages_accounts: bool,
    /// The newest list that its personal accounts follow.
    pub accounts_applied: Option<Generation>,
    pub account_problems: Vec<AccountProblem>,
}

impl Db {
    /// Finds a node by id, or an active node by name.
    pub(crate) async fn node(
        &mut self,
        cluster: &Name,
        name_or_id: &str,
    ) -> Result<Option<NodeRow>> {
        let by_id = sql!("SELECT * FROM nodes WHERE id = $name_or_id AND cluster = $cluster");
        match self.first(by_id).await? {
            None => self.active_node(cluster, name_or_id).await,
            found => Ok(found),
        }
    }

    pub(crate) async fn active_node(
        &mut self,
        cluster: &Name,
        name: &str,
    ) -> Result<Option<NodeRow>> {
        let active = sql!("SELECT * FROM nodes WHERE cluster = $cluster AND status = 'active'");
        self.first(active.then(sql!("AND name = $name"))).await
    }

    /// The nodes of any status that have or had this name, oldest first.
    pub(super) async fn namesakes(&mut self, cluster: &Name, name: &str) -> Result<Vec<NodeRow>> {
        self.all(sql!("SELECT * FROM nodes WHERE cluster = $cluster AND name = $name ORDER BY seq"))
            .await
    }

    pub(crate) async fn nodes_by_credentials(
        &mut self,
        credentials: &[Digest],
    ) -> Result<Vec<NodeRow>> {
        self.all_in(sql!("SELECT * FROM nodes WHERE 1 = 1"), "credential", credentials).await
    }

    /// Returns the name and id of each active node that has one of these names.
    pub(super) async fn name_holders(
        &mut self,
        cluster: &Name,
        names: &[&Name],
    ) -> Result<Vec<(Name, Name)>> {
        let sql = sql!("SELECT name, id FROM nodes WHERE cluster = $cluster AND status = 'active'");
        self.all_in(sql, "name", names).await
    }

    /// Lists active nodes. `all` adds removed and replaced nodes, and expired ephemeral ones.
    pub(crate) async fn nodes(
        &mut self,
        cluster: &Name,
        all: bool,
        window: Window,
    ) -> Result<Listing<NodeRow>> {
        let sql = sql!("SELECT * FROM nodes WHERE cluster = $cluster");
        self.listing(if all { sql } else { sql.then(and_listed(self.now)) }, window).await
    }

    pub(crate) async fn lists_of_nodes(&mut self, ids: &[Name]) -> Result<Vec<(Name, NodeLists)>> {
        let sql = sql!(
            "SELECT id, epoch, counter, manages_accounts, accounts_epoch, accounts_counter FROM nodes WHERE 1 = 1"
        );
        let rows: Vec<ListsRow> = self.all_in(sql, "id", ids).await?;
        let lists = |row: ListsRow| {
            let accounts = Generation { epoch: row.accounts_epoch, counter: row.accounts_counter };
            let installed = Some(Generation { epoch: row.epoch, counter: row.counter });
            (
                row.id,
                NodeLists {
                    installed,
                    in_accounts: row.manages_accounts.then_some(Some(accounts)),
                },
            )
        };
        Ok(rows.into_iter().map(lists).collect())
    }

    pub(crate) async fn has_nodes_with_accounts(&mut self, cluster: &Name) -> Result<bool> {
        self.exists(
            sql!("SELECT 1 FROM nodes WHERE cluster = $cluster AND manages_accounts = 1")
                .then(and_listed(self.now)),
        )
        .await
    }

    /// Counts the active nodes, and the nodes of any status that may hold an unexpired list.
    pub(crate) async fn count_nodes(&mut self, cluster: &Name) -> Result<(u64, u64)> {
        self.one(sql!(
            "SELECT COUNT(*) FILTER (WHERE status = 'active'), COUNT(*) FILTER (WHERE lease > $self.now AND gone_at IS NULL)
             FROM nodes WHERE cluster = $cluster"
        ))
        .await
    }

    pub(crate) async fn insert_nodes(
        &mut self,
        cluster: &Name,
        nodes: &[NewNode],
        now: Time,
    ) -> Result<()> {
        let row = |(seq, node): (i64, &NewNode)| {
            columns! {
                seq, cluster, status: NodeStatus::Active, created_at: now, lease: now;
                node { id, name, labels, ephemeral, credential, ssh_address, host_keys }
            }
        };
        let rows = (self.next_seq(nodes.len()).await?..).zip(nodes).map(row).collect();
        self.insert_all("nodes", rows, "").await
    }

    /// Notes the grants that an active node keeps when it is removed. See [`KeptGrant`].
    pub(super) async fn keep_grants(&mut self, n: &NodeRow) -> Result<()> {
        if !self.exists(sql!("SELECT 1 FROM nodes WHERE id = $n.id AND status = 'active'")).await? {
            return Ok(());
        }
        let break_glass = self.break_glass_grants(&n.cluster).await?;
        let rows = break_glass.iter().map(|g| {
            columns! { node: n.id, grant_id: g.id; g { fingerprint, account, options, nodes, expires_at } }
        });
        self.insert_all("kept_grants", rows.collect(), "").await?;
        self.run(sql!(
            "INSERT INTO kept_grants (node, fingerprint, grant_id, account, options, nodes, expires_at)
             SELECT node_id, fingerprint, id, account, options, nodes, expires_at FROM short_grants
             WHERE listed IN (0, 1) AND cluster = $n.cluster AND node_id = $n.id"
        ))
        .await
    }

    pub(crate) async fn kept_grants(&mut self, node: &Name) -> Result<Vec<KeptGrant>> {
        self.all(sql!("SELECT * FROM kept_grants WHERE node = $node ORDER BY fingerprint")).await
    }

    /// Records that the node's machine was gone at `at`, and its connections with it, unless the node
    /// has been heard from since.
    pub(crate) async fn mark_gone(&mut self, node: &Name, at: Time) -> Result<()> {
        let unheard = sql!(
            "UPDATE nodes SET gone_at = $at WHERE id = $node AND COALESCE(last_seen, 0) <= $at"
        );
        if self.count_changed(unheard).await? > 0 {
            self.update(
                "logins",
                columns! { ended_at: at },
                sql!("node = $node AND ended_at IS NULL"),
            )
            .await?;
        }
        Ok(())
    }

    /// Stores the labels and status that the node has from the generation `next` on.
    pub(super) async fn update_node(&mut self, n: &NodeRow, next: Generation) -> Result<()> {
        self.run(sql!(
            "INSERT INTO node_versions (node, until_epoch, until_counter, name, labels, status)
             SELECT id, $next.epoch, $next.counter, name, labels, status FROM nodes
             WHERE id = $n.id AND (name <> $n.name OR labels <> $n.labels OR status <> $n.status) ON CONFLICT DO NOTHING"
        ))
        .await?;
        self.update("nodes", columns! { ; n { name, labels, status } }, sql!("id = $n.id")).await
    }

    pub(crate) async fn update_node_ssh(&mut self, n: &NodeRow) -> Result<()> {
        let set =
            columns! { ; n { ssh_address, host_keys, held_host_keys, vouched_at, jump, direct } };
        self.update("nodes", set, sql!("id = $n.id")).await
    }

    /// Saves nodes' reports. Of a node's generations, only the installed one can move backward.
    pub(crate) async fn record_reports(&mut self, reports: &[(Name, NodeReport)]) -> Result<()> {
        let none = Generation::default();
        let row = |(node, r): &(Name, NodeReport)| {
            let installed = r.installed.unwrap_or(none);
            let confirmed = r.confirmed.unwrap_or(none);
            let enforcing = r.enforcing.unwrap_or(none);
            let signed = r.signed.unwrap_or(none);
            let enforced = if r.ends_connections == Some(false) { none } else { confirmed };
            let applied = r.accounts_applied.unwrap_or(none);
            let is_blind = r.records_logins == Some(false) && r.krl_read_by_sshd != Some(false);
            columns! {
                node, until: r.lease, i_epoch: installed.epoch, i_counter: installed.counter,
                c_epoch: confirmed.epoch, c_counter: confirmed.counter,
                n_epoch: enforcing.epoch, n_counter: enforcing.counter,
                s_epoch: signed.epoch, s_counter: signed.counter,
                e_epoch: enforced.epoch, e_counter: enforced.counter,
                version: r.helper_version, krl: r.krl_read_by_sshd, blind_at: is_blind.then_some(r.at),
                a_epoch: applied.epoch, a_counter: applied.counter,
                manages: r.manages_accounts, problems: r.account_problems,
                records: r.records_logins, ends: r.ends_connections; r { at, error, krl_current }
            }
        };
        let advance = [("confirmed", "s.c"), ("signed", "s.s"), ("enforced", "s.e")].map(|(old, new)| {
            let is_newer = format!("({new}_epoch, {new}_counter) > ({old}_epoch, {old}_counter)");
            let set = |part| format!("{old}_{part} = CASE WHEN {is_newer} THEN {new}_{part} ELSE {old}_{part} END");
            ["epoch", "counter"].map(set).join(", ")
        });
        let advance = advance.join(", ");
        let update = format!(
            ") UPDATE nodes SET last_seen = s.at, epoch = s.i_epoch, counter = s.i_counter,
                lease = CASE WHEN s.until > lease THEN s.until ELSE lease END,
                gone_at = CASE WHEN s.at > gone_at THEN NULL ELSE gone_at END, {advance},
                enforcing_epoch = s.n_epoch, enforcing_counter = s.n_counter,
                records_logins = s.records, ends_connections = s.ends,
                unrecorded_at = COALESCE(s.blind_at, unrecorded_at),
                helper_version = s.version, last_error = s.error, krl_read_by_sshd = s.krl,
                krl_current = s.krl_current, manages_accounts = s.manages, account_problems = s.problems,
                accounts_epoch = s.a_epoch, accounts_counter = s.a_counter
             FROM s WHERE nodes.id = s.node"
        );
        let with = |names: &str| format!("WITH s ({names}) AS (");
        self.run_columns(with, reports.iter().map(row).collect(), &update).await
    }
}
