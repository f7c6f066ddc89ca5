//! What a replay could not put right, and which clusters must stay halted for it.

use keylist::PersonName;

use crate::audit::sql::Entry;
use crate::prelude::*;

/// How many findings are listed, and how much of each one's detail.
const LISTED: usize = 200;
const DETAIL: usize = 400;

/// The clusters in which the list may be wrong because of a finding.
pub(super) enum Halts {
    None,
    /// The record's cluster, or all of them if it names none.
    ItsClusters,
    /// Those to which this person has a way in.
    ClustersOf(PersonName),
}

/// What an old record lacks for its change to be made again.
pub(super) struct Gap {
    pub lacks: &'static str,
    pub halts: Halts,
}

pub(super) type Applied = Result<Option<Gap>>;

/// A record that an operator must look at.
pub(super) struct Finding {
    pub seq: i64,
    cluster: Option<String>,
    halts: Halts,
    line: String,
}

impl Finding {
    pub fn new(entry: &Entry, why: &str, halts: Halts) -> Self {
        let Entry { seq, at, actor, action, cluster, detail, .. } = entry;
        let place = cluster.iter().map(|name| format!(" in {name}")).collect::<String>();
        let line =
            format!("  record {seq}, {action}{place} by {actor} at {at}: {why}: {detail:.DETAIL$}");
        Self {
            seq: *seq,
            cluster: cluster.clone(),
            halts,
            line: keylist::printable(&line).into_owned(),
        }
    }

    pub async fn halts(&self, db: &mut Db, cluster: &Name) -> Result<bool> {
        Ok(match &self.halts {
            Halts::None => false,
            Halts::ItsClusters => self.cluster.as_ref().is_none_or(|own| own == cluster.as_str()),
            Halts::ClustersOf(person) => db.had_access(cluster, &[], Some(person)).await?,
        })
    }
}

pub(super) fn listing(findings: &[Finding]) -> Vec<String> {
    let start = (!findings.is_empty())
        .then(|| "warning: check these records, and do again what is still wanted:".into());
    let more = findings.len().saturating_sub(LISTED);
    let end =
        (more > 0).then(|| format!("  and {more} more, from record {} on", findings[LISTED].seq));
    let lines = findings.iter().take(LISTED).map(|finding| finding.line.clone());
    start.into_iter().chain(lines).chain(end).collect()
}

/// Says why a cluster is halted, and what ends that.
pub(super) fn halt_note(cluster: &ClusterRow) -> Option<String> {
    let name = &cluster.name;
    let (why, fix) = match (cluster.has_loss, cluster.halted_record) {
        (true, _) => (
            "the replay has listed records that need a decision".into(),
            "Put those right, then run",
        ),
        (_, Some(record)) => (
            format!("record {} was seen, and is not in the export", record.seq),
            "Replay a newer export, or repeat the lost changes and run",
        ),
        _ => (
            "the database was rolled back".into(),
            "Replay an export, or repeat the lost changes and run",
        ),
    };
    cluster.halted_at.map(|_| format!(
        "warning: cluster {name} is halted, since {why}. Its nodes keep their lists. {fix} `keyvouch cluster resume {name} --accept-loss`."
    ))
}
