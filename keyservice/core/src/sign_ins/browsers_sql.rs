//! Browsers' sign-ins to the console, and the single-use links that start them.

use keylist::{Digest, Time};

use crate::db::prelude::*;

/// A credential may have this many console sign-ins, and as many links. The oldest gives way.
const PER_CREDENTIAL: i64 = 20;

impl Db {
    /// `credential` is the id of a token or of a sign-in.
    pub(super) async fn insert_console_sign_in(
        &mut self,
        secret: Digest,
        credential: &Name,
        is_link: bool,
        expires_at: Time,
    ) -> Result<()> {
        self.run(sql!("DELETE FROM console_sign_ins WHERE expires_at <= $self.now")).await?;
        let seq = self.next_seq(1).await?;
        self.run(sql!(
            "INSERT INTO console_sign_ins (secret, seq, is_link, token, sign_in, expires_at) VALUES
                ($secret, $seq, $is_link, (SELECT id FROM tokens WHERE id = $credential), (SELECT id FROM sign_ins WHERE id = $credential), $expires_at)"
        ))
        .await?;
        let own = || sql!("is_link = $is_link AND (token = $credential OR sign_in = $credential)");
        let surplus = sql!("DELETE FROM console_sign_ins WHERE")
            .then(own())
            .then(sql!("AND seq <= (SELECT seq FROM console_sign_ins WHERE"))
            .then(own())
            .then(sql!("ORDER BY seq DESC LIMIT 1 OFFSET $PER_CREDENTIAL)"));
        self.run(surplus).await
    }

    /// Returns the digest of the token or sign-in that an unexpired cookie or link refers to.
    pub(super) async fn console_credential(
        &mut self,
        secret: Digest,
        is_link: bool,
    ) -> Result<Option<Digest>> {
        self.first(sql!(
            "SELECT COALESCE(t.secret, s.secret) FROM console_sign_ins c
                LEFT JOIN tokens t ON t.id = c.token LEFT JOIN sign_ins s ON s.id = c.sign_in
             WHERE c.secret = $secret AND c.is_link = $is_link AND c.expires_at > $self.now
                AND COALESCE(t.secret, s.secret) IS NOT NULL"
        ))
        .await
    }

    /// Returns false if the sign-in was already gone.
    pub(super) async fn delete_console_sign_in(&mut self, secret: Digest) -> Result<bool> {
        Ok(self.count_changed(sql!("DELETE FROM console_sign_ins WHERE secret = $secret")).await?
            == 1)
    }

    /// Deletes a credential's console sign-ins and links, and returns how many there were.
    pub(crate) async fn delete_console_sign_ins_of(&mut self, credential: &Name) -> Result<u64> {
        let sql = sql!("DELETE FROM console_sign_ins WHERE 1 = 1");
        self.count_changed(sql.and("token = ? OR sign_in = ?", &Some(credential))).await
    }
}
