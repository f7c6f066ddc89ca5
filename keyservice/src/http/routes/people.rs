//! People, their keys, and groups.

use axum::extract::State;
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created, created_if, done};
use crate::api::people::{
    ChangeMembers, ChangePerson, CreateGroup, CreatePerson, Group, Person, PersonFilter, PersonKey,
    RegisterKey, StopPerson, Suspended,
};
use crate::api::revocations::Revoked;
use crate::api::{Force, Listing, Paging};
use crate::http::extract::{Json, Path, Query};
use crate::ops::actor::Actor;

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
    app.people(&actor, query).await.map(Json)
}

/// Add a person
#[utoipa::path(post, path = "/v1/people", responses((status = 201, body = Person)))]
async fn create_person(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<CreatePerson>,
) -> Created<Person> {
    app.create_person(&actor, body).await.map(created)
}

/// Show a person, with their keys and groups
#[utoipa::path(get, path = "/v1/people/{person}", responses((status = 200, body = Person)))]
async fn show_person(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
) -> Reply<Person> {
    app.person(&actor, &person).await.map(Json)
}

/// Suspend or resume a person, or change their login name
#[utoipa::path(patch, path = "/v1/people/{person}", responses((status = 200, body = Person)))]
async fn change_person(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
    Json(body): Json<ChangePerson>,
) -> Reply<Person> {
    app.change_person(&actor, &person, body).await.map(Json)
}

/// Remove a person, and stop all that is theirs
#[utoipa::path(delete, path = "/v1/people/{person}", responses((status = 204)))]
async fn remove_person(State(app): State<App>, actor: Actor, Path(person): Path<String>) -> Done {
    app.remove_person(&actor, &person, StopPerson::default()).await.map(drop).map(done)
}

/// Remove a person, and say what has stopped and what is left
#[utoipa::path(post, path = "/v1/people/{person}/remove", responses((status = 200, body = Revoked)))]
async fn remove_person_with_receipt(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
    Json(body): Json<StopPerson>,
) -> Reply<Revoked> {
    app.remove_person(&actor, &person, body).await.map(Json)
}

/// Suspend a person, and say what has stopped and what is left
#[utoipa::path(post, path = "/v1/people/{person}/suspend", responses((status = 200, body = Suspended)))]
async fn suspend_person(
    State(app): State<App>,
    actor: Actor,
    Path(person): Path<String>,
    Json(body): Json<StopPerson>,
) -> Reply<Suspended> {
    app.suspend_person(&actor, &person, body).await.map(Json)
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
    app.register_key(&actor, &person, body).await.map(|(value, is_new)| created_if(is_new, value))
}

/// Remove a person's key and its grants; percent-encode the fingerprint
#[utoipa::path(delete, path = "/v1/people/{person}/keys/{fingerprint}", params(Force), responses((status = 204)))]
async fn unregister_key(
    State(app): State<App>,
    actor: Actor,
    Path((person, fingerprint)): Path<(String, String)>,
    Query(Force { force }): Query<Force>,
) -> Done {
    app.unregister_key(&actor, &person, &fingerprint, force == Some(true)).await.map(done)
}

/// List groups
#[utoipa::path(get, path = "/v1/groups", params(Paging), responses((status = 200, body = Listing<Group>)))]
async fn list_groups(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Paging>,
) -> Reply<Listing<Group>> {
    app.groups(&actor, query).await.map(Json)
}

/// Create a group
#[utoipa::path(post, path = "/v1/groups", responses((status = 201, body = Group)))]
async fn create_group(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<CreateGroup>,
) -> Created<Group> {
    app.create_group(&actor, body).await.map(created)
}

/// Show a group
#[utoipa::path(get, path = "/v1/groups/{group}", responses((status = 200, body = Group)))]
async fn show_group(
    State(app): State<App>,
    actor: Actor,
    Path(group): Path<String>,
) -> Reply<Group> {
    app.group(&actor, &group).await.map(Json)
}

/// Add and remove members
#[utoipa::path(patch, path = "/v1/groups/{group}", responses((status = 200, body = Group)))]
async fn change_members(
    State(app): State<App>,
    actor: Actor,
    Path(group): Path<String>,
    Json(body): Json<ChangeMembers>,
) -> Reply<Group> {
    app.change_members(&actor, &group, body).await.map(Json)
}

/// Remove a group, with its grants and roles
#[utoipa::path(delete, path = "/v1/groups/{group}", responses((status = 204)))]
async fn remove_group(State(app): State<App>, actor: Actor, Path(group): Path<String>) -> Done {
    app.remove_group(&actor, &group).await.map(done)
}
