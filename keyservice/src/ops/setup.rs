//! What is done on the service's own host, with the data directory as the credential.

use keylist::Digest;

use super::actor::Actor;
use super::{Result, Service};
use crate::api::roles::{HeldRole, Role};
use crate::data_dir::{DataDir, write_file};
use crate::secret;

/// Ties a new database to the keys, and makes the admin token.
pub async fn first_run(service: &Service, dir: &DataDir) -> Result<()> {
    let mut write = service.begin(&Actor::named("host", None)).await?;
    write.db.set_owner(&service.keyring.first_root.to_string()).await?;
    let (id, token) = (secret::id("t"), secret::token("kva"));
    let name = "admin".parse().map_err(anyhow::Error::from)?;
    let admin = HeldRole { role: Role::Admin, cluster: None };
    write.db.insert_token((&id, &name), Digest::of(&token), &admin, None, &write.origin).await?;
    // First, so that no crash leaves a service whose token nobody has.
    write_file(&dir.admin_token(), &format!("{token}\n"), 0o600)?;
    write.commit("service.create", None, &serde_json::json!({ "token": id })).await.map(drop)
}
