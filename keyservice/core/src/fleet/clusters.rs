//! An in-memory copy of each cluster's latest committed row, with the feed that follows it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use keylist::Name;
use tokio::sync::Notify;

use super::feed::Feed;
use crate::clusters::sql::ClusterRow;
use crate::lock::lock;

type ClusterWithFeed = (Arc<ClusterRow>, Arc<Feed>);

#[derive(Default)]
pub(crate) struct Clusters {
    by_name: Mutex<HashMap<Name, ClusterWithFeed>>,
    /// Notified when a feed falls behind its cluster.
    pub moved: Notify,
}

impl Clusters {
    /// Caches a committed row, unless a later revision is cached.
    pub fn publish(&self, cluster: ClusterRow) {
        let cluster = Arc::new(cluster);
        let mut clusters = lock(&self.by_name);
        let (known, feed) = clusters
            .entry(cluster.name.clone())
            .or_insert_with(|| (cluster.clone(), Arc::default()));
        if cluster.revision > known.revision {
            if cluster.seq != known.seq {
                std::mem::take(feed).close();
            }
            *known = cluster;
        }
        if feed.is_behind(known) {
            self.moved.notify_one();
        }
    }

    pub fn forget(&self, removed: &ClusterRow) {
        let mut clusters = lock(&self.by_name);
        let gone = clusters.extract_if(|_, (cluster, _)| cluster.seq == removed.seq);
        gone.for_each(|(_, (_, feed))| feed.close());
    }

    pub fn get(&self, name: &Name) -> Option<Arc<ClusterRow>> {
        lock(&self.by_name).get(name).map(|(cluster, _)| cluster.clone())
    }

    /// `None` if the cluster is gone, even if another has its name.
    pub fn feed(&self, of: &ClusterRow) -> Option<Arc<Feed>> {
        let clusters = lock(&self.by_name);
        clusters.get(&of.name).filter(|(row, _)| row.seq == of.seq).map(|(_, feed)| feed.clone())
    }

    pub fn all(&self) -> HashMap<Name, Arc<ClusterRow>> {
        lock(&self.by_name).iter().map(|(name, (row, _))| (name.clone(), row.clone())).collect()
    }

    pub fn with_feeds(&self) -> Vec<(Arc<ClusterRow>, Arc<Feed>)> {
        lock(&self.by_name).values().cloned().collect()
    }
}
