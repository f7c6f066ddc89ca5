//! What is done on the service's own host, with the data directory as the credential.

use serde_json::json;

use super::actor::Actor;
use super::{Result, Service};
use crate::api::roles::Role;
use crate::data_dir::{DataDir, write_file};

const HOST: &str = "host";

/// Makes the admin token anew, ending the one before. A new database is tied to the keys with it.
pub async fn reset_admin_token(service: &Service, dir: &DataDir) -> Result<()> {
    let mut write = service.begin(&Actor::named(HOST, None)).await?;
    let is_new = write.db.owner().await?.is_none();
    if is_new {
        write.db.set_owner(&service.keyring.first_root.to_string()).await?;
    }
    let ended = write.db.delete_tokens_made_by(HOST).await?;
    let new = write
        .issue_token("admin".parse().map_err(anyhow::Error::from)?, Role::Admin, None, None)
        .await?;
    // First, so that no crash leaves a service whose token nobody has.
    write_file(&dir.admin_token(), &format!("{}\n", new.token), 0o600)?;
    let action = if is_new { "service.create" } else { "token.reset" };
    write.commit(action, None, &json!({ "token": new.details.id, "ended": ended })).await.map(drop)
}
