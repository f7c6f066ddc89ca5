//! API tokens.

use keylist::Digest;
use keyvouch_api::roles::Token;

use crate::db::prelude::*;

row! { Token {
    id, name, role as "own_role", cluster, bot, workload, expires_at, created_at, created_by; person, holds,
    stopped
} }

const TOKENS: &str = "(SELECT *, NULLIF(role, '') AS own_role FROM tokens) AS t";

impl Db {
    pub(crate) async fn token(&mut self, id: &str) -> Result<Option<WithMaker<Token>>> {
        self.first(sql!("SELECT * FROM {TOKENS} WHERE id = $id")).await
    }

    pub(super) async fn tokens(
        &mut self,
        among: Option<&[Name]>,
        window: Window,
    ) -> Result<Listing<WithMaker<Token>>> {
        // Jobs come and go, and their expired tokens would crowd out the others.
        self.listing(
            sql!("SELECT * FROM {TOKENS} WHERE (trust IS NULL OR expires_at > $self.now)")
                .among(among),
            window,
        )
        .await
    }

    pub(crate) async fn find_token(&mut self, secret: Digest) -> Result<Option<WithMaker<Token>>> {
        self.first(sql!(
            "SELECT * FROM {TOKENS} WHERE secret = $secret AND COALESCE(expires_at > $self.now, TRUE)"
        ))
        .await
    }

    /// The unexpired tokens that may be admins. The caller must check their creators' roles.
    pub(crate) async fn admin_tokens(&mut self) -> Result<Vec<WithMaker<Token>>> {
        self.all(sql!(
            "SELECT * FROM {TOKENS} WHERE COALESCE(expires_at > $self.now, TRUE)
                AND trust IS NULL AND (role = 'admin' OR bot IN (SELECT bot FROM role_bindings WHERE role = 'admin'))
             ORDER BY seq"
        ))
        .await
    }

    /// The unexpired tokens after `seq` whose own role allows operating the cluster. The caller must
    /// check their creators' roles.
    pub(crate) async fn operating_tokens(
        &mut self,
        cluster: &Name,
        seq: i64,
        most: usize,
    ) -> Result<Vec<WithMaker<Token>>> {
        self.all(sql!(
            "SELECT * FROM {TOKENS} WHERE COALESCE(expires_at > $self.now, TRUE) AND seq > $seq
                AND role IN ('operator', 'admin') AND COALESCE(cluster, $cluster) = $cluster ORDER BY seq LIMIT {most}"
        ))
        .await
    }

    pub(crate) async fn insert_token(
        &mut self,
        t: &Token,
        secret: Digest,
        by: &Origin,
    ) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let role = t.role.map(|role| role.to_string()).unwrap_or_default();
        let trust = t.workload.as_ref().map(|job| &job.rule);
        let row = columns! { seq, secret, role, trust, by_token: by.token; t { id, name, cluster, expires_at, bot, workload } };
        self.insert("tokens", by.added_to(row)).await
    }

    /// Stores the token's new secret, and signs out the browsers that used the old secret.
    pub(super) async fn replace_token_secret(&mut self, id: &Name, secret: Digest) -> Result<()> {
        self.delete_console_sign_ins_of(id).await?;
        self.run(sql!("UPDATE tokens SET secret = $secret WHERE id = $id")).await
    }

    /// Records which person and sign-in key saw the token's new secret, and when.
    pub(crate) async fn set_token_seen_by(&mut self, id: &Name, by: &Origin) -> Result<()> {
        let set = columns! { by_person: by.person, by_key: by.key, rotated_at: by.at };
        self.update("tokens", set, sql!("id = $id")).await
    }

    pub(crate) async fn give_token_to_bot(&mut self, id: &Name, bot: &Name) -> Result<()> {
        let set = columns! { bot, by_token: None::<Name>, role: "", cluster: None::<Name> };
        self.update("tokens", set, sql!("id = $id")).await
    }

    pub(crate) async fn tokens_made_by(&mut self, actor: &str) -> Result<Vec<Name>> {
        self.all(sql!("SELECT id FROM tokens WHERE created_by = $actor")).await
    }
}
