use keylist::protocol::LoginEvent;
use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::limits;
use keyvouch_api::logins::{Login, LoginFilter};
use keyvouch_api::workloads::Workload;

use super::uses;
use crate::db::prelude::*;
use crate::events::observations::Observed;
use crate::nodes::sql::NodeRow;

row! { Login {
    cluster, node as "node_name", account, fingerprint, authority, grant as "grant_id", person, bot,
    workload, source, started_at, ended_at, cut
} }

/// A login as an event has it. `id` is unique on its node.
#[derive(serde::Serialize)]
struct ObservedLogin {
    id: Name,
    #[serde(flatten)]
    login: Login,
}

row!(ObservedLogin { id, login as _ });

row! {
    /// Whose login it is.
    pub(super) struct Holder {
        person: Option<PersonName>,
        bot: Option<Name>,
        workload: Option<Workload>,
        /// The key that signed in to request the login's short grant.
        by_key: Option<Fingerprint>,
    }
}

impl Db {
    pub(super) async fn holder(
        &mut self,
        cluster: &Name,
        key: &Fingerprint,
        grant: Option<&Name>,
    ) -> Result<Holder> {
        let short = sql!(
            "SELECT person, bot, workload, CASE WHEN bot IS NULL THEN by_key END AS by_key FROM short_grants
             WHERE id = $grant AND cluster = $cluster"
        );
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
        Ok(Holder { person: self.one(person).await?, bot: None, workload: None, by_key: None })
    }

    pub(super) async fn logins(
        &mut self,
        among: &[Name],
        f: &LoginFilter,
        window: Window,
    ) -> Result<Listing<Login>> {
        let sql = sql!(
            "SELECT l.*, n.name AS node_name FROM logins l JOIN nodes n ON n.id = l.node WHERE 1 = 1"
        )
            .and_in("l.cluster || ''", among)
            .and("n.name = ?", &f.node)
            .and("l.person = ?", &f.person)
            .and("l.fingerprint = ? OR l.authority = ? OR l.by_key = ?", &f.fingerprint)
            .and("l.bot = ?", &f.bot)
            .and("l.account = ?", &f.account)
            .and("l.ended_at IS NULL OR l.ended_at >= ?", &f.since)
            .and("l.started_at <= ?", &f.until)
            .and_if(f.open == Some(true), "l.ended_at IS NULL")
            .and("l.seq < ?", &window.after.map(|after| after.number));
        self.page(sql.then(sql!("ORDER BY l.seq DESC")), window).await
    }

    /// Stores a login, or adds the end to a stored login. Also tells the stream, and updates the grant's `last_used_at`.
    pub(super) async fn record_login(
        &mut self,
        node: &NodeRow,
        e: &LoginEvent,
        Holder { person, bot, workload, by_key }: &Holder,
    ) -> Result<()> {
        let end_so_far: Option<Option<Time>> = self
            .first(sql!("SELECT ended_at FROM logins WHERE node = $node.id AND id = $e.id"))
            .await?;
        let login = Login {
            cluster: node.cluster.clone(),
            node: node.name.clone(),
            account: e.account.clone(),
            fingerprint: e.fingerprint,
            authority: e.authority,
            grant: e.grant.clone(),
            person: person.clone(),
            bot: bot.clone(),
            workload: workload.clone(),
            source: e.source.clone(),
            started_at: e.started_at,
            ended_at: e.ended_at,
            cut: e.cut,
        };
        if end_so_far.is_none() {
            self.observe(
                Observed::LoginStart,
                &ObservedLogin {
                    id: e.id.clone(),
                    login: Login { ended_at: None, cut: None, ..login.clone() },
                },
            )
            .await?;
        }
        if end_so_far.flatten().is_none() && e.ended_at.is_some() {
            self.observe(Observed::LoginEnd, &ObservedLogin { id: e.id.clone(), login }).await?;
        }
        let seq = self.next_seq(1).await?;
        let row = columns! {
            seq, person, bot, workload, by_key, node: node.id, cluster: node.cluster, grant_id: e.grant,
            cut_reported_at: e.cut.map(|_| self.now);
            e { id, account, fingerprint, authority, source, started_at, ended_at, cut }
        };
        let add_end = "ON CONFLICT (node, id) DO UPDATE SET
            ended_at = COALESCE(logins.ended_at, excluded.ended_at), cut = COALESCE(logins.cut, excluded.cut),
            cut_reported_at = COALESCE(logins.cut_reported_at, excluded.cut_reported_at)";
        self.insert_all("logins", vec![row], add_end).await?;
        for table in ["key_grants", "team_grants"] {
            self.run(sql!(
                "UPDATE {table} SET last_used_at = $e.started_at WHERE id = $e.grant AND cluster = $node.cluster
                    AND COALESCE(last_used_at, 0) < $e.started_at"
            ))
            .await?;
        }
        if let Some((grant, holder)) =
            e.grant.as_ref().zip(uses::holder(person.as_ref(), None, None))
        {
            self.record_grant_use(&node.cluster, grant, &holder, e.started_at).await?;
        }
        Ok(())
    }

    /// Returns the given keys that have an open login in the cluster: one not reported as ended.
    pub(crate) async fn connected_keys(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
    ) -> Result<Vec<Fingerprint>> {
        let sql = sql!(
            "SELECT DISTINCT fingerprint FROM logins WHERE ended_at IS NULL AND cluster || '' = $cluster"
        );
        self.all_in(sql, "fingerprint", keys).await
    }

    pub(super) async fn end_logins_before(&mut self, node: &NodeRow, booted: Time) -> Result<()> {
        let ended: Vec<ObservedLogin> = self.all(sql!(
            "UPDATE logins SET ended_at = $booted WHERE node = $node.id AND ended_at IS NULL AND started_at < $booted
             RETURNING *, CAST($node.name AS TEXT) AS node_name"
        )).await?;
        for login in ended {
            self.observe(Observed::LoginEnd, &login).await?;
        }
        Ok(())
    }

    /// Saves how many login events the node dropped, and deletes its oldest logins over the limit.
    pub(super) async fn trim_logins(&mut self, node: &Name, dropped: u64) -> Result<()> {
        let has_fewer = sql!("id = $node AND logins_dropped < $dropped");
        self.update("nodes", columns! { logins_dropped: dropped }, has_fewer).await?;
        let kept: i64 = self.one(sql!("SELECT COUNT(*) FROM logins WHERE node = $node")).await?;
        if kept > limits::LOGINS_PER_NODE {
            // Delete open logins last, because receipts count them.
            self.run(sql!(
                "DELETE FROM logins WHERE seq IN
                    (SELECT seq FROM logins WHERE node = $node ORDER BY ended_at IS NULL, seq LIMIT ${kept - limits::LOGINS_PER_NODE})"
            ))
            .await?;
        }
        Ok(())
    }

    /// Deletes old logins, but keeps open ones while the node is in contact: receipts count them.
    pub(crate) async fn prune_logins(&mut self, cluster: &Name, before: Time) -> Result<()> {
        let sql = sql!(
            "cluster = $cluster AND started_at < $before
             AND COALESCE(ended_at, (SELECT last_seen FROM nodes WHERE nodes.id = logins.node), 0) < $before"
        );
        self.delete_in_batches("logins", "seq", sql).await.map(drop)
    }
}
