//! People, their keys, and groups.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::people::{
    ChangeMembers, ChangePerson, CreateGroup, CreatePerson, Group, Person, PersonFilter, PersonKey,
    RegisterKey, StopPerson, Suspended,
};
use keyvouch_api::revocations::Revoked;
use keyvouch_api::{Force, Listing, Paging};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::groups::{ChangeGroup, RemoveGroup};
use keyvouch_core::people::offboarding::{RemovePerson, SuspendPerson};
use keyvouch_core::people::{AddPersonKey, EditPerson, RemovePersonKey};
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created, created_if};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_people, create_person))
        .routes(routes!(show_person, change_person, remove_person))
        .routes(routes!(suspend_person))
        .routes(routes!(remove_person_with_receipt))
        .routes(routes!(register_key))
        .routes(routes!(unregister_key))
        .routes(routes!(list_groups, create_group))
        .routes(routes!(show_group, change_members, remove_group))
}

/// List people
#[utoipa::path(get, path = "/v1/people", params(PersonFilter), responses((status = 200, body = Listing<Person>)))]
async fn list_people(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<PersonFilter>,
) -> Reply<Listing<Person>> {
    Ok(Json(app.people(&actor, query).await?))
}

/// Add a person
#[utoipa::path(post, path = "/v1/people", responses((status = 201, body = Person)))]
async fn create_person(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<CreatePerson>,
) -> Created<Person> {
    Ok(created(app.run(&actor, body).await?))
}

/// Show a person, with their keys and groups
#[utoipa::path(get, path = "/v1/people/{person}", responses((status = 200, body = Person)))]
async fn show_person(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
) -> Reply<Person> {
    Ok(Json(app.person(&actor, &person).await?))
}

/// Suspend or resume a person, or change their login name
#[utoipa::path(patch, path = "/v1/people/{person}", responses((status = 200, body = Person)))]
async fn change_person(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
    Json(body): Json<ChangePerson>,
) -> Reply<Person> {
    Ok(Json(app.run(&actor, EditPerson(&person, body)).await?))
}

/// Remove a person, and stop all that is theirs
#[utoipa::path(delete, path = "/v1/people/{person}", responses((status = 204)))]
async fn remove_person(State(app): State<App>, actor: Actor, Path(person): Path<String>) -> Done {
    app.run(&actor, RemovePerson(&person, StopPerson::default())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a person, and say what has stopped and what is left
#[utoipa::path(post, path = "/v1/people/{person}/remove", responses((status = 200, body = Revoked)))]
async fn remove_person_with_receipt(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
    Json(body): Json<StopPerson>,
) -> Reply<Revoked> {
    Ok(Json(app.run(&actor, RemovePerson(&person, body)).await?))
}

/// Suspend a person, and say what has stopped and what is left
#[utoipa::path(post, path = "/v1/people/{person}/suspend", responses((status = 200, body = Suspended)))]
async fn suspend_person(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
    Json(body): Json<StopPerson>,
) -> Reply<Suspended> {
    Ok(Json(app.run(&actor, SuspendPerson(&person, body)).await?))
}

/// Register a key on a person
#[utoipa::path(post, path = "/v1/people/{person}/keys", responses(
    (status = 201, body = PersonKey),
    (status = 200, body = PersonKey, description = "It was there already."),
))]
async fn register_key(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
    Json(body): Json<RegisterKey>,
) -> Created<PersonKey> {
    let (value, is_new) = app.run(&actor, AddPersonKey(&person, body)).await?;
    Ok(created_if(is_new, value))
}

/// Remove a person's key and its grants; percent-encode the fingerprint
#[utoipa::path(delete, path = "/v1/people/{person}/keys/{fingerprint}", params(Force), responses((status = 204)))]
async fn unregister_key(
    State(app): State<App>,
    actor: Actor,
    Path((person, fingerprint)): Path<(String, String)>,
    Query(Force { force }): Query<Force>,
) -> Done {
    app.run(&actor, RemovePersonKey(&person, &fingerprint, force == Some(true))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List groups
#[utoipa::path(get, path = "/v1/groups", params(Paging), responses((status = 200, body = Listing<Group>)))]
async fn list_groups(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Paging>,
) -> Reply<Listing<Group>> {
    Ok(Json(app.groups(&actor, query).await?))
}

/// Create a group
#[utoipa::path(post, path = "/v1/groups", responses((status = 201, body = Group)))]
async fn create_group(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<CreateGroup>,
) -> Created<Group> {
    Ok(created(app.run(&actor, body).await?))
}

/// Show a group
#[utoipa::path(get, path = "/v1/groups/{group}", responses((status = 200, body = Group)))]
async fn show_group(
    State(app): State<App>,
    actor: Actor,
    Path(group): Path<String>,
) -> Reply<Group> {
    Ok(Json(app.group(&actor, &group).await?))
}

/// Add and remove members
#[utoipa::path(patch, path = "/v1/groups/{group}", responses((status = 200, body = Group)))]
async fn change_members(
    State(app): State<App>,
    actor: Actor,
    Path(group): Path<String>,
    Json(body): Json<ChangeMembers>,
) -> Reply<Group> {
    Ok(Json(app.run(&actor, ChangeGroup(&group, body)).await?))
}

/// Remove a group, with its grants and roles
#[utoipa::path(delete, path = "/v1/groups/{group}", responses((status = 204)))]
async fn remove_group(State(app): State<App>, actor: Actor, Path(group): Path<String>) -> Done {
    app.run(&actor, RemoveGroup(&group)).await?;
    Ok(StatusCode::NO_CONTENT)
}
