//! Sign-ins, invitations, and the challenges that have been used.

use keylist::{Digest, PersonName, Time};
use keyvouch_api::sign_ins::{Invitation, SignedIn};

use crate::db::prelude::*;

row!(SignedIn { id, person, method, fingerprint as "by_key", expires_at, created_at });
row!(Invitation { id, person, expires_at, created_at, created_by });

impl Db {
    pub(crate) async fn sign_in(&mut self, id: &str) -> Result<Option<SignedIn>> {
        self.first(sql!("SELECT * FROM sign_ins WHERE id = $id")).await
    }

    pub(super) async fn sign_ins(
        &mut self,
        of: Option<&PersonName>,
        window: Window,
    ) -> Result<Listing<SignedIn>> {
        self.listing(
            sql!("SELECT * FROM sign_ins WHERE expires_at > $self.now").and("person = ?", &of),
            window,
        )
        .await
    }

    pub(crate) async fn find_sign_in(&mut self, secret: Digest) -> Result<Option<SignedIn>> {
        self.first(sql!("SELECT * FROM sign_ins WHERE secret = $secret AND expires_at > $self.now"))
            .await
    }

    pub(super) async fn insert_sign_in(&mut self, s: &SignedIn, secret: Digest) -> Result<()> {
        self.run(sql!("DELETE FROM sign_ins WHERE expires_at < $s.created_at")).await?;
        let seq = self.next_seq(1).await?;
        let row = columns! { seq, secret, by_key: s.fingerprint; s { id, person, method, expires_at, created_at } };
        self.insert("sign_ins", row).await
    }

    pub(crate) async fn delete_sign_in(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM sign_ins WHERE id = $id")).await
    }

    pub(super) async fn invitation(&mut self, id: &str) -> Result<Option<Invitation>> {
        self.first(sql!("SELECT * FROM invitations WHERE id = $id")).await
    }

    pub(super) async fn invitations(&mut self, window: Window) -> Result<Listing<Invitation>> {
        self.listing(sql!("SELECT * FROM invitations WHERE expires_at > $self.now"), window).await
    }

    pub(super) async fn find_invitation(
        &mut self,
        secret: Digest,
    ) -> Result<Option<WithMaker<Invitation>>> {
        self.first(sql!(
            "SELECT * FROM invitations WHERE secret = $secret AND expires_at > $self.now"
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
        self.run(sql!("DELETE FROM invitations WHERE person = $i.person")).await?;
        let seq = self.next_seq(1).await?;
        let row = columns! { seq, secret, by_token: by.token; i { id, person, expires_at } };
        self.insert("invitations", by.added_to(row)).await
    }

    pub(super) async fn delete_invitation(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM invitations WHERE id = $id")).await
    }

    /// Records a challenge as used until `retention` past its expiry. Returns false on a second
    /// use.
    pub(crate) async fn use_challenge(
        &mut self,
        digest: Digest,
        expires_at: Time,
        retention: std::time::Duration,
    ) -> Result<bool> {
        self.run(sql!("DELETE FROM used_challenges WHERE expires_at < ${self.now - retention}"))
            .await?;
        let insert =
            sql!("INSERT INTO used_challenges (digest, expires_at) VALUES ($digest, $expires_at)");
        Ok(self.count_changed(insert.then(sql!("ON CONFLICT DO NOTHING"))).await? == 1)
    }
}
