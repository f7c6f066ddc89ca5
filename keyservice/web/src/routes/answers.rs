//! Routes that list and explain access, read the audit trail, and search.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::Listing;
use keyvouch_api::access::{Access, AccessFilter, Explanation, Question};
use keyvouch_api::audit::{Archive, AuditFilter, AuditRecord, Verification, Verify};
use keyvouch_api::search::{Found, Search};
use keyvouch_core::auth::action::Action;
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::error::Error;
use utoipa_axum::routes;

use super::{App, Done, Reply, Routes};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(search))
        .routes(routes!(list_access))
        .routes(routes!(explain))
        .routes(routes!(list_audit))
        .routes(routes!(verify_audit))
        .routes(routes!(archive_audit))
}

/// List the ways in, each with its grant
#[utoipa::path(get, path = "/v1/access", params(AccessFilter), responses((status = 200, body = Listing<Access>)))]
async fn list_access(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<AccessFilter>,
) -> Reply<Listing<Access>> {
    Ok(Json(app.access(&actor, query).await?))
}

/// Say why a node admits or refuses a key
#[utoipa::path(get, path = "/v1/explain/{node}", params(Question), responses((status = 200, body = Explanation)))]
async fn explain(
    State(app): State<App>,
    actor: Actor,
    Path(node): Path<String>,
    Query(query): Query<Question>,
) -> Reply<Explanation> {
    Ok(Json(app.explain(&actor, &node, query).await?))
}

/// List the audit trail, oldest first
#[utoipa::path(get, path = "/v1/audit", params(AuditFilter), responses((status = 200, body = Listing<AuditRecord>)))]
async fn list_audit(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<AuditFilter>,
) -> Reply<Listing<AuditRecord>> {
    Ok(Json(app.audit(&actor, query).await?))
}

/// Verify the audit trail's hash chain
#[utoipa::path(get, path = "/v1/audit/verify", params(Verify), responses((status = 200, body = Verification)))]
async fn verify_audit(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Verify>,
) -> Reply<Verification> {
    Ok(Json(app.verify_audit(&actor, query).await?))
}

/// Drop the oldest audit records, after exporting them
#[utoipa::path(post, path = "/v1/audit/archive", responses((status = 204)))]
async fn archive_audit(State(app): State<App>, actor: Actor, Json(body): Json<Archive>) -> Done {
    app.run(&actor, body).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Find clusters, nodes, people, groups, keys and accounts
#[utoipa::path(get, path = "/v1/search", params(Search), responses((status = 200, body = Found)))]
async fn search(State(app): State<App>, actor: Actor, Query(query): Query<Search>) -> Reply<Found> {
    actor.authorize(Action::ViewAnyCluster)?;
    let text = query.q.filter(|text| !text.as_str().is_empty());
    let text = text.ok_or_else(|| Error::invalid("q", "is missing").hint("give part of a name"))?;
    Ok(Json(app.search(&actor, &text).await?))
}
