//! Building a cluster's list from the database, and reading it back.

pub(crate) mod audience;
pub mod due;
pub mod history;
pub mod sql;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use keylist::accounts::PersonId;
use keylist::list::{AccountRecord, Edit, Fault, KeyRecord, Pages, Revocation};
use keylist::{Digest, Fingerprint, Name};

use self::audience::{Audience, Entries};
use self::history::Step;
use self::sql::grants_that_fit;
use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::error::{Error, Result};

/// Rebuilds the list's records for `keys`, for the cluster's next generation. Returns the new root.
pub(crate) async fn rebuild(
    db: &mut Db,
    cluster: &ClusterRow,
    mut keys: BTreeSet<Fingerprint>,
    audience: &mut Audience,
) -> Result<Digest> {
    let stored = db.cluster(cluster.name.as_str()).await?;
    let stored = stored.as_ref().unwrap_or(cluster);
    audience.everyone |=
        (stored.settings, stored.epoch) != (cluster.settings, cluster.epoch) || stored.counter == 0;
    let old_min_rsa_bits = stored.settings.min_rsa_bits;
    if old_min_rsa_bits != cluster.settings.min_rsa_bits {
        // Their records stay the same, but whether the list admits them may not.
        keys.extend(db.granted_rsa_keys(&cluster.name).await?);
    }
    let keys = Vec::from_iter(keys);
    let mut root = cluster.root;
    // Sorted keys fall into separate subtrees, so few pages are rebuilt by more than one chunk.
    for keys in keys.chunks(5000) {
        let mut edit = Edit::default();
        for &key in keys {
            edit.set_grants(key, None);
            edit.set_revocation(key, None);
        }
        let mut effective_grants = db.effective_grants(&cluster.name, keys).await?;
        db.add_approved_times(&mut effective_grants).await?;
        db.add_grants_of_held_connections(&cluster.name, keys, &mut effective_grants).await?;
        let by_key: Vec<_> =
            effective_grants.chunk_by(|a, b| a.fingerprint == b.fingerprint).collect();
        let mut listed = HashMap::new();
        for effective_grants in &by_key {
            let key = &effective_grants[0];
            let grants = grants_that_fit(effective_grants);
            edit.set_grants(key.fingerprint, Some(&KeyRecord::new(&key.public_key, &grants)));
            listed.insert(key.fingerprint, grants);
        }
        let mut bans = db.banned_keys(&cluster.name, keys).await?;
        // Sort so that a key's newest ban wins.
        bans.sort_unstable();
        let banned = HashSet::from_iter(bans.iter().map(|ban| ban.0));
        for (key, order) in bans {
            edit.set_revocation(key, Some(Revocation { order }));
        }
        let edited = read(db, &cluster.name, |pages| edit.apply(root, pages)).await;
        let edited = edited.map_err(|error| Error {
            cause: format!("in cluster {}, {}", cluster.name, error.cause),
            ..error
        })?;
        for key in keys {
            let record = edited.old_records.get(key).map(Vec::as_slice);
            let old = Entries { record, is_banned: edited.old_revocations.contains(key) };
            let record = listed.get(key).map(Vec::as_slice);
            audience.add_key(old, Entries { record, is_banned: banned.contains(key) });
        }
        let step =
            Step { cluster, old_min_rsa_bits, edited: &edited, grants: &by_key, banned: &banned };
        let since = db.record_history(step).await?;
        db.record_listed(&by_key, &since).await?;
        root = edited.root;
        db.store_pages(&cluster.name, edited).await?;
    }
    Ok(root)
}

/// Puts these records in the list's section of accounts. Returns the new root.
pub(crate) async fn set_accounts(
    db: &mut Db,
    cluster: &ClusterRow,
    records: BTreeMap<PersonId, Option<AccountRecord>>,
    audience: &mut Audience,
) -> Result<Digest> {
    if records.is_empty() {
        return Ok(cluster.root);
    }
    let mut edit = Edit::default();
    records.iter().for_each(|(person, record)| edit.set_account(person, record.as_ref()));
    let edited = read(db, &cluster.name, |pages| edit.apply(cluster.root, pages)).await?;
    for (person, record) in &records {
        let old = edited.old_accounts.get(&person.place());
        audience.add_account(old.map(Vec::as_slice), record.as_ref());
    }
    let root = edited.root;
    db.store_pages(&cluster.name, edited).await?;
    Ok(root)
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
