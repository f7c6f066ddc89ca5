//! What lets a revoked key in, or keeps it in, although nodes have the revocation.

use std::collections::{HashMap, HashSet};

use keylist::head::{EndConnections, NodeStatus};
use keylist::{Fingerprint, Time};
use keyvouch_api::access::{Access, Via};
use keyvouch_api::revocations::{Cause, Obstacle, OtherKey, Revocation};

use crate::access::connections::{self, ITS_REVOCATIONS};
use crate::access::model::{self, Filter};
use crate::db::sql::Sql;
use crate::drift::gets_in::{KRL_UNREAD, STRAYS, gets_in, krl_stops};
use crate::nodes::sql::{ACCOUNTS_LAG, may_be_running};
use crate::prelude::*;

/// How many ways in are examined for the revocations that miss one cluster.
const EXAMINED: usize = 20_000;

/// One kind of obstacle on nodes.
struct Source {
    cause: Cause,
    /// The columns of [`OnNode`] that depend on the kind.
    columns: String,
    /// SQL from the tables to a WHERE clause. It has the revocation `r` and the node `n`.
    rows: Sql,
}

row! {
    struct OnNode {
        id: Name,
        name: Name,
        status: NodeStatus,
        ends_connections: Option<bool>,
        records_logins: Option<bool>,
        fingerprint: Option<Fingerprint>,
        account: Option<String>,
        source: Option<String>,
        is_krl_unread: bool,
    }
}

/// With `by_class`, nodes that are alike are merged, and `n` has no name or id.
fn sources(cluster: &ClusterRow, now: Time, by_class: bool) -> Vec<Source> {
    let name = &cluster.name;
    let in_file = |key: &str, join: Sql, condition: Sql| {
        Source {
        cause: Cause::KeyFile,
        columns: format!("{key} AS fingerprint, s.account, s.source, CAST(CASE WHEN {KRL_UNREAD} THEN 1 ELSE 0 END AS BIGINT)"),
        rows: sql!("{STRAYS}")
            .then(join)
            .then(sql!(
                "JOIN bans x ON x.fingerprint = {key} JOIN revocations r ON r.id = x.revocation
                 WHERE x.lifted = 0 AND COALESCE(x.cluster, $name) = $name AND n.cluster || '' = $name AND"
            ))
            .then(gets_in(name, now))
            .then(condition),
    }
    };
    let certified = sql!(
        "JOIN (SELECT DISTINCT fingerprint, authority, account FROM logins WHERE authority IS NOT NULL AND cluster || '' = $name)
            AS c ON c.authority = s.fingerprint AND c.account = s.account"
    );
    let mut sources = vec![
        in_file("s.fingerprint", sql!(""), sql!("")),
        in_file(
            "c.fingerprint",
            certified,
            sql!("AND NOT").then(krl_stops(sql!("c.fingerprint"), name, false)),
        ),
    ];
    let none = "CAST(NULL AS TEXT) AS fingerprint, CAST(NULL AS TEXT) AS account, CAST(NULL AS TEXT) AS source, CAST(0 AS BIGINT)";
    let columns =
        if by_class { "DISTINCT epoch, counter, confirmed_epoch, confirmed_counter" } else { "*" };
    sources.push(Source {
        cause: Cause::Accounts,
        columns: none.into(),
        rows: sql!("(SELECT {columns} FROM nodes WHERE cluster = $name AND {ACCOUNTS_LAG} AND")
            .then(may_be_running(now))
            .then(sql!(
                ") AS n CROSS JOIN marks m JOIN revocations r ON r.id = m.revocation WHERE m.cluster = $name
                 AND (m.epoch, m.counter) > (n.confirmed_epoch, n.confirmed_counter) AND (m.epoch, m.counter) <= (n.epoch, n.counter)"
            )),
    });
    if cluster.settings.end_connections == EndConnections::Never {
        return sources;
    }
    sources.push(Source {
        cause: Cause::Connection,
        columns: "l.fingerprint, l.account, l.source, CAST(0 AS BIGINT)".into(),
        // CROSS JOIN keeps SQLite from starting at the revocations.
        rows: sql!("logins l JOIN nodes n ON n.id = l.node CROSS JOIN revocations r WHERE r.id IN {ITS_REVOCATIONS} AND")
            .then(connections::is_open(name, now)),
    });
    let (columns, grouping) = match by_class {
        true => {
            ("enforced_epoch, enforced_counter, MIN(created_at) AS created_at", "GROUP BY 1, 2")
        }
        false => ("*", ""),
    };
    sources.push(Source {
        cause: Cause::CannotEndConnections,
        columns: none.into(),
        // A node that enrolled after the revocation never admitted the key.
        rows: sql!("(SELECT {columns} FROM nodes WHERE cluster = $name AND ends_connections = 0 AND (status = 'active' OR lease > $now) AND")
            .then(may_be_running(now))
            .then(sql!(
                "{grouping}) AS n CROSS JOIN marks m JOIN revocations r ON r.id = m.revocation WHERE m.cluster = $name
                 AND (m.epoch, m.counter) > (n.enforced_epoch, n.enforced_counter) AND n.created_at <= r.created_at"
            )),
    });
    sources
}

