//! Routes that list and explain access, read the audit trail, and search.

use keyvouch_api::access::{Access, AccessFilter, Explanation, Question};
use keyvouch_api::audit::{Archive, AuditFilter, AuditRecord, Verification, Verify};
use keyvouch_api::review::{ReviewFilter, ReviewRow};
use keyvouch_api::search::{Found, Search};
use keyvouch_core::auth::Action;
use keyvouch_core::error::Error;

use super::*;

pub fn routes() -> Routes {
    routes![list_access, review, explain, list_audit, verify_audit, archive_audit, search]
}

/// List every way into an account that the service knows of
#[utoipa::path(get, path = "/v1/access", params(AccessFilter), responses((status = 200, body = PartialListing<Access>)))]
async fn list_access(api: Api, Query(query): Query<AccessFilter>) -> Reply<PartialListing<Access>> {
    Ok(Json(api.app.access(&api.caller, query).await?))
}

/// List the ways in by person or bot, with who gave each, why, and its last use
#[utoipa::path(get, path = "/v1/review", params(ReviewFilter), responses((status = 200, body = PartialListing<ReviewRow>)))]
async fn review(api: Api, Query(query): Query<ReviewFilter>) -> Reply<PartialListing<ReviewRow>> {
    Ok(Json(api.app.review(&api.caller, query).await?))
}

/// Say why a node admits or refuses a key
#[utoipa::path(get, path = "/v1/explain/{node}", params(Question), responses((status = 200, body = Explanation)))]
async fn explain(
    api: Api,
    Path(node): Path<String>,
    Query(query): Query<Question>,
) -> Reply<Explanation> {
    Ok(Json(api.app.explain(&api.caller, &node, query).await?))
}

/// List the audit trail, oldest first
#[utoipa::path(get, path = "/v1/audit", params(AuditFilter), responses((status = 200, body = Listing<AuditRecord>)))]
async fn list_audit(api: Api, Query(query): Query<AuditFilter>) -> Reply<Listing<AuditRecord>> {
    Ok(Json(api.app.audit(&api.caller, query).await?))
}

/// Verify the audit trail's hash chain
#[utoipa::path(get, path = "/v1/audit/verify", params(Verify), responses((status = 200, body = Verification)))]
async fn verify_audit(api: Api, Query(query): Query<Verify>) -> Reply<Verification> {
    Ok(Json(api.app.verify_audit(&api.caller, query).await?))
}

/// Delete the oldest audit records, which the caller must have exported first
#[utoipa::path(post, path = "/v1/audit/archive", responses((status = 204)))]
async fn archive_audit(api: Api, Json(body): Json<Archive>) -> Empty {
    no_content(api.run(body).await)
}

/// Find clusters, nodes, people, groups, keys and accounts
#[utoipa::path(get, path = "/v1/search", params(Search), responses((status = 200, body = Found)))]
async fn search(api: Api, Query(query): Query<Search>) -> Reply<Found> {
    api.caller.authorize(Action::ViewAnyCluster)?;
    let text = query.q.filter(|text| !text.as_str().is_empty());
    let text = text.ok_or_else(|| Error::invalid("q", "is missing").hint("give part of a name"))?;
    Ok(Json(api.app.search(&api.caller, &text).await?))
}
