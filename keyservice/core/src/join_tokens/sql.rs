use keylist::Digest;
use keyvouch_api::join_tokens::JoinToken;

use crate::db::prelude::*;

row! { JoinToken {
    id, labels, expires_at, uses, used, ephemeral, replace as "replaces", bot, created_at,
    created_by; stopped
} }

row! {
    /// A join token as found by `secret`, which is the digest of the token's secret.
    #[derive(Clone)]
    pub struct JoinSecret {
        pub secret: Digest,
        pub cluster: Name,
        pub id: Name,
        pub replaces: Option<Name>,
    }
}

impl Db {
    pub(crate) async fn join_token(
        &mut self,
        cluster: &Name,
        id: &str,
    ) -> Result<Option<WithMaker<JoinToken>>> {
        self.first(sql!("SELECT * FROM join_tokens WHERE id = $id AND cluster = $cluster")).await
    }

    pub(super) async fn join_tokens(
        &mut self,
        cluster: &Name,
        window: Window,
    ) -> Result<Listing<WithMaker<JoinToken>>> {
        self.listing(sql!("SELECT * FROM join_tokens WHERE cluster = $cluster"), window).await
    }

    pub(crate) async fn find_join_tokens(&mut self, secrets: &[Digest]) -> Result<Vec<JoinSecret>> {
        let sql = sql!("SELECT secret, cluster, id, replaces FROM join_tokens WHERE 1 = 1");
        self.all_in(sql, "secret", secrets).await
    }

    pub(crate) async fn insert_join_token(
        &mut self,
        cluster: &Name,
        t: &JoinToken,
        secret: Digest,
        by: &Origin,
    ) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row = columns! {
            seq, cluster, secret, replaces: t.replace, by_token: by.token;
            t { id, labels, expires_at, uses, used, ephemeral, bot }
        };
        self.insert("join_tokens", by.added_to(row)).await
    }

    pub(crate) async fn give_join_token_to_bot(&mut self, id: &Name, bot: &Name) -> Result<()> {
        let sql = sql!("UPDATE join_tokens SET bot = $bot, by_token = NULL WHERE id = $id");
        self.run(sql).await
    }

    pub(crate) async fn add_join_token_uses(&mut self, id: &Name, uses: u64) -> Result<()> {
        self.run(sql!("UPDATE join_tokens SET used = used + $uses WHERE id = $id")).await
    }

    pub(crate) async fn delete_join_token(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM join_tokens WHERE id = $id")).await
    }
}
