//! Sign-ins, invitations, and the challenges that have been used.

use anyhow::Result;
use keylist::{Digest, Name, PersonName, Time};
use keyvouch_api::Listing;
use keyvouch_api::sign_ins::{Invitation, SignedIn};

use crate::db::{Both, Db, Maker, Origin, Window};

row!(SignedIn { id, person, fingerprint, expires_at, created_at });
row!(Invitation { id, person, expires_at, created_at, created_by });

impl Db {
    pub(crate) async fn sign_in(&mut self, id: &str) -> Result<Option<SignedIn>> {
        self.first(sql!("SELECT * FROM sign_ins WHERE id = ?", id)).await
    }

    pub(super) async fn sign_ins(
        &mut self,
        of: Option<&PersonName>,
        now: Time,
        window: Window,
    ) -> Result<Listing<SignedIn>> {
        self.listing(
            sql!("SELECT * FROM sign_ins WHERE expires_at > ?", now).and("person = ?", &of),
            window,
        )
        .await
    }

    pub(crate) async fn find_sign_in(
        &mut self,
        secret: Digest,
        now: Time,
    ) -> Result<Option<SignedIn>> {
        self.first(sql!("SELECT * FROM sign_ins WHERE secret = ? AND expires_at > ?", secret, now))
            .await
    }

    pub(super) async fn insert_sign_in(&mut self, s: &SignedIn, secret: Digest) -> Result<()> {
        self.run(sql!("DELETE FROM sign_ins WHERE expires_at < ?", s.created_at)).await?;
        let seq = self.next_seq(1).await?;
        let row = values![s.id, seq, secret, s.person, s.fingerprint, s.expires_at, s.created_at];
        let insert =
            "INSERT INTO sign_ins (id, seq, secret, person, fingerprint, expires_at, created_at)";
        self.run_values(insert, vec![row], "").await
    }

    pub(super) async fn delete_sign_in(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM sign_ins WHERE id = ?", id)).await.map(drop)
    }

    pub(super) async fn invitation(&mut self, id: &str) -> Result<Option<Invitation>> {
        self.first(sql!("SELECT * FROM invitations WHERE id = ?", id)).await
    }

    pub(super) async fn invitations(
        &mut self,
        now: Time,
        window: Window,
    ) -> Result<Listing<Invitation>> {
        self.listing(sql!("SELECT * FROM invitations WHERE expires_at > ?", now), window).await
    }

    pub(super) async fn find_invitation(
        &mut self,
        secret: Digest,
        now: Time,
    ) -> Result<Option<Both<Invitation, Both<Origin, Maker>>>> {
        self.first(sql!(
            "SELECT * FROM invitations WHERE secret = ? AND expires_at > ?",
            secret,
            now
        ))
        .await
    }

    /// Stores an invitation, replacing the person's earlier one.
    pub(super) async fn insert_invitation(
        &mut self,
        i: &Invitation,
        secret: Digest,
        by: &Origin,
    ) -> Result<()> {
        self.run(sql!("DELETE FROM invitations WHERE person = ?", i.person)).await?;
        let seq = self.next_seq(1).await?;
        let row = values![
            i.id,
            seq,
            secret,
            i.person,
            i.expires_at,
            by.at,
            by.by,
            by.person,
            by.key,
            by.token,
            None::<Name>
        ];
        let insert =
            "INSERT INTO invitations (id, seq, secret, person, expires_at, created_at, created_by,
                by_person, by_key, by_token, bot)";
        self.run_values(insert, vec![row], "").await
    }

    pub(super) async fn delete_invitation(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM invitations WHERE id = ?", id)).await.map(drop)
    }

    /// Marks a challenge as used, or returns false if it was. Prunes those expired before
    /// `forget_before`.
    pub(super) async fn use_challenge(
        &mut self,
        digest: Digest,
        expires_at: Time,
        forget_before: Time,
    ) -> Result<bool> {
        self.run(sql!("DELETE FROM used_challenges WHERE expires_at < ?", forget_before)).await?;
        Ok(self
            .run(sql!(
                "INSERT INTO used_challenges (digest, expires_at) VALUES (?, ?) ON CONFLICT DO NOTHING",
                digest,
                expires_at
            ))
            .await?
            == 1)
    }
}
