//! Taking in nodes' scans, and setting them against the cluster. A scan is an observation, so it
//! has no audit record, and nothing in it is acted on until an operator says so.

pub mod sql;

use std::collections::{BTreeSet, HashMap, HashSet};

use keylist::head::NodeStatus;
use keylist::scan::{MOST_REPORTED, Scan, Stray};
use keylist::{Fingerprint, Line, Name, Selector, Time};
use keyvouch_api::drift::{DriftFilter, LastScan, NodeDrift, StrayKey, StrayState};
use keyvouch_api::{Listing, limits};
use keyvouch_import::lines::without_bad_comment;

use self::sql::{ScanRow, StrayRow};
use crate::auth::actor::Actor;
use crate::clock::{ago, now};
use crate::db::{Db, Window};
use crate::error::{Code, Error, Result};
use crate::fleet::{Member, clipped};
use crate::lists::sql::Cover;
use crate::nodes;
use crate::nodes::sql::NodeRow;
use crate::page::window;
use crate::service::Service;

impl Service {
    /// The scan counts for the node that sends it, whatever name it bears. What is over a limit
    /// becomes a gap instead of a refusal, or one user's huge key file would hide the whole scan.
    pub async fn record_scan(&self, member: &Member, scan: Scan) -> Result<()> {
        let Scan { keyvouch_scan, scanned_at, wired, reads_krl, mut strays, gaps, .. } = scan;
        if keyvouch_scan != 1 {
            return Err(Error::invalid("keyvouch_scan", "must be 1").hint("run a newer service"));
        }
        let left_out = |what, count: usize, most| {
            (count > most).then(|| format!("{} more {what} were left out", count - most))
        };
        let overflow = [
            left_out("gaps", gaps.len(), limits::SCAN_GAPS),
            left_out("strays", strays.len(), MOST_REPORTED),
        ];
        let gaps = gaps.iter().take(limits::SCAN_GAPS).map(|gap| clipped(gap));
        let gaps = Vec::from_iter(gaps.chain(overflow.into_iter().flatten())).join("\n");

        let node = member.node().id.clone();
        strays.sort_by_key(|stray| !stray.live);
        let strays: Vec<_> = strays.iter().take(MOST_REPORTED).map(|s| checked(&node, s)).collect();
        // A time ahead would keep a scan from ever looking stale.
        let scan = ScanRow { node, scanned_at: scanned_at.min(now()), wired, reads_krl, gaps };
        let _turn = self.fleet.turn.lock().await;
        let mut db = self.store.write().await?;
        db.replace_scan(&scan, &strays).await?;
        Ok(db.commit().await?)
    }

    /// Every active node, with or without anything amiss.
    pub async fn drift(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: DriftFilter,
    ) -> Result<Listing<NodeDrift>> {
        let (mut db, cluster) = self.view_nodes(actor, cluster).await?;
        let Window { limit, after } = window(filter.limit, filter.after)?;
        let window = Window { limit: limit.min(limits::DRIFT_PAGE), after };
        let Listing { items: nodes, next } = match &filter.node {
            Some(name) => {
                let node = nodes::find(&mut db, &cluster, name.as_str()).await?;
                // Its name may be another node's by now.
                if node.status != NodeStatus::Active {
                    return Err(Error::new(Code::NotFound, "the node was removed")
                        .hint("name an active one"));
                }
                Listing { items: vec![node], next: None }
            }
            None => db.nodes(&cluster.name, Some(crate::clock::now()), window).await?,
        };

        let ids: Vec<_> = nodes.iter().map(|node| node.id.clone()).collect();
        let scans = db.scans(&ids).await?.into_iter().map(|scan| (scan.node.clone(), scan));
        let mut scans: HashMap<_, _> = scans.collect();
        let strays = db.strays(&ids, filter.fingerprint).await?;
        let standing = Standing::load(&mut db, &cluster.name, &strays).await?;
        let silent_since = ago(filter.silent_after.map_or(limits::SILENCE, Into::into));
        let describe = |node: NodeRow| {
            let own = strays.iter().filter(|stray| stray.node == node.id);
            NodeDrift {
                last_seen: node.last_seen,
                silent: node.last_seen.unwrap_or(node.created_at) < silent_since,
                scan: scans.remove(&node.id).map(last_scan),
                strays: own.map(|stray| standing.of(stray, &node)).collect(),
                node: node.name,
            }
        };
        Ok(Listing { items: nodes.into_iter().map(describe).collect(), next })
    }
}

/// A line is kept whole or not at all: cut or escaped, its options would say something else.
fn checked(node: &Name, stray: &Stray) -> StrayRow {
    let line = without_bad_comment(&stray.line).trim();
    let fingerprint = Line::parse(line).ok().map(|line| line.offer.fingerprint());
    StrayRow {
        node: node.clone(),
        account: clipped(&stray.account),
        fingerprint,
        line: (fingerprint.is_some() && line.len() <= limits::STRAY_LINE).then(|| line.to_owned()),
        source: clipped(&stray.source),
        live: stray.live,
    }
}

fn last_scan(ScanRow { scanned_at, wired, reads_krl, gaps, .. }: ScanRow) -> LastScan {
    let gaps = gaps.lines().map(str::to_owned).collect();
    LastScan { scanned_at, stale: scanned_at < ago(limits::STALE_SCAN), wired, reads_krl, gaps }
}

/// What the cluster now says of some stray keys.
struct Standing {
    banned: HashSet<Fingerprint>,
    covers: HashMap<Fingerprint, Vec<Cover>>,
    now: Time,
}

impl Standing {
    async fn load(db: &mut Db, cluster: &Name, strays: &[StrayRow]) -> Result<Self> {
        let keys = BTreeSet::from_iter(strays.iter().filter_map(|stray| stray.fingerprint));
        let keys = Vec::from_iter(keys);
        let banned = db.banned_keys(cluster, &keys).await?.into_iter().map(|ban| ban.0).collect();
        let mut covers = HashMap::<_, Vec<_>>::new();
        for cover in db.covers(cluster, &keys).await? {
            covers.entry(cover.fingerprint).or_default().push(cover);
        }
        Ok(Self { banned, covers, now: now() })
    }

    fn of(&self, stray: &StrayRow, node: &NodeRow) -> StrayKey {
        let admits = |cover: &Cover| {
            cover.account.as_str() == stray.account
                && cover.expires_at.is_none_or(|at| at > self.now)
                && Selector::includes(&cover.nodes, &node.name, &node.labels)
        };
        let covers = stray.fingerprint.and_then(|key| self.covers.get(&key));
        let state = match stray.fingerprint {
            Some(key) if self.banned.contains(&key) => StrayState::Revoked,
            _ if stray.live => StrayState::Live,
            _ => StrayState::Inert,
        };
        StrayKey {
            account: stray.account.clone(),
            fingerprint: stray.fingerprint,
            line: stray.line.clone(),
            source: stray.source.clone(),
            live: stray.live,
            state,
            granted: state != StrayState::Revoked && covers.is_some_and(|c| c.iter().any(admits)),
        }
    }
}