/// The ids of the revocations that have an obstacle in the cluster.
pub(super) async fn obstructed(db: &mut Db, cluster: &ClusterRow) -> Result<HashSet<Name>> {
    let mut ids = HashSet::new();
    for Source { rows, .. } in sources(cluster, db.now, true) {
        ids.extend(db.all::<Name>(sql!("SELECT DISTINCT r.id FROM").then(rows)).await?);
    }
    ids.extend(missing_cluster(db, cluster, None).await?.into_iter().map(|(id, _)| id));
    let name = &cluster.name;
    let is_unbanned = sql!(
        "NOT EXISTS (SELECT 1 FROM bans b WHERE b.fingerprint = g.fingerprint AND b.lifted = 0 AND COALESCE(b.cluster, $name) = $name)"
    );
    if cluster.halted_at.is_some() {
        let all =
            db.whole_revocations(sql!("SELECT * FROM revocations WHERE lifted_at IS NULL")).await?;
        ids.extend(
            all.into_iter()
                .filter(|revocation| revocation.holds_in(name))
                .map(|revocation| revocation.id),
        );
    }
    let with_used_account = sql!(
        "SELECT * FROM revocations WHERE lifted_at IS NULL AND own_account IS NOT NULL AND (
            own_account IN (SELECT account FROM team_grants WHERE cluster = $name)
            OR EXISTS (SELECT 1 FROM key_grants g WHERE cluster = $name AND account || '' = own_account || '' AND"
    )
    .then(is_unbanned)
    .then(sql!(") OR EXISTS (SELECT 1 FROM {STRAYS} WHERE s.account = own_account AND n.cluster || '' = $name AND"))
    .then(gets_in(name, db.now))
    .then(sql!("))"));
    for revocation in db.whole_revocations(with_used_account).await? {
        ids.extend(
            (!other_keys_in(db, cluster, &revocation).await?.is_empty()).then_some(revocation.id),
        );
    }
    Ok(ids)
}

/// The first of a revocation's obstacles of each kind in the cluster.
pub(super) async fn obstacles(
    db: &mut Db,
    cluster: &ClusterRow,
    revocation: &Revocation,
) -> Result<Vec<Obstacle>> {
    let most = limits::OBSTACLES;
    let mut found = Vec::new();
    if cluster.halted_at.is_some() && revocation.holds_in(&cluster.name) {
        found.push(Obstacle {
            cause: Cause::Halted,
            cluster: Some(cluster.name.clone()),
            node: None,
            fingerprint: None,
            detail: "the cluster is halted, so its nodes get no new list, and may hold lists that the database has lost; running agents get the bans made since the rollback, but none can be confirmed".into(),
            fix: format!("on the service's host, run `keyvouch cluster resume {}`", cluster.name),
        });
    }
    for Source { cause, columns, rows } in sources(cluster, db.now, false) {
        let select = sql!(
            "SELECT n.id, n.name, n.status, n.ends_connections, n.records_logins, {columns} AS is_krl_unread FROM"
        );
        let sql =
            select.then(rows).then(sql!("AND r.id = $revocation.id ORDER BY n.seq LIMIT {most}"));
        found.extend(
            db.all::<OnNode>(sql).await?.into_iter().map(|row| row.describe(cause, cluster)),
        );
    }
    let name = &cluster.name;
    for (_, way) in missing_cluster(db, cluster, Some(&revocation.id)).await?.into_iter().take(most)
    {
        let account = way.account.as_deref().unwrap_or("any account");
        let is_banned = !db.banned_keys(name, way.fingerprint.as_slice()).await?.is_empty();
        let (how, fix) = match is_banned {
            true => (
                "has a revocation of its own",
                format!("see that one's receipt, in `keyvouch revocation list --cluster {name}`"),
            ),
            false => ("is not revoked", format!("have an operator of {name} revoke it there")),
        };
        found.push(Obstacle {
            cause: Cause::OtherCluster,
            cluster: Some(name.clone()),
            detail: format!(
                "the key {how} in this cluster, and gets in as {account} ({})",
                way.kind()
            ),
            fix,
            node: way.node,
            fingerprint: way.fingerprint,
        });
    }
    for OtherKey { fingerprint, grant, node, source, .. } in
        other_keys_in(db, cluster, revocation).await?
    {
        let through = grant.map(|id| format!("grant {id}")).or(source).unwrap_or_default();
        found.push(Obstacle {
            cause: Cause::OtherKey,
            cluster: Some(name.clone()),
            detail: format!("{fingerprint} opens the person's own account through {through}"),
            fix: format!("if it is theirs, run `keyvouch revoke {fingerprint}`; if not, remove it from that account"),
            node,
            fingerprint: Some(fingerprint),
        });
    }
    Ok(found)
}

/// The ids of the nodes on which a key file admits a key of the revocation.
pub(super) async fn nodes_with_key_files(
    db: &mut Db,
    cluster: &ClusterRow,
    id: &Name,
) -> Result<HashSet<Name>> {
    let mut nodes = HashSet::new();
    for source in
        sources(cluster, db.now, false).into_iter().filter(|source| source.cause == Cause::KeyFile)
    {
        let sql = sql!("SELECT DISTINCT n.id FROM").then(source.rows).then(sql!("AND r.id = $id"));
        nodes.extend(db.all::<Name>(sql).await?);
    }
    Ok(nodes)
}

impl OnNode {
    fn describe(self, cause: Cause, cluster: &ClusterRow) -> Obstacle {
        let is_halted = cluster.halted_at.is_some();
        let cluster = &cluster.name;
        let Self {
            id,
            name,
            status,
            ends_connections,
            records_logins,
            fingerprint,
            account,
            source,
            is_krl_unread,
        } = self;
        let (account, source) =
            (account.unwrap_or_default(), source.unwrap_or_else(|| "an unknown address".into()));
        let enable = "run `keyvouch-helper doctor` there, and fix what it says";
        let (detail, fix) = match cause {
            Cause::KeyFile if is_krl_unread => (
                format!("{source} admits the key as {account}, and sshd does not read the KRL"),
                "remove that line and run `keyvouch-helper scan --save` there, or run `keyvouch-helper install`, which has sshd read the KRL and reloads it".into(),
            ),
            Cause::KeyFile if is_halted => (
                format!("{source} admits the key as {account}, unless the node has taken the ban"),
                "see that its agent runs, and ask `keyvouch-helper explain` there; or remove that line".into(),
            ),
            Cause::KeyFile => (
                format!("{source} admits the key as {account}, and the node's KRL does not hold the key"),
                "run `keyvouch-helper sync` there, or remove that line and run `keyvouch-helper scan --save`".into(),
            ),
            Cause::Connection => (
                format!("a connection as {account} from {source} is still open"),
                match ends_connections {
                    Some(false) => format!("end it by hand, or {enable}"),
                    _ => "the node ends it once it has the revocation; if it does not, end it by hand".into(),
                },
            ),
            Cause::Accounts => (
                "the node refuses the key, but its sudo rules and personal accounts follow an older list".into(),
                "run `keyvouch-helper accounts` there and fix what it says, and see that keyvouch-accounts.service runs".into(),
            ),
            _ => (
                match records_logins {
                    Some(false) => "the node cannot end connections, since its sshd runs no PAM hook".into(),
                    _ => "the node cannot end connections, since its enforcer is not working".into(),
                },
                format!("{enable}, and end by hand any connection from before the hook; or accept open connections with `keyvouch cluster set {cluster} --end-connections never`"),
            ),
        };
        let fix = match status {
            NodeStatus::Active => fix,
            _ => format!(
                "{fix}; if the machine is gone, run `keyvouch node remove {cluster} {id} --destroyed`"
            ),
        };
        Obstacle {
            cause,
            cluster: Some(cluster.clone()),
            node: Some(name),
            fingerprint,
            detail,
            fix,
        }
    }
}

/// The ways into a cluster that revocations meant for all clusters do not reach, with each one's id.
async fn missing_cluster(
    db: &mut Db,
    cluster: &ClusterRow,
    only: Option<&Name>,
) -> Result<Vec<(Name, Access)>> {
    let name = &cluster.name;
    let mut revocations = HashMap::<Fingerprint, HashSet<Name>>::new();
    // A person's revocation in all clusters bans an attributed key only where it is attributed.
    let is_for_all =
        "(r.meant_for_all = 1 OR r.person IS NOT NULL AND r.cluster IS NULL AND r.in_several = 0)";
    for keys in [
        sql!(
            "bans k ON k.revocation = r.id AND k.seq > 0 WHERE {is_for_all} AND k.cluster <> $name"
        ),
        sql!(
            "listed_keys k ON k.attributed_to = r.person AND k.cluster || '' = $name WHERE r.meant_for_all = 1"
        ),
    ] {
        let sql = sql!("SELECT k.fingerprint, r.id FROM revocations r JOIN").then(keys).then(sql!(
            "AND r.lifted_at IS NULL AND NOT EXISTS (SELECT 1 FROM bans b
                WHERE b.fingerprint = k.fingerprint AND b.revocation || '' = r.id AND COALESCE(b.cluster, $name) = $name)"
        ));
        for (key, id) in db.all(sql.and("r.id = ?", &only)).await? {
            revocations.entry(key).or_default().insert(id);
        }
    }
    let filter = Filter { keys: Some(revocations.keys().copied().collect()), ..Filter::default() };
    let mut found = Vec::new();
    for way in model::first(db, cluster, &filter, EXAMINED).await? {
        if way.via == Via::Connection && cluster.settings.end_connections == EndConnections::Never {
            continue;
        }
        let ids = way.fingerprint.and_then(|key| revocations.get(&key)).into_iter().flatten();
        found.extend(ids.map(|id| (id.clone(), way.clone())));
    }
    Ok(found)
}

