//! Checking that a node's list is in its cluster's history, which a rollback may have lost.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use keylist::Name;
use keylist::protocol::Position;
use moka::sync::Cache;

use super::queue::{Answers, Queue};
use crate::clusters::sql::ClusterRow;
use crate::db::Store;
use crate::error::Result;

/// A cluster's `seq`, and the generation and change digest of one of that cluster's lists.
type Key = (i64, Position);

pub(crate) struct History {
    store: Arc<Store>,
    pub found: Cache<Key, ()>,
    lookups: Queue<(Name, Key), bool>,
}

impl History {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, found: Cache::new(10_000), lookups: Queue::default() }
    }

    pub async fn contains(&self, cluster: &ClusterRow, position: Position) -> Result<bool> {
        let key = (cluster.seq, position);
        if position == cluster.position() || self.found.contains_key(&key) {
            return Ok(true);
        }
        self.lookups.ask((cluster.name.clone(), key)).await
    }

    pub async fn serve(&self) {
        self.lookups.serve(|_| 1, |positions| self.look_up(positions)).await
    }

    /// Queries each distinct list only once, since nodes that wake together mostly hold the same.
    async fn look_up(&self, asked: Vec<(Name, Key)>) -> Answers<bool> {
        let mut db = self.store.read().await?;
        let mut found = HashMap::new();
        let mut answers = Vec::new();
        for (cluster, key) in asked {
            if let Entry::Vacant(unknown) = found.entry(key)
                && *unknown.insert(db.is_in_history(&cluster, &key.1).await?)
            {
                self.found.insert(key, ());
            }
            answers.push(Ok(found[&key]));
        }
        Ok(answers)
    }
}
