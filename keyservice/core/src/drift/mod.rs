//! Storing nodes' scans and comparing them with the cluster's grants and bans. A scan changes no
//! access by itself, so it has no audit record.

pub(crate) mod gets_in;
pub mod sql;
pub(crate) mod sshd;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use keylist::decision::{Form, judge};
use keylist::head::NodeStatus;
use keylist::scan::{MOST_ACCOUNTS, MOST_REPORTED, Scan, Stray};
use keylist::{Fingerprint, Line, Options, Time};
use keyvouch_api::drift::{DriftFilter, LastScan, NodeDrift, StrayKey, StrayState};
use keyvouch_import::lines::without_bad_comment;
use serde_json::json;

use self::sql::{JudgedStray, ScanRow, StrayRow};
use crate::clipping::clipped;
use crate::events::observations::Observed;
use crate::fleet::AuthenticatedNode;
use crate::lists::sql::EffectiveGrant;
use crate::nodes;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

/// sshd reads an `expiry-time` that names no zone in its own, which is at most this far behind UTC.
const LATEST_ZONE: Duration = Duration::from_secs(12 * 3600);

/// How many of the new stray keys an event names.
const NEW_STRAYS_NAMED: usize = 20;

impl Service {
    /// Stores a scan for the node that sent it, whichever node the scan names. Excess entries are
    /// dropped and noted in `gaps`: refusing the scan would let one huge key file hide all strays.
    pub async fn record_scan(&self, caller: &AuthenticatedNode, scan: Scan) -> Result<()> {
        let is_refused = |name: &&str| scan.refused_key_types.iter().any(|listed| listed == name);
        let refused_key_types = Vec::from_iter(keylist::key_types().filter(is_refused)).join(",");
        let Scan {
            keyvouch_scan,
            scanned_at,
            wired,
            reads_krl,
            mut strays,
            gaps,
            accounts,
            records_logins,
            ..
        } = scan;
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

        let node = caller.node().id.clone();
        strays.sort_by_key(|stray| !stray.live);
        let strays: Vec<_> = strays.iter().take(MOST_REPORTED).map(|s| checked(&node, s)).collect();
        let accounts = accounts.filter(|all| all.len() <= MOST_ACCOUNTS);
        let accounts = accounts.map(|all| all.iter().map(|name| clipped(name)).collect());
        // A future timestamp would keep the scan from ever looking stale.
        let scan = ScanRow {
            node,
            scanned_at: scanned_at.min(self.now()),
            wired,
            reads_krl,
            gaps,
            sshd: sshd::SshdRules { refused_key_types, accounts },
            // A helper that says whether sshd runs the hook is new enough to keep such keys.
            pins_krl: records_logins.is_some(),
        };
        let _guard = self.fleet.queues.other_writes.lock().await;
        let mut db = self.store.write().await?;
        let before = db.drift_of(&scan.node).await?;
        db.replace_scan(&scan, &strays).await?;
        let after = db.drift_of(&scan.node).await?;
        if after != before {
            let NodeRow { cluster, name, .. } = caller.node();
            let new = after.strays.difference(&before.strays).take(NEW_STRAYS_NAMED);
            let new = Vec::from_iter(
                new.map(|(account, key)| json!({ "account": account, "fingerprint": key })),
            );
            let data = json!({ "cluster": cluster, "node": name, "wired": wired, "reads_krl": reads_krl, "strays": after.strays.len(), "new": new });
            db.observe(Observed::Drift, &data).await?;
        }
        Ok(db.commit().await?)
    }

