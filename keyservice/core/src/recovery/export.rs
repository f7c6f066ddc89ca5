//! Finding in an audit export the records that the database has lost.
//!
//! An export may repeat records. After a rollback it may also hold several histories, which share
//! their first records.

use std::collections::{HashMap, HashSet};

use keylist::Digest;
use keyvouch_api::audit::AuditRecord;

use crate::audit::sql::Entry;
use crate::prelude::*;

/// Records that the database lacks, each of which follows from the one before.
pub(super) type History = Vec<Entry>;

/// A lost record that cannot go back in its place is appended as a copy. The copy's actor is this,
/// the lost record's hash, a slash and the lost record's actor.
pub(super) const COPY: &str = "replayed:";

/// The records of an export that are not in the database's trail.
pub(super) struct Export {
    by_seq: HashMap<i64, Vec<Line>>,
    /// Where the export last has the database's last record.
    end_of_trail: Option<usize>,
}

#[derive(Default)]
pub(super) struct Histories {
    /// Those that are neither replayed nor given up, oldest first.
    pub open: Vec<History>,
    /// A note on each one whose loss an operator has accepted.
    pub given_up: Vec<String>,
    pub has_replayed: bool,
}

struct Line {
    number: usize,
    entry: Entry,
    /// Whether this service is known to have written it, and so every record before it.
    is_believed: bool,
}

impl Line {
    fn follows(&self, previous: &str) -> bool {
        previous
            .parse()
            .is_ok_and(|hash: Digest| self.entry.link(hash).to_string() == self.entry.hash)
    }
}

fn refuse(cause: impl std::fmt::Display, hint: impl std::fmt::Display) -> Error {
    Error::invalid("replay", cause).hint(hint)
}

impl Export {
    pub async fn new(
        write: &mut Write<'_>,
        records: Vec<AuditRecord>,
        trust_unsealed: bool,
    ) -> Result<Self> {
        let (db, keyring) = (&mut write.db, write.service.keyring());
        let seqs = || records.iter().map(|record| record.seq);
        let Some((first, last)) = seqs().min().zip(seqs().max()) else {
            return Err(refuse(
                "the export is empty",
                "make it with `keyvouch audit list -o jsonl`",
            ));
        };
        let (archived, end) = (db.audit_base().await?.0, db.last_audit_seq().await?);
        let kept = HashSet::<_>::from_iter(db.audit_hashes_from(first).await?);
        let end_of_trail =
            records.iter().rposition(|record| record.seq == end && kept.contains(&record.hash));

        let mut by_seq = HashMap::<i64, Vec<Line>>::new();
        for (number, record) in records.into_iter().enumerate() {
            if record.seq > archived && !kept.contains(&record.hash) {
                let is_believed = trust_unsealed || record.seal == Some(keyring.seal(&record.hash));
                let lines = by_seq.entry(record.seq).or_default();
                lines.push(Line { number, entry: record.into(), is_believed });
            }
        }
        if by_seq.is_empty() && last < end {
            let cause = format!("the export ends at record {last}, before the database does");
            return Err(refuse(cause, "use one that goes on longer"));
        }
        Ok(Self { by_seq, end_of_trail })
    }

    /// The history that was written last, which must go on where the database's trail ends.
    pub async fn continuation(&self, db: &mut Db) -> Result<History> {
        let Some(end) = self.ends().pop() else { return Ok(Vec::new()) };
        let history = self.history(db, end).await?;
        let first = history.first().map_or(0, |first| first.seq);
        if first == db.last_audit_seq().await? + 1 {
            Ok(history)
        } else if self.end_of_trail > Some(end.number) {
            Ok(Vec::new())
        } else {
            Err(refuse(
                "the export is of another history than the backup",
                format!(
                    "they part at record {first}, so use a backup from before that or from the export's history"
                ),
            ))
        }
    }

