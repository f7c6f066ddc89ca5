//! Each node's latest scan.

use keylist::{Account, Fingerprint, Time};

use crate::db::prelude::*;

row! {
    pub struct ScanRow {
        pub node: Name,
        pub scanned_at: Time,
        pub wired: bool,
        pub reads_krl: bool,
        /// What the scan could not read or left out, one item per line.
        pub gaps: String,
        /// Separated by commas.
        pub refused_key_types: String,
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
    }
}

impl Db {
    pub(super) async fn replace_scan(&mut self, scan: &ScanRow, strays: &[StrayRow]) -> Result<()> {
        self.run(sql!("DELETE FROM scans WHERE node = $scan.node")).await?;
        self.insert(
            "scans",
            columns! { ; scan { node, scanned_at, wired, reads_krl, gaps, refused_key_types } },
        )
        .await?;
        let row = |(place, s): (i64, &StrayRow)| columns! { place; s { node, account, fingerprint, line, source, live } };
        self.insert_all("strays", (0..).zip(strays).map(row).collect(), "").await
    }

    /// Whether the node's latest scan says that its sshd refuses keys of this type.
    pub(crate) async fn refuses_key_type(&mut self, node: &Name, key_type: &str) -> Result<bool> {
        let refused = sql!("SELECT refused_key_types FROM scans WHERE node = $node");
        let refused: Option<String> = self.first(refused).await?;
        Ok(refused.is_some_and(|types| types.split(',').any(|refused| refused == key_type)))
    }

    pub(super) async fn scans(&mut self, nodes: &[Name]) -> Result<Vec<ScanRow>> {
        self.all_in(sql!("SELECT * FROM scans WHERE 1 = 1"), "node", nodes).await
    }

    /// Returns up to `most` live, unbanned stray keys of an account on the cluster's active nodes.
    /// In each row, `node` is the node's name instead of its id.
    pub(crate) async fn strays_of_account(
        &mut self,
        cluster: &Name,
        account: &Account,
        most: usize,
    ) -> Result<Vec<StrayRow>> {
        self.all(sql!(
            "SELECT n.name AS node, account, fingerprint, line, source, live
                FROM strays s JOIN nodes n ON n.id = s.node
             WHERE account = $account AND live = 1 AND fingerprint IS NOT NULL AND n.cluster || '' = $cluster
                AND status || '' = 'active'
                AND NOT EXISTS (SELECT 1 FROM bans b
                    WHERE b.fingerprint = s.fingerprint AND b.lifted = 0 AND COALESCE(b.cluster, n.cluster) = n.cluster)
             LIMIT {most}"
        ))
        .await
    }

    /// Returns the nodes' stray keys: for each node the live ones first, in the order reported.
    pub(super) async fn strays(
        &mut self,
        nodes: &[Name],
        key: Option<Fingerprint>,
    ) -> Result<Vec<StrayRow>> {
        let sql = sql!("SELECT * FROM strays WHERE 1 = 1").and("fingerprint = ?", &key);
        self.all(sql.and_in("node", nodes).then(sql!("ORDER BY node, place"))).await
    }
}
