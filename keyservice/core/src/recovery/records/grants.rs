//! Replaying grants of every kind.

use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::KeyGrant;
use serde_json::value::RawValue;

use crate::audit::event::{KeyBatch, KeySummary, RecordedShortGrant, ShortGrantSummary};
use crate::db::{Author, Origin};
use crate::keys::sql::KeyRow;
use crate::prelude::*;
use crate::recovery::report::{Applied, Gap, Halts};
use crate::{nodes, people};

/// How many keys of a batch are held in memory at once.
const CHUNK: usize = 1000;

fn read(key: &RawValue) -> Result<KeySummary> {
    Ok(serde_json::from_str(key.get()).map_err(anyhow::Error::from)?)
}

pub async fn add_keys(write: &mut Write<'_>, cluster: &ClusterRow, batch: KeyBatch) -> Applied {
    let KeyBatch { added, renewed, grants, by } = batch;
    let origin = write.origin.by(by);
    // sshd tries grants in the order of `seq`, so they keep theirs, or at least their order.
    let mut seqs = Vec::from_iter(
        grants.iter().filter(|grant| grant.created_at == origin.at).map(|grant| grant.seq),
    );
    for key in added.first().into_iter().chain(added.last()) {
        seqs.extend(read(key)?.seq);
    }
    let shift = match seqs.iter().min().zip(seqs.iter().max()) {
        Some((first, last)) => {
            write.db.claim_seq(*first, last.abs_diff(*first) as usize + 1).await?
        }
        None => 0,
    };

    let mut gap = None;
    for keys in added.chunks(CHUNK) {
        let mut rows = Vec::new();
        for key in keys {
            match new_row(read(key)?, shift, &origin) {
                Some(row) => rows.push(row),
                None => gap = Some(Gap { lacks: "the public keys", halts: Halts::ItsClusters }),
            }
        }
        write.touch(cluster).keys.extend(rows.iter().map(|row| row.grant.fingerprint));
        write.db.insert_key_grants(&cluster.name, &rows, &origin).await?;
    }
    for key in renewed {
        renew_key(write, cluster, read(&key)?).await?;
    }
    for grant in grants {
        let is_renewal = grant.created_at != origin.at;
        store_team_grant(
            write,
            cluster,
            TeamGrant { seq: grant.seq + shift, ..grant },
            is_renewal,
            &origin,
        )
        .await?;
    }
    Ok(gap)
}

fn new_row(key: KeySummary, shift: i64, origin: &Origin) -> Option<KeyRow> {
    let public_key = key.public_key?;
    let grant = KeyGrant {
        id: key.id,
        seq: key.seq? + shift,
        account: key.account,
        fingerprint: public_key.fingerprint(),
        public_key,
        options: key.options,
        nodes: key.nodes,
        expires_at: key.expires_at,
        person: key.person,
        break_glass: key.break_glass,
        reason: key.reason,
        note: key.note,
        created_at: origin.at,
        created_by: origin.by.clone(),
        last_used_at: None,
        owner: None,
        nodes_matched: None,
        refused: None,
        person_expires_at: None,
    };
    Some(KeyRow { grant, ttl: key.ttl })
}

pub async fn renew_key(write: &mut Write<'_>, cluster: &ClusterRow, key: KeySummary) -> Result<()> {
    let KeySummary { id, expires_at, person, reason, ttl, .. } = key;
    let Some(stored) = write.db.key_grant(&cluster.name, id.as_str()).await? else { return Ok(()) };
    write.update_key_grant(cluster, &KeyGrant { expires_at, person, reason, ..stored }, ttl).await
}

pub async fn change_key(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    key: KeySummary,
) -> Result<()> {
    let Some(stored) = write.db.key_grant(&cluster.name, key.id.as_str()).await? else {
        return Ok(());
    };
    write.update_key_grant(cluster, &key.terms().on_key(stored), key.ttl).await
}

pub async fn add_to_team(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    mut grant: TeamGrant,
    is_renewal: bool,
    by: Author,
) -> Result<()> {
    // An old record does not say that it is a renewal.
    let is_renewal = is_renewal || grant.created_at != write.origin.at;
    if !is_renewal {
        grant.seq += write.db.claim_seq(grant.seq, 1).await?;
    }
    store_team_grant(write, cluster, grant, is_renewal, &write.origin.by(by)).await
}

async fn store_team_grant(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    grant: TeamGrant,
    is_renewal: bool,
    origin: &Origin,
) -> Result<()> {
    if is_renewal || write.db.team_grant(&cluster.name, grant.id.as_str()).await?.is_some() {
        write.db.renew_team_grant(&grant).await?;
    } else {
        let person =
            people::check_holder(&mut write.db, &grant.person, &grant.group, &grant.bot).await?;
        write
            .db
            .insert_team_grant(&cluster.name, &TeamGrant { person, ..grant.clone() }, origin)
            .await?;
    }
    let keys = write.db.keys_covered_by(&grant.id).await?;
    write.touch(cluster).keys.extend(keys);
    write.touch_accounts_of_grant(&cluster.name, &grant.id).await
}

pub async fn add_short(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    grants: Vec<RecordedShortGrant>,
    by: Author,
) -> Applied {
    let mut gap = None;
    for grant in grants {
        let new = match grant {
            RecordedShortGrant::Whole(new) => new,
            RecordedShortGrant::Old(old) => {
                let is_live = old.expires_at > write.service.now();
                gap =
                    gap.or(is_live.then_some(Gap { lacks: "the public key", halts: Halts::None }));
                continue;
            }
        };
        nodes::find(&mut write.db, cluster, new.node_id.as_str()).await?;
        if let Some(basis) = &new.grant.basis
            && write.db.team_grant(&cluster.name, basis.as_str()).await?.is_none()
        {
            return Err(Error::conflict("its on-request grant is gone"));
        }
        write.db.put_short_grant(&new, &write.origin.by(by.clone())).await?;
        write.touch(cluster).keys.insert(new.grant.fingerprint);
    }
    Ok(gap)
}

pub async fn release_short(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    grants: Vec<ShortGrantSummary>,
) -> Result<()> {
    let mut found = Vec::new();
    for grant in grants {
        found.extend(write.db.short_grant(&cluster.name, grant.id.as_str()).await?);
    }
    write.release(&found).await.map(drop)
}

pub async fn end_short(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    grants: Vec<ShortGrantSummary>,
) -> Result<()> {
    write
        .unlist_short_grants(cluster, &Vec::from_iter(grants.into_iter().map(|grant| grant.id)))
        .await
}
