//! Building a cluster's list from the database, and reading it back.

pub mod sql;

use std::collections::HashMap;

use keylist::list::{Edit, Fault, Grant, KeyRecord, Pages, Revocation};
use keylist::{Digest, Fingerprint, Name, limits};

use self::sql::EffectiveGrant;
use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::error::{Error, Result};

/// Rebuilds the list's records for `keys`, which must be sorted. Returns the new root digest.
pub async fn rebuild(db: &mut Db, cluster: &ClusterRow, keys: &[Fingerprint]) -> Result<Digest> {
    let mut root = cluster.root;
    // Sorted keys fall into separate subtrees, so few pages are rebuilt by more than one chunk.
    for keys in keys.chunks(5000) {
        let mut edit = Edit::default();
        for &key in keys {
            edit.set_grants(key, None);
            edit.set_revocation(key, None);
        }
        let effective_grants = db.effective_grants(&cluster.name, keys).await?;
        let by_key: Vec<_> =
            effective_grants.chunk_by(|a, b| a.fingerprint == b.fingerprint).collect();
        for effective_grants in &by_key {
            let key = &effective_grants[0];
            let grants = grants_that_fit(effective_grants);
            edit.set_grants(key.fingerprint, Some(&KeyRecord::new(&key.public_key, &grants)));
        }
        db.record_listed(&by_key).await?;
        let mut bans = db.banned_keys(&cluster.name, keys).await?;
        // Sort so that a key's newest ban wins.
        bans.sort_unstable();
        for (key, order) in bans {
            edit.set_revocation(key, Some(Revocation { order }));
        }
        let edited = read(db, &cluster.name, |pages| edit.apply(root, pages)).await;
        let edited = edited.map_err(|error| Error {
            cause: format!("in cluster {}, {}", cluster.name, error.cause),
            ..error
        })?;
        root = edited.root;
        db.store_pages(&cluster.name, edited).await?;
    }
    Ok(root)
}

/// Returns a key's grants, dropping the oldest short grants if the key's record in the list would
/// exceed its size limit. An oversized record would make a revocation fail.
pub fn grants_that_fit(effective_grants: &[EffectiveGrant]) -> Vec<Grant> {
    let standing = effective_grants.iter().filter(|grant| !grant.is_short());
    let taken = standing.map(EffectiveGrant::size).sum();
    let mut room = (limits::RECORD - 8 * 1024).saturating_sub(taken);
    let fits = |effective: &&EffectiveGrant| {
        !effective.is_short()
            || room.checked_sub(effective.size()).map(|left| room = left).is_some()
    };
    let mut grants =
        Vec::from_iter(effective_grants.iter().rev().filter(fits).map(EffectiveGrant::grant));
    grants.reverse();
    grants
}

/// The break-glass grants that nodes honour now, oldest first.
pub async fn break_glass(db: &mut Db, cluster: &ClusterRow) -> Result<Vec<EffectiveGrant>> {
    let mut effective_grants = db.break_glass_grants(&cluster.name).await?;
    let keys = Vec::from_iter(effective_grants.iter().map(|effective| effective.fingerprint));
    let banned = HashMap::<_, _>::from_iter(db.banned_keys(&cluster.name, &keys).await?);
    let bits = cluster.settings.min_rsa_bits;
    effective_grants.retain(|effective| {
        effective.holds(db.now, bits) && !banned.contains_key(&effective.fingerprint)
    });
    effective_grants.sort_by_key(|effective| (effective.seq, effective.fingerprint));
    Ok(effective_grants)
}

/// Runs `reader` over a cluster's list. Whenever it reports missing pages, loads them and retries.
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
