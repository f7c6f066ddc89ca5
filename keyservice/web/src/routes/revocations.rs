//! REST routes for revocations and their receipts.

use keyvouch_api::revocations::{Lift, Receipt, Revocation, RevocationFilter, Revoke, Revoked};
use keyvouch_core::revocations::receipts::ReceiptReader;
use keyvouch_core::revocations::{LiftRevocation, RevokeIn};

use super::*;

pub fn routes() -> Routes {
    routes! {
        list_revocations, revoke_everywhere, list_cluster_revocations, revoke_in_cluster,
        show_receipt, lift_revocation
    }
}

/// List revocations
#[utoipa::path(get, path = "/v1/revocations", params(RevocationFilter), responses((status = 200, body = Listing<Revocation>)))]
async fn list_revocations(
    api: Api,
    Query(filter): Query<RevocationFilter>,
) -> Reply<Listing<Revocation>> {
    Ok(Json(api.app.revocations(&api.caller, None, filter).await?))
}

/// Revoke a key or a person in every cluster where the caller may. An admin or the key's owner may
/// revoke in all clusters
#[utoipa::path(post, path = "/v1/revocations", responses(
    (status = 201, body = Revoked),
    (status = 200, body = Revoked, description = "A dry run, or it was revoked already."),
))]
async fn revoke_everywhere(api: Api, Json(body): Json<Revoke>) -> Created<Revoked> {
    let revoked = api.run(RevokeIn(None, body)).await?;
    Ok(created_if(revoked.created, revoked))
}

/// List the revocations that apply in a cluster, including those for all clusters
#[utoipa::path(get, path = "/v1/clusters/{cluster}/revocations", params(RevocationFilter), responses((status = 200, body = Listing<Revocation>)))]
async fn list_cluster_revocations(
    api: Api,
    Path(cluster): Path<String>,
    Query(filter): Query<RevocationFilter>,
) -> Reply<Listing<Revocation>> {
    Ok(Json(api.app.revocations(&api.caller, Some(&cluster), filter).await?))
}

/// Revoke a key or a person in one cluster
#[utoipa::path(post, path = "/v1/clusters/{cluster}/revocations", responses(
    (status = 201, body = Revoked),
    (status = 200, body = Revoked, description = "A dry run, or it was revoked already."),
))]
async fn revoke_in_cluster(
    api: Api,
    Path(cluster): Path<String>,
    Json(body): Json<Revoke>,
) -> Created<Revoked> {
    let revoked = api.run(RevokeIn(Some(&cluster), body)).await?;
    Ok(created_if(revoked.created, revoked))
}

/// Show a revocation's receipt
#[utoipa::path(get, path = "/v1/revocations/{id}", responses((status = 200, body = Receipt)))]
async fn show_receipt(api: Api<ReceiptReader>, Path(id): Path<String>) -> Reply<Receipt> {
    Ok(Json(api.app.receipt(&api.caller, &id).await?))
}

/// Lift a revocation
#[utoipa::path(post, path = "/v1/revocations/{id}/lift", responses((status = 200, body = Revocation)))]
async fn lift_revocation(
    api: Api,
    Path(id): Path<String>,
    Json(body): Json<Lift>,
) -> Reply<Revocation> {
    Ok(Json(api.run(LiftRevocation(&id, body)).await?))
}
