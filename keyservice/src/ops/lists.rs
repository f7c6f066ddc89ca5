//! Building a cluster's list from the database, and reading it back.

use std::collections::HashMap;

use keylist::list::{Edit, Fault, KeyRecord, Pages, Revocation};
use keylist::{Digest, Fingerprint, Name, Time};

use super::Result;
use crate::store::Db;
use crate::store::clusters::ClusterRow;
use crate::store::lists::Cover;

/// Brings the records of these keys up to date, and returns the new root.
pub async fn rebuild(
    db: &mut Db,
    cluster: &ClusterRow,
    keys: &[Fingerprint],
    now: Time,
) -> Result<Digest> {
    if keys.is_empty() {
        return Ok(cluster.root);
    }
    let mut edit = Edit::default();
    for keys in keys.chunks(10_000) {
        for &key in keys {
            edit.set_grants(key, None);
            edit.set_revocation(key, None);
        }
        let covers = db.covers(&cluster.name, keys).await?;
        let by_key: Vec<_> = covers.chunk_by(|a, b| a.fingerprint == b.fingerprint).collect();
        for covers in &by_key {
            let (key, grants) = (&covers[0], Vec::from_iter(covers.iter().map(Cover::grant)));
            edit.set_grants(key.fingerprint, Some(&KeyRecord::new(&key.public_key, &grants)));
        }
        db.note_listed(&by_key).await?;
        let mut bans = db.banned_keys(&cluster.name, keys).await?;
        // Of a key's bans, the newest counts.
        bans.sort_unstable();
        for (key, order) in bans {
            edit.set_revocation(key, Some(Revocation { order }));
        }
    }
    let edited = read(db, &cluster.name, |pages| edit.apply(cluster.root, pages)).await;
    let edited = edited
        .map_err(|error| error.kind.because(format!("in cluster {}, {error}", cluster.name)))?;
    let root = edited.root;
    db.store_pages(&cluster.name, edited, now).await?;
    Ok(root)
}

/// Runs `reader` over a cluster's pages, loading just those that it turns out to need.
pub async fn read<T>(
    db: &mut Db,
    cluster: &Name,
    reader: impl Fn(&mut dyn Pages) -> Result<T, Fault>,
) -> Result<T> {
    let mut pages = HashMap::new();
    loop {
        let missing = match reader(&mut pages) {
            Err(Fault::Missing(missing)) => missing,
            other => return Ok(other?),
        };
        let before = pages.len();
        pages.extend(db.pages(cluster, &missing).await?);
        if pages.len() == before {
            return Err(Fault::Missing(missing).into());
        }
    }
}