    /// Sorts the histories by what has become of them.
    pub async fn histories(&self, db: &mut Db, with_given_up: bool) -> Result<Histories> {
        let mut halted = db.all_clusters().await?;
        halted.retain(|cluster| cluster.halted_at.is_some());
        // Accepting one cluster's loss gives up nothing for the clusters that were halted with it.
        let settled_at = match halted.iter().filter_map(|cluster| cluster.halted_at).min() {
            Some(since) => db.last_accepted_loss(since).await?,
            None => Some(db.settled_at().await?),
        };
        // A rollback may also have lost the end of an earlier halt.
        let resumptions = self.by_seq.values().flatten().filter(|line| {
            line.is_believed && matches!(&*line.entry.action, "cluster.resume" | "service.restore")
        });
        let closed_at = resumptions.map(|line| line.entry.at).chain(settled_at).max();

        let mut histories = Histories::default();
        for end in self.ends() {
            let is_witnessed =
                |record| self.leads_to(end).any(|line| line.entry.record() == record);
            let is_wanted = with_given_up
                || Some(end.entry.at) >= closed_at
                || halted.iter().filter_map(|cluster| cluster.halted_record).any(is_witnessed);
            if !db.merged_among(&[&end.entry.hash]).await?.is_empty() {
                histories.has_replayed = true;
            } else if is_wanted {
                histories.open.push(self.history(db, end).await?);
            } else {
                let Entry { seq, at, .. } = end.entry;
                histories.given_up.push(format!(
                    "The history that ends with record {seq} at {at} is left out, since its loss was accepted; --even-given-up replays it."
                ));
            }
        }
        Ok(histories)
    }

    /// After a restore, says which other histories have not been replayed.
    pub async fn others(&self, db: &mut Db) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for Line { entry, .. } in self.ends() {
            if db.knows_record(entry.record()).await? == Some(false) {
                let Entry { seq, at, .. } = entry;
                notes.push(format!(
                    "The export also has a history that ends with record {seq} at {at}. It is left out; `keyvouch cluster resume --replay --even-given-up` replays it."
                ));
            }
        }
        Ok(notes)
    }

    /// The last line of each history, in the order in which they were written.
    fn ends(&self) -> Vec<&Line> {
        let is_end = |line: &&Line| {
            let mut next = self.by_seq.get(&(line.entry.seq + 1)).into_iter().flatten();
            !next.any(|next| next.follows(&line.entry.hash))
        };
        let mut ends = Vec::from_iter(self.by_seq.values().flatten().filter(is_end));
        ends.sort_by_key(|line| std::cmp::Reverse(line.number));
        let mut seen = HashSet::new();
        ends.retain(|line| seen.insert(&line.entry.hash));
        ends.reverse();
        ends
    }

    /// This line, and then those from which it follows.
    fn leads_to<'a>(&'a self, end: &'a Line) -> impl Iterator<Item = &'a Line> {
        std::iter::successors(Some(end), |line| {
            let before = self.by_seq.get(&(line.entry.seq - 1))?;
            before.iter().find(|before| line.follows(&before.entry.hash))
        })
    }

    /// Fails unless the history branches off the database's trail, and this service wrote it.
    async fn history(&self, db: &mut Db, end: &Line) -> Result<History> {
        let lines = Vec::from_iter(self.leads_to(end));
        let first = lines.last().unwrap_or(&end);
        let seq = first.entry.seq;
        if !db.audit_hash(seq - 1).await?.is_some_and(|hash| first.follows(&hash)) {
            let cause = format!("record {seq} does not follow from the database's trail");
            return Err(refuse(cause, "use a whole, unfiltered export of this service"));
        }
        if let Some(line) = lines.iter().take_while(|line| !line.is_believed).last() {
            return Err(refuse(
                format!(
                    "the records from {} on have no valid seal, so they may be forged",
                    line.entry.seq
                ),
                "an older keyvouch exports none; if only admins could write to the file, add --trust-unsealed",
            ));
        }
        Ok(lines.iter().rev().map(|line| line.entry.clone()).collect())
    }
}

/// Returns the hashes of the lost records of which this is a copy, and their actor.
pub(super) fn originals(entry: &Entry) -> (Vec<&str>, &str) {
    let (mut hashes, mut actor) = (Vec::new(), entry.actor.as_str());
    while let Some((hash, rest)) = actor.strip_prefix(COPY).and_then(|rest| rest.split_once('/')) {
        hashes.push(hash);
        actor = rest;
    }
    (hashes, actor)
}
