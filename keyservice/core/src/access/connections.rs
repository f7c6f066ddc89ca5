//! Logins that are still open. A place is `[0, the login's seq, 0]`.

use keylist::head::EndConnections;
use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::access::{Access, Via};

use super::model::{Batch, Place, Search, Way};
use crate::db::sql::Sql;
use crate::nodes::sql::may_be_running;
use crate::prelude::*;

/// An SQL condition: the login `l`, on the node `n`, is in the cluster and is still open.
pub(crate) fn is_open(cluster: &Name, now: keylist::Time) -> Sql {
    sql!("l.ended_at IS NULL AND l.cluster = $cluster AND").then(may_be_running(now))
}

/// The revocations in force that the login `l` falls under, as a subquery.
pub(crate) const ITS_REVOCATIONS: &str = "(SELECT b.revocation FROM bans b
        WHERE b.fingerprint IN (l.fingerprint, l.authority) AND b.lifted = 0 AND COALESCE(b.cluster, l.cluster) = l.cluster
    UNION ALL SELECT s.revocation FROM short_grants s WHERE s.id = l.grant_id AND s.revocation IS NOT NULL)";

row! {
    struct OpenLogin {
        seq: i64,
        node_id as "node": Name,
        node_name: Name,
        account: String,
        fingerprint: Fingerprint,
        authority: Option<Fingerprint>,
        grant as "grant_id": Option<Name>,
        person: Option<PersonName>,
        bot: Option<Name>,
        source: Option<String>,
        approved_until: Option<Time>,
    }
}

impl OpenLogin {
    fn into_way(self, cluster: &Name) -> Access {
        let Self {
            node_id,
            node_name,
            account,
            fingerprint,
            authority,
            grant,
            person,
            bot,
            source,
            approved_until,
            ..
        } = self;
        Access {
            account: Some(account),
            fingerprint: Some(fingerprint),
            node: Some(node_name),
            node_id: Some(node_id),
            authority,
            grant,
            person,
            bot,
            source,
            expires_at: approved_until,
            ..Access::new(cluster, Via::Connection)
        }
    }
}

impl Search<'_> {
    pub(super) async fn connections(&mut self, [_, seq, _]: Place, most: usize) -> Result<Batch> {
        let (cluster, filter) = (self.cluster, self.filter);
        let mut sql = sql!(
            "SELECT l.*, n.name AS node_name, (SELECT approved_until FROM short_grants s WHERE s.id = l.grant_id) AS approved_until
             FROM logins l JOIN nodes n ON n.id = l.node WHERE"
        )
        .then(is_open(&cluster.name, self.db.now))
        .then(self.of_account(sql!("")))
        .and("grant_id = ?", &filter.grant)
        .and("n.id = ?", &filter.node)
        .then(sql!("AND l.seq > $seq AND ("))
        .then(self.is_own_key());
        sql = match (&filter.keys, &filter.person) {
            (Some(keys), _) => {
                let or_in = |sql: Sql, column| {
                    sql.then(sql!("OR 1 = 1"))
                        .and_in(column, keys)
                        .and("person = ?", &filter.person)
                };
                ["authority", "by_key"].into_iter().fold(sql, or_in)
            }
            (None, Some(person)) => sql.then(sql!("OR person = $person")),
            (None, None) => sql,
        };
        let are_ended =
            filter.is_settled && cluster.settings.end_connections != EndConnections::Never;
        let stays = format!("n.ends_connections = 0 OR NOT EXISTS {ITS_REVOCATIONS}");
        let sql =
            sql.then(sql!(")")).and_if(are_ended, &stays).then(sql!("ORDER BY l.seq LIMIT {most}"));
        let rows: Vec<OpenLogin> = self.db.all(sql).await?;
        let more = rows.get(most - 1).map(|row| [0, row.seq, 0]);
        let ways =
            rows.into_iter().map(|row| Way::new([0, row.seq, 0], row.into_way(&cluster.name)));
        Ok(Batch { ways: ways.collect(), more })
    }
}
