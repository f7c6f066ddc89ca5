//! REST routes for requests that need approval.

use keyvouch_api::approvals::{AccessRequest, CreateRequest, Decide, RequestFilter};
use keyvouch_core::approvals::deciding::{Approve, Cancel, Deny};

use super::*;

pub fn routes() -> Routes {
    routes![
        list_requests,
        create_request,
        show_request,
        approve_request,
        deny_request,
        cancel_request
    ]
}

/// List the requests that the caller may see, newest first
#[utoipa::path(get, path = "/v1/requests", params(RequestFilter), responses((status = 200, body = Listing<AccessRequest>)))]
async fn list_requests(
    api: Api,
    Query(query): Query<RequestFilter>,
) -> Reply<Listing<AccessRequest>> {
    Ok(Json(api.app.requests(&api.caller, query).await?))
}

/// Ask for approval to log in
#[utoipa::path(post, path = "/v1/requests", responses((status = 201, body = AccessRequest), (status = 200, body = AccessRequest)))]
async fn create_request(api: Api, Json(body): Json<CreateRequest>) -> Created<AccessRequest> {
    let (request, is_new) = api.run(body).await?;
    Ok(created_if(is_new, request))
}

/// Show a request
#[utoipa::path(get, path = "/v1/requests/{id}", responses((status = 200, body = AccessRequest)))]
async fn show_request(api: Api, Path(id): Path<String>) -> Reply<AccessRequest> {
    Ok(Json(api.app.request(&api.caller, &id).await?))
}

/// Approve somebody else's request
#[utoipa::path(post, path = "/v1/requests/{id}/approve", responses((status = 200, body = AccessRequest)))]
async fn approve_request(
    api: Api,
    Path(id): Path<String>,
    Json(body): Json<Decide>,
) -> Reply<AccessRequest> {
    Ok(Json(api.run(Approve(&id, body)).await?))
}

/// Deny a request. If it was approved, its connections end
#[utoipa::path(post, path = "/v1/requests/{id}/deny", responses((status = 200, body = AccessRequest)))]
async fn deny_request(
    api: Api,
    Path(id): Path<String>,
    Json(body): Json<Decide>,
) -> Reply<AccessRequest> {
    Ok(Json(api.run(Deny(&id, body)).await?))
}

/// Cancel a request. If it was approved, its connections end
#[utoipa::path(post, path = "/v1/requests/{id}/cancel", responses((status = 200, body = AccessRequest)))]
async fn cancel_request(api: Api, Path(id): Path<String>) -> Reply<AccessRequest> {
    Ok(Json(api.run(Cancel(&id)).await?))
}
