//! What rotating keys, replacing credentials, archiving the trail and recovering from a loss need.

use anyhow::Result;
use keylist::{Digest, Name, Time};

use super::Db;
use super::audit::Entry;

impl Db {
    /// The root version and serial of the newest keys that any replica has signed with.
    pub async fn newest_keys(&mut self) -> Result<Option<(u64, u64)>> {
        self.first(sql!("SELECT root_version, signing_serial FROM service")).await
    }

    pub async fn set_newest_keys(&mut self, (root_version, serial): (u64, u64)) -> Result<()> {
        self.run(sql!(
            "UPDATE service SET root_version = ?, signing_serial = ?",
            root_version,
            serial
        ))
        .await
        .map(drop)
    }

    /// False if another rotation has taken that root version.
    pub async fn claim_root_version(&mut self, version: u64) -> Result<bool> {
        Ok(self
            .run(sql!(
                "UPDATE service SET claimed_version = ? WHERE claimed_version < ?",
                version,
                version
            ))
            .await?
            == 1)
    }

    /// `now`, but no more than `step` past the latest time that this has returned.
    pub async fn advance_steady_time(
        &mut self,
        now: Time,
        step: std::time::Duration,
    ) -> Result<Time> {
        let before: Option<Time> = self.one(sql!("SELECT steady_time FROM service")).await?;
        let steady = before.map_or(now, |before| now.min(before + step));
        self.run(sql!("UPDATE service SET steady_time = ?", before.max(Some(steady))))
            .await
            .map(|_| steady)
    }

    /// The actors of the audit records after `seq` whose actor begins with `start`, with how many each has.
    pub async fn actors_after(&mut self, seq: i64, start: &str) -> Result<Vec<(String, i64)>> {
        self.all(sql!("SELECT actor, COUNT(*) FROM audit WHERE seq > ? AND SUBSTR(actor, 1, LENGTH(?)) = ? GROUP BY actor ORDER BY 1", seq, start, start)).await
    }

    /// False if the node proposed one after `not_since`, or the credential is taken.
    pub async fn propose_credential(
        &mut self,
        node: &Name,
        credential: Digest,
        now: Time,
        not_since: Time,
    ) -> Result<bool> {
        let in_the_way = sql!(
            "SELECT 1 FROM next_credentials WHERE credential = ? OR (node = ? AND proposed_at > ? AND proposed_at <= ?)
             UNION ALL SELECT 1 FROM nodes WHERE credential = ?",
            credential, node, not_since, now, credential
        );
        if self.exists(in_the_way).await? {
            return Ok(false);
        }
        let replace = "ON CONFLICT (node) DO UPDATE SET credential = excluded.credential, proposed_at = excluded.proposed_at";
        self.run_values(
            "INSERT INTO next_credentials (node, credential, proposed_at)",
            vec![values![node, credential, now]],
            replace,
        )
        .await
        .map(|()| true)
    }

    /// The cluster and id of the node that proposed this credential.
    pub async fn proposer(&mut self, credential: Digest) -> Result<Option<(Name, Name)>> {
        self.first(sql!("SELECT cluster, id FROM next_credentials c JOIN nodes n ON n.id = c.node WHERE c.credential = ?", credential)).await
    }

    pub async fn set_credential(&mut self, node: &Name, credential: Digest) -> Result<()> {
        self.run(sql!(
            "DELETE FROM next_credentials WHERE node = ? AND credential <> ?",
            node,
            credential
        ))
        .await?;
        self.run(sql!("UPDATE nodes SET credential = ? WHERE id = ?", credential, node))
            .await
            .map(drop)
    }

    /// The hash of an audit record, also of the last one that was archived.
    pub async fn audit_hash(&mut self, seq: i64) -> Result<Option<String>> {
        self.first(sql!("SELECT hash FROM audit WHERE seq = ? UNION ALL SELECT archived_hash FROM service WHERE archived_seq = ?", seq, seq)).await
    }

    pub async fn audit_hashes_from(&mut self, seq: i64) -> Result<Vec<String>> {
        self.all(sql!("SELECT hash FROM audit WHERE seq >= ?", seq)).await
    }

    /// The number and hash of the last record that was archived, from which the chain goes on.
    pub async fn audit_base(&mut self) -> Result<(i64, Digest)> {
        let (seq, hash): (i64, String) =
            self.one(sql!("SELECT archived_seq, archived_hash FROM service")).await?;
        Ok((seq, hash.parse().unwrap_or_default()))
    }

    /// Deletes the records up to this one. The newest stays for now, for the next to hang from.
    pub async fn archive_audit(&mut self, seq: i64, hash: Digest) -> Result<()> {
        self.run(sql!("UPDATE service SET archived_seq = ?, archived_hash = ?", seq, hash)).await?;
        let archived = sql!("seq <= ? AND seq < (SELECT MAX(seq) FROM audit)", seq);
        self.delete_in_parts("audit", "seq", archived).await.map(drop)
    }

    pub async fn last_audit_seq(&mut self) -> Result<i64> {
        self.one(sql!("SELECT COALESCE(MAX(seq), 0) FROM audit")).await
    }

    /// Puts back records exactly as they were.
    pub async fn reinstate_audit(&mut self, entries: &[Entry]) -> Result<()> {
        let row = |e: &Entry| {
            values![e.seq, e.at, e.actor, e.address, e.action, e.cluster, e.detail, e.hash]
        };
        self.run_values(
            "INSERT INTO audit (seq, at, actor, address, action, cluster, detail, hash)",
            entries.iter().map(row).collect(),
            "",
        )
        .await
    }

    /// Any of these may have been ended or used in the history that was lost.
    pub async fn end_sign_ins_and_invitations(&mut self) -> Result<()> {
        self.run(sql!("DELETE FROM console_sign_ins")).await?;
        self.run(sql!("DELETE FROM sign_ins")).await?;
        self.run(sql!("DELETE FROM invitations")).await.map(drop)
    }

    pub async fn extend_leases(&mut self, cluster: &Name, until: Time) -> Result<()> {
        self.run(sql!(
            "UPDATE nodes SET lease = ? WHERE cluster = ? AND lease < ?",
            until,
            cluster,
            until
        ))
        .await
        .map(drop)
    }
}
