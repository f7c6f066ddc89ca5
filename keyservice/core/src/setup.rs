//! Starting the service on a database that matches its keys, and managing the admin token.

use keylist::Digest;
use keyvouch_api::made::Made;
use keyvouch_api::roles::{Role, Token};
use keyvouch_data_dir::{DataDir, write_file};

use crate::auth::HOST;
use crate::db::Priority;
use crate::prelude::*;
use crate::secret;
use crate::signing::keyring::Keyring;

pub fn check_owner(owner: &str, keyring: &Keyring) -> anyhow::Result<()> {
    anyhow::ensure!(
        owner == keyring.first_root.to_string(),
        "the database belongs to other keys than the data directory's; copy keys/ from a replica of it, or restore a backup"
    );
    Ok(())
}

/// Initializes or upgrades the database, and loads the clusters. Returns whether it was new.
pub async fn start(service: &Service, dir: &DataDir) -> anyhow::Result<bool> {
    let mut write = service.begin(&Actor::host()).await?;
    let owner = write.db.owner().await?;
    if let Some(owner) = &owner {
        check_owner(owner, &service.keyring())?;
        if write.finish_upgrade().await? {
            write.commit(None, Event::ServiceUpgraded {}).await?;
        } else {
            write.db.commit().await?;
        }
    } else {
        write.db.set_owner(&service.keyring().first_root.to_string()).await?;
        // Reuse any token in the directory, so that replicas started from copies of it agree.
        let token = dir.read_admin_token().unwrap_or_else(|| secret::token("kva"));
        let id = secret::id("t");
        write.insert_admin_token(&id, Digest::of(&token)).await?;
        // Write the file before the commit, so a crash cannot leave an admin token that nobody has.
        write_file(&dir.admin_token(), &format!("{token}\n"), 0o600)?;
        write.commit(None, Event::ServiceCreated { token: id }).await?;
    }
    service.catch_up().await?;
    service.announce_keys().await?;
    Ok(owner.is_none())
}

/// Replaces the admin token. Deletes and returns the credentials that the old token created.
pub async fn reset_admin_token(service: &Service, dir: &DataDir) -> Result<Vec<Made>> {
    let mut write = service.begin_at(Priority::Urgent, &Actor::host()).await?;
    write.check_is_upgraded().await?;
    let (id, token) = (secret::id("t"), secret::token("kva"));
    let ended = write.db.tokens_made_by(HOST).await?;
    let made = write.end_tokens(&ended).await?;
    write.insert_admin_token(&id, Digest::of(&token)).await?;
    write_file(&dir.admin_token(), &format!("{token}\n"), 0o600)?;
    let digest = Some(Digest::of(&token));
    write
        .commit(None, Event::AdminTokenReset { token: id, digest, ended, made: made.clone() })
        .await?;
    Ok(made)
}

impl Write<'_> {
    /// The host's commands never migrate the database, since an older service may be running.
    pub(crate) async fn check_is_upgraded(&mut self) -> Result<()> {
        if !self.db.is_latest_version().await? {
            return Err(Error::conflict("the database is an older release's")
                .hint("start `keyvouch serve` once, which upgrades it"));
        }
        Ok(())
    }

    pub(crate) async fn insert_admin_token(&mut self, id: &Name, secret: Digest) -> Result<()> {
        let details = Token {
            id: id.clone(),
            name: "admin".parse().map_err(anyhow::Error::from)?,
            role: Some(Role::Admin),
            cluster: None,
            bot: None,
            person: None,
            workload: None,
            holds: Vec::new(),
            stopped: None,
            expires_at: None,
            created_at: self.origin.at,
            created_by: HOST.into(),
        };
        Ok(self.db.insert_token(&details, secret, &Actor::host().origin(self.origin.at)).await?)
    }
}
