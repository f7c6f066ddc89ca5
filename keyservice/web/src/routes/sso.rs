//! REST routes for single sign-on: its settings, people's links, and signing the CLI in.

use axum::extract::Request;
use keyvouch_api::limits::SIGN_IN_BODY;
use keyvouch_api::people::Person;
use keyvouch_api::sso::{
    AskSso, CollectSso, LinkPerson, SetSso, Settled, Sso, SsoCollected, SsoRequest, SsoTested,
};
use keyvouch_core::sso::holding::{ConfirmRefusals, DismissRefusals};
use keyvouch_core::sso::links::{Link, Unlink};
use keyvouch_core::sso::settings::RemoveSso;

use super::*;
use crate::extract::Peer;

pub fn routes() -> Routes {
    routes! {
        show_sso, set_sso, remove_sso, test_sso, confirm_refusals, dismiss_refusals, ask_sso,
        collect_sso, link_person, unlink_person
    }
}

/// Show the identity provider's settings, and how asking it has gone
#[utoipa::path(get, path = "/v1/sso", responses((status = 200, body = Sso)))]
async fn show_sso(api: Api) -> Reply<Sso> {
    Ok(Json(api.app.sso(&api.caller).await?))
}

/// Set the identity provider
#[utoipa::path(put, path = "/v1/sso", responses((status = 200, body = Sso)))]
async fn set_sso(api: Api, Json(body): Json<SetSso>) -> Reply<Sso> {
    Ok(Json(api.run(body).await?))
}

/// Remove the identity provider. Everybody keeps the access that they have
#[utoipa::path(delete, path = "/v1/sso", responses((status = 204)))]
async fn remove_sso(api: Api) -> Empty {
    no_content(api.run(RemoveSso).await)
}

/// Check that the identity provider answers, and accepts the client
#[utoipa::path(post, path = "/v1/sso/test", responses((status = 200, body = SsoTested)))]
async fn test_sso(api: Api) -> Reply<SsoTested> {
    Ok(Json(api.app.test_sso(&api.caller).await?))
}

/// Act on what the identity provider has said against many people at once
#[utoipa::path(post, path = "/v1/sso/confirm", responses((status = 200, body = Settled)))]
async fn confirm_refusals(api: Api) -> Reply<Settled> {
    Ok(Json(api.run(ConfirmRefusals).await?))
}

/// Disregard the identity provider's refusal of many people at once
#[utoipa::path(post, path = "/v1/sso/dismiss", responses((status = 200, body = Settled)))]
async fn dismiss_refusals(api: Api) -> Reply<Settled> {
    Ok(Json(api.run(DismissRefusals).await?))
}

/// Start a sign-in that a browser completes at the identity provider
#[utoipa::path(post, path = "/v1/sso/requests", security(()), request_body = AskSso, responses((status = 201, body = SsoRequest)))]
async fn ask_sso(
    State(app): State<App>,
    Peer(address): Peer,
    request: Request,
) -> Created<SsoRequest> {
    let body = Json::<_, SIGN_IN_BODY>::read(request).await?;
    Ok(created(app.count_failure(address, app.ask_sso(address, body).await)?))
}

/// Collect that sign-in, if the browser has completed it
#[utoipa::path(post, path = "/v1/sso/requests/collect", security(()), request_body = CollectSso, responses((status = 200, body = SsoCollected)))]
async fn collect_sso(
    State(app): State<App>,
    Peer(address): Peer,
    request: Request,
) -> Reply<SsoCollected> {
    let body = Json::<_, SIGN_IN_BODY>::read(request).await?;
    Ok(Json(SsoCollected {
        sign_in: app.count_failure(address, app.collect_sso(address, body).await)?,
    }))
}

/// Link a person to an account at the identity provider, or hand them over to SCIM
#[utoipa::path(put, path = "/v1/people/{person}/link", responses((status = 200, body = Person)))]
async fn link_person(
    api: Api,
    Path(person): Path<String>,
    Json(body): Json<LinkPerson>,
) -> Reply<Person> {
    Ok(Json(api.run(Link(&person, body)).await?))
}

/// Take a person away from the identity provider and from SCIM, and stop holding their access back
#[utoipa::path(delete, path = "/v1/people/{person}/link", responses((status = 204)))]
async fn unlink_person(api: Api, Path(person): Path<String>) -> Empty {
    no_content(api.run(Unlink(&person)).await)
}