/// The keys that are not banned in the cluster and open the revoked person's own account there.
pub(super) async fn other_keys_in(
    db: &mut Db,
    cluster: &ClusterRow,
    revocation: &Revocation,
) -> Result<Vec<OtherKey>> {
    let is_in_force = revocation.lifted_at.is_none() && revocation.holds_in(&cluster.name);
    let Some(account) = revocation.own_account.as_ref().filter(|_| is_in_force) else {
        return Ok(Vec::new());
    };
    let filter = Filter {
        account: Some(account.clone()),
        vias: Some(vec![Via::Key, Via::Person, Via::Group, Via::KeyFile]),
        is_settled: true,
        ..Filter::default()
    };
    let ways = model::first(db, cluster, &filter, limits::OTHER_KEYS).await?;
    // Another person may have this login name by now.
    let holders = db.login_holders(account).await?;
    let banned = db
        .banned_keys(&cluster.name, &Vec::from_iter(ways.iter().filter_map(|way| way.fingerprint)))
        .await?;
    let other = |Access { cluster, fingerprint, person, grant, node, source, .. }| {
        let fingerprint = fingerprint.filter(|key| banned.iter().all(|ban| ban.0 != *key))?;
        let is_other = person.as_ref().is_none_or(|person| !holders.contains(person));
        is_other.then_some(OtherKey { cluster, fingerprint, person, grant, node, source })
    };
    Ok(ways.into_iter().filter_map(other).collect())
}
