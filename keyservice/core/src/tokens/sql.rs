//! API tokens.

use anyhow::Result;
use keylist::{Digest, Name, Time};
use keyvouch_api::Listing;
use keyvouch_api::roles::Token;

use crate::db::{Both, Db, Maker, Origin, Window};
use crate::roles::sql::scoped;

row!(Token { id, name, role: "own_role", cluster, bot, expires_at, created_at, created_by; person, holds, stopped });

const TOKENS: &str = "(SELECT *, NULLIF(role, '') AS own_role FROM tokens) AS t";

/// A token as it is stored, without what follows from its maker.
pub type TokenRow = Both<Token, Maker>;

impl Db {
    pub(crate) async fn token(&mut self, id: &str) -> Result<Option<TokenRow>> {
        self.first(sql!("SELECT * FROM {TOKENS} WHERE id = ?", id)).await
    }

    pub(super) async fn tokens(
        &mut self,
        among: Option<&[Name]>,
        window: Window,
    ) -> Result<Listing<TokenRow>> {
        self.listing(scoped(TOKENS, among), window).await
    }

    /// The unexpired token whose secret has this digest.
    pub(crate) async fn find_token(
        &mut self,
        secret: Digest,
        now: Time,
    ) -> Result<Option<TokenRow>> {
        self.first(sql!(
            "SELECT * FROM {TOKENS} WHERE secret = ? AND COALESCE(expires_at > ?, TRUE)",
            secret,
            now
        ))
        .await
    }

    /// The unexpired tokens that hold the admin role if their makers still do.
    pub(crate) async fn admin_tokens(&mut self, now: Time) -> Result<Vec<TokenRow>> {
        self.all(sql!(
            "SELECT * FROM {TOKENS} WHERE COALESCE(expires_at > ?, TRUE)
                AND (role = 'admin' OR bot IN (SELECT bot FROM role_bindings WHERE role = 'admin'))
             ORDER BY seq",
            now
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
        let row = values![
            t.id,
            seq,
            secret,
            t.name,
            role,
            t.cluster,
            t.expires_at,
            by.at,
            by.by,
            by.person,
            by.key,
            by.token,
            t.bot
        ];
        let insert =
            "INSERT INTO tokens (id, seq, secret, name, role, cluster, expires_at, created_at,
                created_by, by_person, by_key, by_token, bot)";
        self.run_values(insert, vec![row], "").await
    }

    /// Browsers that signed in with the old secret are signed out.
    pub(super) async fn replace_token_secret(&mut self, id: &Name, secret: Digest) -> Result<()> {
        self.delete_console_sign_ins_of(id).await?;
        self.run(sql!("UPDATE tokens SET secret = ? WHERE id = ?", secret, id)).await.map(drop)
    }

    /// Notes whose sign-in has seen the token's new secret, and when.
    pub(super) async fn set_token_seen_by(&mut self, id: &Name, by: &Origin) -> Result<()> {
        let sql = sql!(
            "UPDATE tokens SET by_person = ?, by_key = ?, rotated_at = ? WHERE id = ?",
            by.person,
            by.key,
            by.at,
            id
        );
        self.run(sql).await.map(drop)
    }

    pub(crate) async fn give_token_to_bot(&mut self, id: &Name, bot: &Name) -> Result<()> {
        let sql = sql!(
            "UPDATE tokens SET bot = ?, by_token = NULL, role = '', cluster = NULL WHERE id = ?",
            bot,
            id
        );
        self.run(sql).await.map(drop)
    }

    pub(crate) async fn tokens_made_by(&mut self, actor: &str) -> Result<Vec<Name>> {
        self.all(sql!("SELECT id FROM tokens WHERE created_by = ?", actor)).await
    }
}
