//! API tokens.

use anyhow::Result;
use keylist::{Digest, Fingerprint, Name, PersonName, Time};

use super::{Db, Origin};
use crate::api::roles::{HeldRole, Role};

pub struct TokenRow {
    pub id: Name,
    pub name: Name,
    pub role: Role,
    pub cluster: Option<Name>,
    pub expires_at: Option<Time>,
    pub by_person: Option<PersonName>,
    pub by_key: Option<Fingerprint>,
}

row!(TokenRow { id, name, role, cluster, expires_at, by_person, by_key });

impl Db {
    pub async fn find_token(&mut self, secret: Digest, now: Time) -> Result<Option<TokenRow>> {
        self.first(sql!(
            "SELECT * FROM tokens WHERE secret = ? AND (expires_at IS NULL OR expires_at > ?)",
            secret,
            now
        ))
        .await
    }

    pub async fn insert_token(
        &mut self,
        (id, name): (&Name, &Name),
        secret: Digest,
        held: &HeldRole,
        expires_at: Option<Time>,
        by: &Origin,
    ) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row = values![
            id,
            seq,
            secret,
            name,
            held.role,
            held.cluster,
            expires_at,
            by.at,
            by.by,
            by.person,
            by.key
        ];
        self.run_values("INSERT INTO tokens", vec![row], "").await
    }
}
