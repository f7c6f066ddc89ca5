//! SQL for the console's recent logins and their daily counts.

use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::logins::Login;

use crate::db::prelude::*;

pub enum LoginsOf {
    /// All logins in the selected clusters.
    Cluster,
    /// Logins on the node with this id.
    Node(Name),
    Person(PersonName),
    /// Logins with the key, with its certificates, or under short grants that it signed in for.
    Key(Fingerprint),
}

impl LoginsOf {
    /// Selects the `seq` of the newest `most` logins before the cursor. For a key, it selects that
    /// many of each kind.
    fn newest(&self, among: &[Name], before: Option<Cursor>, most: usize) -> Sql {
        let by = |condition: Sql, cluster| {
            sql!("SELECT seq FROM (SELECT seq FROM logins WHERE")
                .then(condition.and_in(cluster, among))
                .and("seq < ?", &before.map(|cursor| cursor.number))
                .then(sql!("ORDER BY seq DESC LIMIT {most}) AS newest"))
        };
        let narrow = |condition| by(condition, "cluster || ''");
        match self {
            Self::Cluster => by(sql!("1 = 1"), "cluster"),
            Self::Node(id) => narrow(sql!("node = $id")),
            Self::Person(name) => narrow(sql!("person = $name")),
            Self::Key(key) => narrow(sql!("fingerprint = $key"))
                .then(sql!("UNION ALL"))
                .then(narrow(sql!("authority = $key")))
                .then(sql!("UNION ALL"))
                .then(narrow(sql!("by_key = $key"))),
        }
    }
}

row! {
    /// A login with its node's id, since the node's name may now belong to another node.
    pub struct NodeLogin {
        pub login as _: Login,
        pub node_id as "node": Name,
    }
}

impl Db {
    pub(super) async fn newest_logins(
        &mut self,
        among: &[Name],
        of: &LoginsOf,
        (before, most): (Option<Cursor>, usize),
    ) -> Result<Listing<NodeLogin>> {
        let sql = sql!(
            "SELECT l.*, n.name AS node_name FROM logins l JOIN nodes n ON n.id = l.node WHERE l.seq IN ("
        );
        let sql = sql.then(of.newest(among, before, most + 1)).then(sql!(") ORDER BY l.seq DESC"));
        self.page(sql, Window { limit: most as u32, after: None }).await
    }

    /// Counts the newest `most` logins by day, where days are numbered from 1970-01-01 UTC.
    pub(super) async fn logins_by_day(
        &mut self,
        among: &[Name],
        of: &LoginsOf,
        (since, most): (Time, usize),
    ) -> Result<Vec<(i64, u64)>> {
        let sql = sql!(
            "SELECT started_at / 86400000, COUNT(*) FROM logins WHERE started_at + 0 >= $since AND seq IN ("
        );
        self.all(sql.then(of.newest(among, None, most)).then(sql!(") GROUP BY 1"))).await
    }
}
