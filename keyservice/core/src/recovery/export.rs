//! Finding in an audit export the records that the database has lost.
//!
//! An export may repeat records. After a rollback it may also hold several histories, which share
//! their first records. The one that was written last counts.

use std::collections::{HashMap, HashSet};

use keylist::Digest;
use keyvouch_api::audit::AuditRecord;

use crate::audit::sql::Entry;
use crate::prelude::*;

/// Records that the database lacks, each of which follows from the one before.
#[derive(Default)]
pub(super) struct Lost {
    pub entries: Vec<Entry>,
    /// How many of them, from the first on, this service is known to have written.
    pub sealed: usize,
    /// Whether the export has the database's last record after these, and so has left them behind.
    pub is_abandoned: bool,
}

struct Line {
    number: usize,
    entry: Entry,
    is_sealed: bool,
}

impl Line {
    fn follows(&self, previous: &str) -> bool {
        previous
            .parse()
            .is_ok_and(|hash: Digest| self.entry.link(hash).to_string() == self.entry.hash)
    }
}

fn refuse(cause: impl std::fmt::Display, hint: &str) -> Error {
    Error::invalid("replay", cause).hint(hint)
}

/// Fails unless the lost records continue the database's hash chain from some record of it.
pub(super) async fn lost_records(write: &mut Write<'_>, export: Vec<AuditRecord>) -> Result<Lost> {
    let (db, keyring) = (&mut write.db, write.service.keyring());
    let seqs = || export.iter().map(|record| record.seq);
    let Some((first, last)) = seqs().min().zip(seqs().max()) else {
        return Err(refuse("the export is empty", "make it with `keyvouch audit list -o jsonl`"));
    };
    let (archived, end) = (db.audit_base().await?.0, db.last_audit_seq().await?);
    let kept = HashSet::<_>::from_iter(db.audit_hashes_from(first).await?);
    let end_line =
        export.iter().rposition(|record| record.seq == end && kept.contains(&record.hash));

    let mut by_seq = HashMap::<i64, Vec<Line>>::new();
    for (number, record) in export.into_iter().enumerate() {
        if record.seq > archived && !kept.contains(&record.hash) {
            let is_sealed = record.seal == Some(keyring.seal(&record.hash));
            by_seq.entry(record.seq).or_default().push(Line {
                number,
                entry: record.into(),
                is_sealed,
            });
        }
    }
    let is_leaf = |line: &&Line| {
        let mut next = by_seq.get(&(line.entry.seq + 1)).into_iter().flatten();
        !next.any(|next| next.follows(&line.entry.hash))
    };
    let Some(leaf) = by_seq.values().flatten().filter(is_leaf).max_by_key(|line| line.number)
    else {
        let cause = format!("the export ends at record {last}, before the database does");
        return if last < end {
            Err(refuse(cause, "use a newer one"))
        } else {
            Ok(Lost::default())
        };
    };

    let is_abandoned = end_line > Some(leaf.number);
    let (seq, number) = (leaf.entry.seq, leaf.number);
    let mut take = |seq: i64, is_it: &dyn Fn(&Line) -> bool| {
        by_seq.remove(&seq)?.into_iter().filter(is_it).max_by_key(|line| line.is_sealed)
    };
    let mut chain = Vec::from_iter(take(seq, &|line| line.number == number));
    while let Some(line) = chain.last() {
        let seq = line.entry.seq;
        if let Some(before) = take(seq - 1, &|before| line.follows(&before.entry.hash)) {
            chain.push(before);
        } else if db.audit_hash(seq - 1).await?.is_some_and(|hash| line.follows(&hash)) {
            break;
        } else {
            let cause = format!("record {seq} does not follow from the database's trail");
            return Err(refuse(cause, "use a whole, unfiltered export of this service"));
        }
    }
    chain.reverse();
    // A seal is of a hash, which covers every record before it too.
    let sealed = chain.iter().rposition(|line| line.is_sealed).map_or(0, |index| index + 1);
    Ok(Lost { entries: chain.into_iter().map(|line| line.entry).collect(), sealed, is_abandoned })
}
