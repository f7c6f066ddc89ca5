//! Ways in through keys that a scan saw where sshd reads them. A place is `[the node's seq, the
//! key's place in its scan + 1, 0]`.

use keylist::{Fingerprint, Line, Options, PersonName, Time};
use keyvouch_api::access::{Access, Via};

use super::model::{Batch, Place, Search, Way};
use crate::drift::gets_in::{STRAYS, gets_in_once, krl_stops};
use crate::prelude::*;

row! {
    struct Found {
        node_seq: i64,
        place: i64,
        node_id: Name,
        node: Name,
        account: String,
        fingerprint: Option<Fingerprint>,
        line: Option<String>,
        source: String,
        expires_at: Option<Time>,
        person: Option<PersonName>,
    }
}

impl Search<'_> {
    pub(super) async fn key_files(
        &mut self,
        [node_seq, place, _]: Place,
        most: usize,
    ) -> Result<Batch> {
        if self.filter.grant.is_some() {
            return Ok(Batch::default());
        }
        let name = &self.cluster.name;
        let cluster = if self.filter.is_about_someone() { "n.cluster || ''" } else { "n.cluster" };
        let sql = sql!(
            "SELECT n.seq AS node_seq, place + 1 AS place, n.id AS node_id, n.name AS node, account, fingerprint, line, source, expires_at,
                COALESCE((SELECT MAX(r.person) FROM registrations r WHERE r.fingerprint = s.fingerprint),
                    (SELECT k.attributed_to FROM listed_keys k WHERE k.fingerprint = s.fingerprint AND k.cluster = $name)) AS person
             FROM {STRAYS} WHERE {cluster} = $name AND n.seq >= $node_seq AND (n.seq > $node_seq OR place >= $place) AND"
        );
        let sql =
            self.narrowed(sql.then(gets_in_once(name, self.db.now, self.filter.is_settled)), false);
        let sql = sql
            .and("n.id = ?", &self.filter.node)
            .then(sql!("ORDER BY n.seq, s.place LIMIT {most}"));
        let rows: Vec<Found> = self.db.all(sql).await?;
        let more = rows.get(most - 1).map(|row| [row.node_seq, row.place, 0]);

        let mut ways = Vec::new();
        for Found {
            node_seq,
            place,
            node_id,
            node,
            account,
            fingerprint,
            line,
            source,
            expires_at,
            person,
        } in rows
        {
            let line = line.as_deref().and_then(|line| Line::parse(line).ok());
            let options =
                line.as_ref().and_then(|line| Options::with_expiry(line.options?).ok()?.0);
            let way = Access {
                account: Some(account),
                node: Some(node),
                node_id: Some(node_id.clone()),
                source: Some(source),
                note: line.and_then(|line| {
                    line.comment.parse().ok().filter(|_| !line.comment.is_empty())
                }),
                person,
                fingerprint,
                options,
                expires_at,
                ..Access::new(name, Via::KeyFile)
            };
            for way in self.with_certified(way) {
                let certified = way.authority.and(way.fingerprint);
                if !self.is_stopped(&node_id, certified).await? {
                    ways.push(Way::new([node_seq, place, 0], way));
                }
            }
        }
        Ok(Batch { ways, more })
    }

    async fn is_stopped(&mut self, node: &Name, key: Option<Fingerprint>) -> Result<bool> {
        let Some(key) = key else { return Ok(false) };
        let sql =
            sql!("SELECT 1 FROM nodes n JOIN scans sc ON sc.node = n.id WHERE n.id = $node AND");
        let stops = krl_stops(sql!("$key"), &self.cluster.name, self.filter.is_settled);
        Ok(self.db.exists(sql.then(stops)).await?)
    }
}
