//! What a cluster's nodes are due to hear, and the waits in which they listen.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use keylist::Name;
use keylist::head::{Generation, NodeStatus};
use keylist::notice::Noticed;
use tokio::sync::oneshot;

use super::bans::RecentBans;
use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::lists::due::Interest;
use crate::lock::lock;
use crate::nodes::sql::NodeRow;

/// Bans count as being delivered while more nodes than this have yet to wait again.
const CROWD: usize = 100;
/// The longest that they count so, and that other work gives way to them.
pub(super) const DELIVERY_TIME: Duration = Duration::from_millis(1200);
/// For this long after a ban, which is longer than a node waits, its confirmations are saved first.
const CONFIRMING_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Feed(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` until it is first read.
    latest: Option<(Arc<ClusterRow>, Arc<RecentBans>)>,
    /// By a node's id, the latest generation that concerns it, if that is later than for all.
    due: HashMap<Name, Generation>,
    /// By a node's id. Dropping a sender wakes its wait.
    waits: HashMap<Name, Vec<oneshot::Sender<()>>>,
    /// The ids of the waiting nodes that were removed or replaced, which every change concerns.
    inactive: Vec<Name>,
    /// When nodes were last woken for bans, and how many.
    woken_for_bans: Option<(Instant, usize)>,
    is_closed: bool,
}

/// What has happened in a cluster since its feed was last brought up to date, from one snapshot.
pub(crate) struct News {
    pub cluster: Arc<ClusterRow>,
    bans: Arc<RecentBans>,
    due: Vec<DueNode>,
}

row! {
    struct DueNode {
        id: Name,
        due_epoch: u64,
        due_counter: u64,
    }
}

/// What a node has, of the lists and notices that are in the cluster's history.
#[derive(Clone, Copy)]
pub(crate) struct Holding {
    pub list: Option<Generation>,
    pub notice: Option<Noticed>,
    pub manages_accounts: bool,
}

/// What a node lacks of a cluster's latest state.
#[derive(Default)]
pub(crate) struct Lack {
    /// Whether a change concerns it that no notice can bring.
    pub list: bool,
    pub bans: Option<Arc<RecentBans>>,
    /// The newest list that is, for this node, no different from what it has.
    pub as_good_as: Option<Generation>,
    pub is_halted: bool,
    /// The generation of the latest bans, if they are new and the node has them.
    pub has_new_bans: Option<Generation>,
}

impl Lack {
    pub fn is_any(&self) -> bool {
        self.list || self.bans.is_some()
    }
}

impl Feed {
    pub fn lack(&self, node: &NodeRow, holding: Holding) -> Lack {
        lock(&self.0).lack(node, holding)
    }

    /// Also returns a future that ends once the node may lack more. That is `None` if the feed is
    /// closed, or if the node lacks something and can fetch it.
    pub fn listen(
        &self,
        node: &NodeRow,
        holding: Holding,
        can_sync: bool,
    ) -> (Lack, Option<oneshot::Receiver<()>>) {
        let mut state = lock(&self.0);
        let lack = state.lack(node, holding);
        if state.is_closed || can_sync && lack.is_any() {
            return (lack, None);
        }
        let (wake, woken) = oneshot::channel();
        if node.status != NodeStatus::Active && !state.inactive.contains(&node.id) {
            state.inactive.push(node.id.clone());
        }
        let waits = state.waits.entry(node.id.clone()).or_insert_with(|| Vec::with_capacity(1));
        waits.retain(|wait| !wait.is_closed());
        waits.push(wake);
        (lack, Some(woken))
    }

    /// Ends all waits, now and from now on.
    pub fn close(&self) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        state.waits.clear();
    }

    pub fn is_behind(&self, cluster: &ClusterRow) -> bool {
        lock(&self.0).latest.as_ref().is_none_or(|(known, bans)| {
            known.revision < cluster.revision
                && (known.position() != cluster.position() || !bans.hold_for(cluster))
        })
    }

    /// Whether a crowd of nodes is being sent the cluster's bans, or is about to be.
    pub fn is_delivering(&self, cluster: &ClusterRow) -> bool {
        let state = lock(&self.0);
        let waiting = state.waits.len();
        let are_out =
            |(at, woken): (Instant, _)| at.elapsed() < DELIVERY_TIME && waiting + CROWD < woken;
        state.lacks_bans_of(cluster) && waiting > CROWD || state.woken_for_bans.is_some_and(are_out)
    }

    /// `db` must be a snapshot. Returns `None` if that does not have the cluster as new as `least`.
    pub async fn read_news(&self, db: &mut Db, least: &ClusterRow) -> Result<Option<News>> {
        let is_usable = |row: &ClusterRow| row.seq == least.seq && row.revision >= least.revision;
        let cluster = db.cluster(least.name.as_str()).await?.filter(is_usable);
        let Some(cluster) = cluster.map(Arc::new) else { return Ok(None) };
        let (known, bans) = lock(&self.0).latest.clone().unzip();
        let bans = match bans.filter(|bans| bans.hold_for(&cluster)) {
            Some(bans) => bans,
            None => RecentBans::read(db, cluster.clone()).await?.into(),
        };
        let after = known.map(|known| known.generation()).unwrap_or_default();
        let after = after.max(cluster.due().everyone);
        let due = sql!(
            "SELECT id, due_epoch, due_counter FROM nodes WHERE cluster = $cluster.name AND due_epoch > 0
             AND (due_epoch, due_counter) > ($after.epoch, $after.counter)"
        );
        Ok(Some(News { due: db.all(due).await?, cluster, bans }))
    }

    /// Takes in the news, and wakes the nodes that it concerns.
    pub fn tell(&self, News { cluster, bans, due }: News) {
        let mut state = lock(&self.0);
        let is_for_all = state.latest.as_ref().is_none_or(|(known, known_bans)| {
            known.due().accounts != cluster.due().accounts || !Arc::ptr_eq(known_bans, &bans)
        });
        if state.lacks_bans_of(&cluster) {
            state.woken_for_bans = Some((Instant::now(), state.waits.len()));
        }
        let mut woken = HashMap::new();
        if is_for_all {
            state.due.retain(|_, due| *due > cluster.due().everyone);
            let room = HashMap::with_capacity(state.waits.len());
            woken = std::mem::replace(&mut state.waits, room);
        }
        for id in std::mem::take(&mut state.inactive) {
            state.waits.remove(&id);
        }
        for DueNode { id, due_epoch, due_counter } in due {
            state.waits.remove(&id);
            state.due.insert(id, Generation { epoch: due_epoch, counter: due_counter });
        }
        state.latest = Some((cluster, bans));
        // Each woken wait takes the lock at once.
        drop(state);
        drop(woken);
    }
}

impl State {
    fn lacks_bans_of(&self, cluster: &ClusterRow) -> bool {
        self.latest.as_ref().is_some_and(|(known, _)| known.due().bans < cluster.due().bans)
    }

    fn lack(&self, node: &NodeRow, Holding { list, notice, manages_accounts }: Holding) -> Lack {
        let Some((cluster, bans)) = &self.latest else {
            return Lack { as_good_as: list, ..Lack::default() };
        };
        let (latest, banned) = (cluster.generation(), cluster.due().bans);
        if cluster.halted_at.is_some() {
            let has_bans = notice.is_some_and(|notice| notice.list.generation >= banned);
            let bans = (!has_bans && !bans.is_empty()).then(|| bans.clone());
            return Lack {
                list: true,
                bans,
                as_good_as: list,
                is_halted: true,
                has_new_bans: None,
            };
        }
        let Some(list) = list else {
            return Lack { list: true, ..Lack::default() };
        };
        let own = self.due.get(&node.id).copied().unwrap_or_default();
        let interest = Interest { status: node.status, manages_accounts, own };
        let heard = notice.map_or(list, |notice| notice.list.generation.max(list));
        let has_gap = list < banned && notice.is_some_and(|notice| notice.after > list);
        // A notice from a replica that is ahead of this one would stay unconfirmed until a sync.
        let is_ahead = heard > latest.max(list);
        let lacks_list = has_gap || is_ahead || list < cluster.due().list(interest, latest);
        let as_good_as = match (lacks_list, heard < banned) {
            (true, _) => list,
            (false, true) => heard,
            (false, false) => latest.max(list),
        };
        let bans = (heard < banned).then(|| bans.clone());
        let are_new = self.woken_for_bans.is_some_and(|(at, _)| at.elapsed() < CONFIRMING_TIME);
        let has_new_bans = (are_new && as_good_as >= banned).then_some(banned);
        Lack {
            list: lacks_list,
            bans,
            as_good_as: Some(as_good_as),
            is_halted: false,
            has_new_bans,
        }
    }
}
