//! A cluster's newest bans, and the notices that are signed from them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use keylist::head::{FORMAT, Generation};
use keylist::limits::NOTICE_KEYS;
use keylist::notice::Notice;
use keylist::{Fingerprint, Time};

use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::lock::lock;
use crate::signing::keyring::Keyring;

row! {
    /// A ban in force, with the generation by which nodes confirm it.
    struct MarkedBan {
        epoch: u64,
        counter: u64,
        fingerprint: Fingerprint,
    }
}

impl MarkedBan {
    fn generation(&self) -> Generation {
        Generation { epoch: self.epoch, counter: self.counter }
    }
}

pub(crate) struct RecentBans {
    /// The cluster as it was when they were read.
    cluster: Arc<ClusterRow>,
    read_at: Time,
    /// One more than fits in a notice, if there are that many.
    newest_first: Vec<MarkedBan>,
    /// Each notice as JSON, by how many of the bans it holds. Most nodes need the same one.
    signed: Mutex<HashMap<usize, Arc<str>>>,
}

pub(crate) struct NoticeToSend {
    pub json: Arc<str>,
    /// Whether it holds all the bans that the node's list lacks.
    pub is_whole: bool,
}

impl RecentBans {
    /// In a halt, this reads only the bans that were made since the rollback: lost history may have lifted others.
    pub async fn read(db: &mut Db, cluster: Arc<ClusterRow>) -> Result<Self> {
        let bans = sql!(
            "SELECT m.epoch, m.counter, b.fingerprint FROM marks m CROSS JOIN bans b WHERE m.cluster = $cluster.name
             AND b.revocation = m.revocation AND b.lifted = 0 AND COALESCE(b.cluster, m.cluster) = m.cluster"
        );
        let made_at = "(SELECT at FROM changes c WHERE (c.cluster, c.epoch, c.counter) = (m.cluster, m.epoch, m.counter)) >= ?";
        let newest = sql!("ORDER BY m.epoch DESC, m.counter DESC LIMIT {NOTICE_KEYS} + 1");
        let newest_first = db.all(bans.and(made_at, &cluster.lost_at).then(newest)).await?;
        Ok(Self { cluster, read_at: db.now, newest_first, signed: Mutex::default() })
    }

    /// Whether these are still the bans of `cluster`.
    pub fn hold_for(&self, cluster: &ClusterRow) -> bool {
        let state = |c: &ClusterRow| (c.due().everyone, c.due().bans, c.halted_at, c.halted_epoch);
        state(&self.cluster) == state(cluster)
    }

    pub fn is_empty(&self) -> bool {
        self.newest_first.is_empty()
    }

    /// The notice for a node that has the list `installed`.
    pub fn notice(&self, installed: Generation, keyring: &Keyring) -> NoticeToSend {
        let Self { cluster, newest_first, .. } = self;
        let halted_epoch =
            cluster.halted_at.map(|_| cluster.halted_epoch.unwrap_or(0).max(cluster.epoch));
        let is_lacking = |ban: &MarkedBan| halted_epoch.is_some() || ban.generation() > installed;
        let count = newest_first.partition_point(is_lacking).min(NOTICE_KEYS);
        let after = match halted_epoch {
            Some(_) => cluster.generation(),
            None => newest_first.get(count).map(MarkedBan::generation).unwrap_or_default(),
        };
        let sign = || {
            let notice = Notice {
                format: FORMAT,
                cluster: cluster.name.clone(),
                after,
                list: cluster.position(),
                record: cluster.record,
                halted_epoch,
                issued_at: self.read_at,
                keys: newest_first[..count].iter().map(|ban| ban.fingerprint).collect(),
            };
            let signed = notice.sign(&keyring.signing_key, &keyring.certificate);
            serde_json::json!(signed).to_string().into()
        };
        let json = lock(&self.signed).entry(count).or_insert_with(sign).clone();
        NoticeToSend { json, is_whole: after <= installed }
    }
}
