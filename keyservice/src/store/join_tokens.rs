//! Join tokens.

use anyhow::Result;
use keylist::{Digest, Name};

use super::{Db, Origin, Window};
use crate::api::Listing;
use crate::api::join_tokens::JoinToken;

row!(JoinToken {
    id,
    labels,
    expires_at,
    uses,
    used,
    ephemeral,
    replace: "replaces",
    created_at,
    created_by
});

impl Db {
    pub async fn join_token(&mut self, cluster: &Name, id: &str) -> Result<Option<JoinToken>> {
        self.first(sql!("SELECT * FROM join_tokens WHERE id = ? AND cluster = ?", id, cluster))
            .await
    }

    pub async fn join_tokens(
        &mut self,
        cluster: &Name,
        window: Window,
    ) -> Result<Listing<JoinToken>> {
        self.listing(sql!("SELECT * FROM join_tokens WHERE cluster = ?", cluster), window).await
    }

    /// The cluster and id of the token whose secret has this digest.
    pub async fn find_join_token(&mut self, secret: Digest) -> Result<Option<(Name, Name)>> {
        self.first(sql!("SELECT cluster, id FROM join_tokens WHERE secret = ?", secret)).await
    }

    pub async fn insert_join_token(
        &mut self,
        cluster: &Name,
        t: &JoinToken,
        secret: Digest,
        by: &Origin,
    ) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row = values![
            t.id,
            seq,
            cluster,
            secret,
            t.labels,
            t.expires_at,
            t.uses,
            t.used,
            t.ephemeral,
            t.replace,
            by.at,
            by.by,
            by.person,
            by.key,
        ];
        self.run_values("INSERT INTO join_tokens", vec![row], "").await
    }

    pub async fn use_join_token(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("UPDATE join_tokens SET used = used + 1 WHERE id = ?", id)).await.map(drop)
    }

    pub async fn delete_join_token(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM join_tokens WHERE id = ?", id)).await.map(drop)
    }
}
