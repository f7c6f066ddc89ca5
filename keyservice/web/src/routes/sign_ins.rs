//! Invitations and sign-ins.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::limits::SIGN_IN_BODY;
use keyvouch_api::sign_ins::{
    Caller, Challenge, Invitation, Invite, NewInvitation, NewSignIn, SignIn, SignedIn,
};
use keyvouch_api::{Listing, Paging};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::sign_ins::{RemoveInvitation, SignOut};
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created};
use crate::extract::{Json, Path, Peer, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(authority))
        .routes(routes!(challenge))
        .routes(routes!(sign_in, list_sign_ins))
        .routes(routes!(show_sign_in, sign_out))
        .routes(routes!(whoami))
        .routes(routes!(list_invitations, invite))
        .routes(routes!(show_invitation, remove_invitation))
}

/// Get the certificate of the service's own TLS authority, to check against a pin
#[utoipa::path(get, path = "/v1/authority", security(()), responses((status = 200, body = String, content_type = "text/plain")))]
async fn authority(State(app): State<App>) -> String {
    app.keyring().tls_authority.certificate.clone()
}

/// Get a challenge to sign
#[utoipa::path(post, path = "/v1/challenges", security(()), responses((status = 201, body = Challenge)))]
async fn challenge(State(app): State<App>) -> Created<Challenge> {
    Ok(created(app.challenge()))
}

/// Sign in with a registered key, or register one under an invitation
#[utoipa::path(post, path = "/v1/sign-ins", security(()), request_body = SignIn, responses((status = 201, body = NewSignIn)))]
async fn sign_in(
    State(app): State<App>,
    Peer(address): Peer,
    request: axum::extract::Request,
) -> Created<NewSignIn> {
    let body = Json::<_, SIGN_IN_BODY>::read(request).await?;
    Ok(created(app.count_failure(address, app.sign_in(address, body).await)?))
}

/// List sign-ins: all for an admin, and their own for a person
#[utoipa::path(get, path = "/v1/sign-ins", params(Paging), responses((status = 200, body = Listing<SignedIn>)))]
async fn list_sign_ins(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Paging>,
) -> Reply<Listing<SignedIn>> {
    Ok(Json(app.sign_ins(&actor, query).await?))
}

/// Show a sign-in, without its token
#[utoipa::path(get, path = "/v1/sign-ins/{id}", responses((status = 200, body = SignedIn)))]
async fn show_sign_in(
    State(app): State<App>,
    actor: Actor,
    Path(id): Path<String>,
) -> Reply<SignedIn> {
    Ok(Json(app.signed_in(&actor, &id).await?))
}

/// End a sign-in
#[utoipa::path(delete, path = "/v1/sign-ins/{id}", responses((status = 204)))]
async fn sign_out(State(app): State<App>, actor: Actor, Path(id): Path<String>) -> Done {
    app.run(&actor, SignOut(&id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Show who the caller is, and their roles
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, body = Caller)))]
async fn whoami(State(app): State<App>, actor: Actor) -> Json<Caller> {
    Json(app.whoami(&actor))
}

/// List open invitations
#[utoipa::path(get, path = "/v1/invitations", params(Paging), responses((status = 200, body = Listing<Invitation>)))]
async fn list_invitations(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Paging>,
) -> Reply<Listing<Invitation>> {
    Ok(Json(app.invitations(&actor, query).await?))
}

/// Invite a person to register a key
#[utoipa::path(post, path = "/v1/invitations", responses((status = 201, body = NewInvitation)))]
async fn invite(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<Invite>,
) -> Created<NewInvitation> {
    Ok(created(app.run(&actor, body).await?))
}

/// Show an invitation, without its secret
#[utoipa::path(get, path = "/v1/invitations/{id}", responses((status = 200, body = Invitation)))]
async fn show_invitation(
    State(app): State<App>,
    actor: Actor,
    Path(id): Path<String>,
) -> Reply<Invitation> {
    Ok(Json(app.invitation(&actor, &id).await?))
}

/// Withdraw an invitation
#[utoipa::path(delete, path = "/v1/invitations/{id}", responses((status = 204)))]
async fn remove_invitation(State(app): State<App>, actor: Actor, Path(id): Path<String>) -> Done {
    app.run(&actor, RemoveInvitation(&id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