    /// Lists every active node, whether or not it has drift.
    pub async fn drift(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: DriftFilter,
    ) -> Result<Listing<NodeDrift>> {
        let (mut db, cluster) = self.view_nodes(actor, cluster).await?;
        let Window { limit, after } = Window::new(filter.limit, filter.after)?;
        let window = Window { limit: limit.min(limits::DRIFT_PAGE), after };
        let Listing { items: nodes, next } = match &filter.node {
            Some(name) => {
                let node = nodes::find(&mut db, &cluster, name.as_str()).await?;
                // Refuse a removed node: the reply has only its name, which may now be another's.
                if node.status != NodeStatus::Active {
                    return Err(Error::new(Code::NotFound, "the node was removed")
                        .hint("name an active one"));
                }
                Listing { items: vec![node], next: None }
            }
            None => db.nodes(&cluster.name, false, window).await?,
        };

        let ids: Vec<_> = nodes.iter().map(|node| node.id.clone()).collect();
        let scans = db.scans(&ids).await?.into_iter().map(|scan| (scan.node.clone(), scan));
        let mut scans: HashMap<_, _> = scans.collect();
        let strays = db.strays(&cluster.name, &ids, filter.fingerprint).await?;
        let statuses = KeyStatuses::load(&mut db, &cluster.name, &strays).await?;
        let silent_since = db.now - filter.silent_after.map_or(limits::SILENCE, Into::into);
        let describe = |node: NodeRow| {
            let own = strays.iter().filter(|row| row.stray.node == node.id);
            NodeDrift {
                last_seen: node.last_seen,
                silent: node.last_seen.unwrap_or(node.created_at) < silent_since,
                scan: scans.remove(&node.id).map(|scan| last_scan(scan, db.now)),
                strays: own.map(|stray| statuses.of(stray, &cluster, &node)).collect(),
                node: node.name,
            }
        };
        Ok(Listing { items: nodes.into_iter().map(describe).collect(), next })
    }
}

/// Sanitizes a stray key that a node reported. Its line is kept whole or dropped, since cutting or
/// escaping the line would change the meaning of its options.
fn checked(node: &Name, stray: &Stray) -> StrayRow {
    let line = without_bad_comment(&stray.line).trim();
    let parsed = Line::parse(line).ok();
    let fingerprint = parsed.as_ref().map(|line| line.offer.fingerprint());
    let expiry = parsed.and_then(|line| Options::with_expiry(line.options?).ok()?.1);
    StrayRow {
        node: node.clone(),
        account: clipped(&stray.account),
        fingerprint,
        line: (fingerprint.is_some() && line.len() <= limits::STRAY_LINE).then(|| line.to_owned()),
        source: clipped(&stray.source),
        live: stray.live,
        expires_at: expiry
            .map(|expiry| if expiry.zone_assumed { expiry.at + LATEST_ZONE } else { expiry.at }),
    }
}

fn last_scan(ScanRow { scanned_at, wired, reads_krl, gaps, .. }: ScanRow, now: Time) -> LastScan {
    let gaps = gaps.lines().map(str::to_owned).collect();
    LastScan { scanned_at, stale: scanned_at < now - limits::STALE_SCAN, wired, reads_krl, gaps }
}

/// The cluster's current bans and grants for some stray keys.
struct KeyStatuses {
    banned: HashSet<Fingerprint>,
    effective_grants: HashMap<Fingerprint, Vec<EffectiveGrant>>,
    now: Time,
}

impl KeyStatuses {
    async fn load(db: &mut Db, cluster: &Name, strays: &[JudgedStray]) -> Result<Self> {
        let keys = BTreeSet::from_iter(strays.iter().filter_map(|row| row.stray.fingerprint));
        let keys = Vec::from_iter(keys);
        let banned = db.banned_keys(cluster, &keys).await?.into_iter().map(|ban| ban.0).collect();
        let mut effective_grants = HashMap::<_, Vec<_>>::new();
        for effective in db.effective_grants(cluster, &keys).await? {
            effective_grants.entry(effective.fingerprint).or_default().push(effective);
        }
        Ok(Self { banned, effective_grants, now: db.now })
    }

    fn of(
        &self,
        JudgedStray { stray, gets_in }: &JudgedStray,
        cluster: &ClusterRow,
        node: &NodeRow,
    ) -> StrayKey {
        let node = node.described();
        let at = cluster.situation(Some(&node), self.now);
        let admits = |effective: &EffectiveGrant| {
            effective.account.as_str() == stray.account
                && judge(&effective.public_key, &effective.grant(), &at, Form::Any).is_ok()
        };
        let effective_grants = stray.fingerprint.and_then(|key| self.effective_grants.get(&key));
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
            gets_in: *gets_in,
            granted: state != StrayState::Revoked
                && effective_grants.is_some_and(|c| c.iter().any(admits)),
        }
    }
}
