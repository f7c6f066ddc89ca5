//! API tokens.

use anyhow::Result;
use keylist::{Digest, Name, Time};

use super::roles::scoped;
use super::{Db, Origin, Window};
use crate::api::Listing;
use crate::api::roles::Token;

row!(Token { id, name, role, cluster, expires_at, created_at, created_by });
row!(Origin { at: "created_at", by: "created_by", person: "by_person", key: "by_key" });

impl Db {
    pub async fn token(&mut self, id: &str) -> Result<Option<Token>> {
        self.first(sql!("SELECT * FROM tokens WHERE id = ?", id)).await
    }

    pub async fn tokens(
        &mut self,
        among: Option<&[Name]>,
        window: Window,
    ) -> Result<Listing<Token>> {
        self.listing(scoped("tokens", among), window).await
    }

    /// The live token whose secret has this digest.
    pub async fn find_token(
        &mut self,
        secret: Digest,
        now: Time,
    ) -> Result<Option<(Token, Origin)>> {
        self.first_pair(sql!(
            "SELECT * FROM tokens WHERE secret = ? AND (expires_at IS NULL OR expires_at > ?)",
            secret,
            now
        ))
        .await
    }

    pub async fn insert_token(&mut self, t: &Token, secret: Digest, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row = values![
            t.id,
            seq,
            secret,
            t.name,
            t.role,
            t.cluster,
            t.expires_at,
            by.at,
            by.by,
            by.person,
            by.key
        ];
        self.run_values("INSERT INTO tokens", vec![row], "").await
    }

    pub async fn delete_token(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM tokens WHERE id = ?", id)).await.map(drop)
    }

    /// Returns their ids.
    pub async fn delete_tokens_made_by(&mut self, actor: &str) -> Result<Vec<Name>> {
        self.all(sql!("DELETE FROM tokens WHERE created_by = ? RETURNING id", actor)).await
    }
}
