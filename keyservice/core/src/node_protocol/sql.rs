//! SQL for replacing a node's credential.

use keylist::Digest;

use crate::db::prelude::*;

impl Db {
    /// Stores the proposal, or returns false if it is taken or follows another within `interval`.
    pub(super) async fn propose_credential(
        &mut self,
        node: &Name,
        credential: Digest,
        interval: std::time::Duration,
    ) -> Result<bool> {
        let now = self.now;
        let in_the_way = sql!(
            "SELECT 1 FROM next_credentials
                WHERE credential = $credential OR (node = $node AND proposed_at > ${now - interval} AND proposed_at <= $now)
             UNION ALL SELECT 1 FROM nodes WHERE credential = $credential"
        );
        if self.exists(in_the_way).await? {
            return Ok(false);
        }
        let replace = "ON CONFLICT (node) DO UPDATE SET credential = excluded.credential, proposed_at = excluded.proposed_at";
        let row = columns! { node, credential, proposed_at: now };
        self.insert_all("next_credentials", vec![row], replace).await.map(|()| true)
    }

    /// The cluster and id of the node that proposed this credential.
    pub(super) async fn proposer(&mut self, credential: Digest) -> Result<Option<(Name, Name)>> {
        self.first(sql!(
            "SELECT cluster, id FROM next_credentials c JOIN nodes n ON n.id = c.node WHERE c.credential = $credential"
        ))
        .await
    }

    pub(crate) async fn set_credential(&mut self, node: &Name, credential: Digest) -> Result<()> {
        self.run(sql!(
            "DELETE FROM next_credentials WHERE node = $node AND credential <> $credential"
        ))
        .await?;
        self.run(sql!("UPDATE nodes SET credential = $credential WHERE id = $node")).await
    }
}
