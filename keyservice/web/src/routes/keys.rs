//! REST routes for grants to single keys.

use axum::extract::Request;
use keyvouch_api::grants::ChangeGrant;
use keyvouch_api::import::{Import, Imported};
use keyvouch_api::keys::{AddKey, AddKeys, AddedKey, AddedKeys, KeyFilter, KeyGrant};
use keyvouch_api::limits::{BATCH, BATCH_BODY, IMPORT_BODY};
use keyvouch_core::auth::Action;
use keyvouch_core::error::Error;
use keyvouch_core::grants::editing::EditKeyGrant;
use keyvouch_core::keys::import::ImportGrants;
use keyvouch_core::keys::{GrantKey, GrantKeys, RemoveKey};

use super::*;

pub fn routes() -> Routes {
    routes![list_keys, add_key, add_keys, import_keys, show_key, set_key, remove_key]
}

/// List a cluster's key grants, oldest first
#[utoipa::path(get, path = "/v1/clusters/{cluster}/keys", params(KeyFilter), responses((status = 200, body = PartialListing<KeyGrant>)))]
async fn list_keys(
    api: Api,
    Path(cluster): Path<String>,
    Query(filter): Query<KeyFilter>,
) -> Reply<PartialListing<KeyGrant>> {
    Ok(Json(api.app.keys(&api.caller, &cluster, filter).await?))
}

/// Let a key into an account
#[utoipa::path(post, path = "/v1/clusters/{cluster}/keys", responses(
    (status = 201, body = AddedKey),
    (status = 200, body = AddedKey, description = "The same grant was there already."),
))]
async fn add_key(
    api: Api,
    Path(cluster): Path<String>,
    Json(body): Json<AddKey>,
) -> Created<AddedKey> {
    let added = api.run(GrantKey(&cluster, body)).await?;
    Ok(created_if(added.created, added))
}

/// Grant up to 10,000 keys. If any key is refused, none is granted
#[utoipa::path(post, path = "/v1/clusters/{cluster}/keys/batch", request_body = AddKeys, responses(
    (status = 201, body = AddedKeys),
    (status = 200, body = AddedKeys, description = "Nothing new was stored."),
))]
async fn add_keys(api: Api, Path(cluster): Path<String>, request: Request) -> Created<AddedKeys> {
    // Authorize first, so that a caller without permission cannot make us read a large body.
    api.caller.authorize(Action::ManageGrants(Some(&cluster)))?;
    let body: AddKeys = Json::<_, BATCH_BODY>::read(request).await?;
    if body.keys.len() > BATCH {
        return Err(Error::invalid("keys", format!("give {BATCH} at most"))
            .hint("split the batch")
            .into());
    }
    let is_real = !body.dry_run;
    let added = api.run(GrantKeys(&cluster, body)).await?;
    Ok(created_if(is_real && added.created > 0, added))
}

/// Grant up to 250,000 keys in one transaction. The reply has indexes and counts, not the grants
#[utoipa::path(post, path = "/v1/clusters/{cluster}/import", request_body = Import, responses(
    (status = 201, body = Imported),
    (status = 200, body = Imported, description = "Nothing new was stored."),
))]
async fn import_keys(api: Api, Path(cluster): Path<String>, request: Request) -> Created<Imported> {
    // Authorize first, so that a caller without permission cannot make us read a large body.
    api.caller.authorize(Action::ManageGrants(Some(&cluster)))?;
    let body: Import = Json::<_, IMPORT_BODY>::read(request).await?;
    let is_real = !body.dry_run;
    let imported = api.run(ImportGrants(&cluster, &body)).await?;
    Ok(created_if(is_real && !imported.created.is_empty(), imported))
}

/// Show a key grant
#[utoipa::path(get, path = "/v1/clusters/{cluster}/keys/{id}", responses((status = 200, body = KeyGrant)))]
async fn show_key(api: Api, Path((cluster, id)): Path<(String, String)>) -> Reply<KeyGrant> {
    Ok(Json(api.app.key(&api.caller, &cluster, &id).await?))
}

/// Change a key grant's expiry, nodes, options or reason
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/keys/{id}", responses((status = 200, body = Changed<KeyGrant>)))]
async fn set_key(
    api: Api,
    Path((cluster, id)): Path<(String, String)>,
    Json(body): Json<ChangeGrant>,
) -> Reply<Changed<KeyGrant>> {
    Ok(Json(api.run(WithEffects(EditKeyGrant(&cluster, &id, body))).await?))
}

/// Remove a key grant
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/keys/{id}", responses((status = 204)))]
async fn remove_key(api: Api, Path((cluster, id)): Path<(String, String)>) -> Empty {
    no_content(api.run(RemoveKey(&cluster, &id)).await)
}
