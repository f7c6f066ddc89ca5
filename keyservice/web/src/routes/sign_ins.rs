//! REST routes for invitations, and for signing in from the CLI or a browser.

use axum::extract::Request;
use keyvouch_api::console::ConsoleLink;
use keyvouch_api::limits::SIGN_IN_BODY;
use keyvouch_api::sign_ins::{
    AnySignIn, Caller, Challenge, Invitation, Invite, NewInvitation, SignIn, SignedIn,
};
use keyvouch_core::sign_ins::browsers::{CloseAllConsoles, ConsoleSecret, OpenConsole};
use keyvouch_core::sign_ins::{RemoveInvitation, SignOut};

use super::*;
use crate::extract::Peer;

pub fn routes() -> Routes {
    routes! {
        authority, challenge, sign_in, list_sign_ins, show_sign_in, sign_out, whoami,
        list_invitations, invite, show_invitation, remove_invitation, console_link,
        end_console_sign_ins
    }
}

/// Get the certificate of the service's own TLS authority, to check against a pin
#[utoipa::path(get, path = "/v1/authority", security(()), responses((status = 200, body = String, content_type = "text/plain")))]
async fn authority(State(app): State<App>) -> String {
    app.keyring().tls_authority.certificate.clone()
}

/// Get a challenge to sign with an SSH key, for signing in or registering the key
#[utoipa::path(post, path = "/v1/challenges", security(()), responses((status = 201, body = Challenge)))]
async fn challenge(State(app): State<App>) -> Created<Challenge> {
    Ok(created(app.challenge()))
}

/// Sign in with a registered key, with an invitation that registers one, or as a bot with an issuer's token
#[utoipa::path(post, path = "/v1/sign-ins", security(()), request_body = SignIn, responses((status = 201, body = AnySignIn)))]
async fn sign_in(
    State(app): State<App>,
    Peer(address): Peer,
    request: Request,
) -> Created<AnySignIn> {
    let body = Json::<_, SIGN_IN_BODY>::read(request).await?;
    Ok(created(app.count_failure(address, app.sign_in_any(address, body).await)?))
}

/// List the caller's own sign-ins, or everyone's if the caller is an admin
#[utoipa::path(get, path = "/v1/sign-ins", params(Paging), responses((status = 200, body = Listing<SignedIn>)))]
async fn list_sign_ins(api: Api, Query(query): Query<Paging>) -> Reply<Listing<SignedIn>> {
    Ok(Json(api.app.sign_ins(&api.caller, query).await?))
}

/// Show a sign-in, without its token
#[utoipa::path(get, path = "/v1/sign-ins/{id}", responses((status = 200, body = SignedIn)))]
async fn show_sign_in(api: Api, Path(id): Path<String>) -> Reply<SignedIn> {
    Ok(Json(api.app.signed_in(&api.caller, &id).await?))
}

/// End a sign-in
#[utoipa::path(delete, path = "/v1/sign-ins/{id}", responses((status = 204)))]
async fn sign_out(api: Api, Path(id): Path<String>) -> Empty {
    no_content(api.run(SignOut(&id)).await)
}

/// Show who the caller is, and their roles
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, body = Caller)))]
async fn whoami(api: Api) -> Json<Caller> {
    Json(api.app.whoami(&api.caller))
}

/// List open invitations
#[utoipa::path(get, path = "/v1/invitations", params(Paging), responses((status = 200, body = Listing<Invitation>)))]
async fn list_invitations(api: Api, Query(query): Query<Paging>) -> Reply<Listing<Invitation>> {
    Ok(Json(api.app.invitations(&api.caller, query).await?))
}

/// Invite a person to register a key
#[utoipa::path(post, path = "/v1/invitations", responses((status = 201, body = NewInvitation)))]
async fn invite(api: Api, Json(body): Json<Invite>) -> Created<NewInvitation> {
    Ok(created(api.run(body).await?))
}

/// Show an invitation, without its secret
#[utoipa::path(get, path = "/v1/invitations/{id}", responses((status = 200, body = Invitation)))]
async fn show_invitation(api: Api, Path(id): Path<String>) -> Reply<Invitation> {
    Ok(Json(api.app.invitation(&api.caller, &id).await?))
}

/// Withdraw an invitation
#[utoipa::path(delete, path = "/v1/invitations/{id}", responses((status = 204)))]
async fn remove_invitation(api: Api, Path(id): Path<String>) -> Empty {
    no_content(api.run(RemoveInvitation(&id)).await)
}

/// Make a link that signs a browser in to the console as the caller. It works once, within a minute
#[utoipa::path(post, path = "/v1/console-sign-ins", responses((status = 201, body = ConsoleLink)))]
async fn console_link(api: Api) -> Created<ConsoleLink> {
    let (ConsoleSecret(secret), expires_at) = api.run(OpenConsole::Link).await?;
    Ok(created(ConsoleLink { path: format!("/console/link/{secret}"), expires_at }))
}

/// Sign out every browser that was signed in with the caller's token or sign-in
#[utoipa::path(delete, path = "/v1/console-sign-ins", responses((status = 204)))]
async fn end_console_sign_ins(api: Api) -> Empty {
    no_content(api.run(CloseAllConsoles).await)
}
