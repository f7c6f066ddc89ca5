//! Each node's latest scan.

use std::collections::BTreeSet;

use keylist::{Fingerprint, Time};

use super::gets_in::{STRAYS, gets_in};
use super::sshd::SshdRules;
use crate::db::prelude::*;

row! {
    pub struct ScanRow {
        pub node: Name,
        pub scanned_at: Time,
        pub wired: bool,
        pub reads_krl: bool,
        /// What the scan could not read or left out, one item per line.
        pub gaps: String,
        pub sshd as _: SshdRules,
        /// Whether the node's KRL holds the scan's revoked keys, however many newer bans there are.
        pub pins_krl: bool,
    }
}

row! {
    pub struct StrayRow {
        pub node: Name,
        pub account: String,
        pub fingerprint: Option<Fingerprint>,
        pub line: Option<String>,
        pub source: String,
        pub live: bool,
        pub expires_at: Option<Time>,
    }
}

row! {
    pub struct JudgedStray {
        pub stray as _: StrayRow,
        pub gets_in: bool,
    }
}

/// What is wrong on a node by its latest scan. With no scan, nothing is.
#[derive(PartialEq, Eq)]
pub(super) struct Drift {
    is_wired_and_reads_krl: (bool, bool),
    /// The account and the key of each live stray.
    pub strays: BTreeSet<(String, Option<Fingerprint>)>,
}

impl Db {
    pub(super) async fn drift_of(&mut self, node: &Name) -> Result<Drift> {
        let sshd =
            self.first(sql!("SELECT wired, reads_krl FROM scans WHERE node = $node")).await?;
        let strays = self
            .all(sql!(
                "SELECT account, fingerprint FROM strays WHERE node = $node AND live + 0 = 1"
            ))
            .await?;
        Ok(Drift {
            is_wired_and_reads_krl: sshd.unwrap_or((true, true)),
            strays: strays.into_iter().collect(),
        })
    }

    pub(super) async fn replace_scan(&mut self, scan: &ScanRow, strays: &[StrayRow]) -> Result<()> {
        self.run(sql!("DELETE FROM scans WHERE node = $scan.node")).await?;
        let sshd = &scan.sshd;
        self.insert(
            "scans",
            columns! { ; scan { node, scanned_at, wired, reads_krl, gaps, pins_krl }; sshd { refused_key_types, accounts } },
        )
        .await?;
        let row = |(place, s): (i64, &StrayRow)| columns! { place; s { node, account, fingerprint, line, source, live, expires_at } };
        self.insert_all("strays", (0..).zip(strays).map(row).collect(), "").await
    }

    /// Whether the node's latest scan says that its sshd refuses keys of this type.
    pub(crate) async fn refuses_key_type(&mut self, node: &Name, key_type: &str) -> Result<bool> {
        let sshd = self
            .first(sql!("SELECT refused_key_types, accounts FROM scans WHERE node = $node"))
            .await?;
        Ok(sshd.is_some_and(|sshd: SshdRules| sshd.refuses(key_type)))
    }

    pub(crate) async fn scans(&mut self, nodes: &[Name]) -> Result<Vec<ScanRow>> {
        self.all_in(sql!("SELECT * FROM scans WHERE 1 = 1"), "node", nodes).await
    }

    /// Returns the nodes' stray keys: for each node the live ones first, in the order reported.
    pub(super) async fn strays(
        &mut self,
        cluster: &Name,
        nodes: &[Name],
        key: Option<Fingerprint>,
    ) -> Result<Vec<JudgedStray>> {
        let sql = sql!("SELECT s.*, CAST(CASE WHEN")
            .then(gets_in(cluster, self.now))
            .then(sql!("THEN 1 ELSE 0 END AS BIGINT) AS gets_in FROM {STRAYS} WHERE 1 = 1"))
            .and("fingerprint = ?", &key);
        self.all(sql.and_in("s.node", nodes).then(sql!("ORDER BY s.node, place"))).await
    }
}
