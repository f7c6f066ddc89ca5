//! Checking that a node's list and record are in the service's history, which a rollback may have cut.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use keylist::Name;
use keylist::head::{Position, Record};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::queue::{Answers, Queue};
use crate::clusters::sql::ClusterRow;
use crate::db::Store;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// A cluster's `seq`, and one of that cluster's lists.
    List(i64, Position),
    Record(Record),
}

pub(crate) struct History {
    store: Arc<Store>,
    pub found: Cache<Key, ()>,
    lookups: Queue<(Name, Key), bool>,
}

impl History {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            found: Cache::builder()
                .max_capacity(10_000)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            lookups: Queue::default(),
        }
    }

    /// Saves the query for a state that nodes are about to show.
    pub fn remember(&self, cluster: &ClusterRow) {
        self.found.insert(Key::List(cluster.seq, cluster.position()), ());
        cluster.record.into_iter().for_each(|record| self.found.insert(Key::Record(record), ()));
    }

    pub async fn contains(&self, cluster: &ClusterRow, position: Position) -> Result<bool> {
        Ok(position == cluster.position()
            || self.find(cluster, Key::List(cluster.seq, position)).await?)
    }

    /// False for an archived record too.
    pub async fn has_record(&self, cluster: &ClusterRow, record: Record) -> Result<bool> {
        Ok(Some(record) == cluster.record || self.find(cluster, Key::Record(record)).await?)
    }

    async fn find(&self, cluster: &ClusterRow, key: Key) -> Result<bool> {
        Ok(self.found.contains_key(&key) || self.lookups.ask((cluster.name.clone(), key)).await?)
    }

    pub async fn serve(&self) {
        self.lookups.serve(|_| 1, |positions| self.look_up(positions)).await
    }

    /// Queries each distinct list only once, since nodes that wake together mostly hold the same.
    async fn look_up(&self, asked: Vec<(Name, Key)>) -> Answers<bool> {
        let mut db = self.store.read_for_nodes().await?;
        let mut found = HashMap::new();
        let mut answers = Vec::new();
        for (cluster, key) in asked {
            if let Entry::Vacant(unknown) = found.entry(key) {
                let is_there = match key {
                    Key::List(_, position) => db.is_in_history(&cluster, &position).await?,
                    Key::Record(record) => db.knows_record(record).await? == Some(true),
                };
                if *unknown.insert(is_there) {
                    self.found.insert(key, ());
                }
            }
            answers.push(Ok(found[&key]));
        }
        Ok(answers)
    }
}
