//! Tying a database to its keys, and the admin token that the data directory holds.

use keylist::{Digest, Name};
use serde_json::json;

use super::actor::Actor;
use super::write::Write;
use super::{Result, Service};
use crate::api::roles::{Role, Token};
use crate::data_dir::keyring::Keyring;
use crate::data_dir::{DataDir, write_file};
use crate::secret;

/// The actor of what is done with the data directory as the credential.
pub(super) const HOST: &str = "host";

pub fn check_owner(owner: &str, keyring: &Keyring) -> anyhow::Result<()> {
    anyhow::ensure!(
        owner == keyring.first_root.to_string(),
        "the database belongs to other keys than the data directory's; copy keys/ from a replica of it, or restore a backup"
    );
    Ok(())
}

/// Gets ready to serve. Returns whether the database was new.
pub async fn start(service: &Service, dir: &DataDir) -> anyhow::Result<bool> {
    let mut write = service.begin(&Actor::named(HOST, None)).await?;
    let owner = write.db.owner().await?;
    if let Some(owner) = &owner {
        check_owner(owner, &service.keyring())?;
        drop(write);
    } else {
        write.db.set_owner(&service.keyring().first_root.to_string()).await?;
        // Replicas that start together from copies of one directory must all hold the token.
        let token = dir.read_admin_token().unwrap_or_else(|| secret::token("kva"));
        let (id, _) = write.set_admin_token(&token).await?;
        // First, so that no crash leaves a service whose token nobody has.
        write_file(&dir.admin_token(), &format!("{token}\n"), 0o600)?;
        write.commit("service.create", None, &json!({ "token": id })).await?;
    }
    service.catch_up().await?;
    service.announce_keys().await?;
    Ok(owner.is_none())
}

/// Makes the admin token anew, ending the one before.
pub async fn reset_admin_token(service: &Service, dir: &DataDir) -> Result<()> {
    let (mut write, token) =
        (service.begin(&Actor::named(HOST, None)).await?, secret::token("kva"));
    let (id, ended) = write.set_admin_token(&token).await?;
    write_file(&dir.admin_token(), &format!("{token}\n"), 0o600)?;
    write.commit("token.reset", None, &json!({ "token": id, "ended": ended })).await.map(drop)
}

impl Write<'_> {
    /// Returns its id, and the ids of those that it ends.
    pub(super) async fn set_admin_token(&mut self, token: &str) -> Result<(Name, Vec<Name>)> {
        let ended = self.db.delete_tokens_made_by(HOST).await?;
        let details = Token {
            id: secret::id("t"),
            name: "admin".parse().map_err(anyhow::Error::from)?,
            role: Role::Admin,
            cluster: None,
            expires_at: None,
            created_at: self.origin.at,
            created_by: HOST.into(),
        };
        self.db.insert_token(&details, Digest::of(token), &self.origin).await?;
        Ok((details.id, ended))
    }
}
