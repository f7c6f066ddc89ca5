//! An in-memory copy of each cluster's latest committed row, which nodes can watch for changes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use keylist::Name;
use tokio::sync::watch;

use crate::clusters::sql::ClusterRow;
use crate::lock::lock;

#[derive(Default)]
pub(crate) struct Clusters(Mutex<HashMap<Name, watch::Sender<Arc<ClusterRow>>>>);

impl Clusters {
    /// Caches a committed row, unless a later revision is cached. A new list wakes waiting nodes.
    pub fn publish(&self, cluster: ClusterRow) {
        let cluster = Arc::new(cluster);
        let mut clusters = lock(&self.0);
        let sender = clusters
            .entry(cluster.name.clone())
            .or_insert_with(|| watch::Sender::new(cluster.clone()));
        sender.send_if_modified(|known| {
            let is_later = cluster.revision > known.revision;
            let has_new_list = is_later && cluster.position() != known.position();
            if is_later {
                *known = cluster;
            }
            has_new_list
        });
    }

    pub fn forget(&self, removed: &ClusterRow) {
        lock(&self.0).retain(|_, cluster| cluster.borrow().seq != removed.seq);
    }

    pub fn watch(&self, cluster: &Name) -> Option<watch::Receiver<Arc<ClusterRow>>> {
        lock(&self.0).get(cluster).map(watch::Sender::subscribe)
    }

    pub fn get(&self, name: &Name) -> Option<Arc<ClusterRow>> {
        lock(&self.0).get(name).map(|cluster| cluster.borrow().clone())
    }

    pub fn all(&self) -> HashMap<Name, Arc<ClusterRow>> {
        lock(&self.0).iter().map(|(name, row)| (name.clone(), row.borrow().clone())).collect()
    }
}
