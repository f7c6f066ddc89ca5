//! The lists of groups, roles, invitations and tokens, and a group's page.

use keyvouch_api::Paging;
use keyvouch_api::people::{Group, Person, PersonFilter};
use keyvouch_api::roles::{RoleBinding, Token};
use keyvouch_api::sign_ins::Invitation;
use keyvouch_core::groups::HeldGrant;

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "team/groups.html")]
struct GroupsPage<'a> {
    req: &'a ConsoleRequest,
    groups: Listing<Group>,
}

pub async fn groups(req: ConsoleRequest) -> PageResult {
    let groups = req.app.groups(&req.actor, req.input.paging()?).await?;
    req.show("Groups", GroupsPage { req: &req, groups })
}

fn decider(group: &Group) -> String {
    match (&group.from_provider, &group.scim_id, &group.owner) {
        (Some(value), ..) => format!("the identity provider's {value}"),
        (_, Some(_), _) => "SCIM".into(),
        (.., Some(owner)) => format!("the files of {owner}"),
        _ => "admins".into(),
    }
}

#[derive(Template)]
#[template(path = "group.html")]
struct GroupPage<'a> {
    req: &'a ConsoleRequest,
    group: &'a Group,
    members: Listing<Person>,
    grants: Vec<HeldGrant>,
    roles: Vec<RoleBinding>,
}

pub async fn group(req: ConsoleRequest) -> PageResult {
    let ConsoleRequest { app, actor, input, .. } = &req;
    let group = app.group(actor, input.text("group")).await?;
    let Paging { limit, after } = input.paging()?;
    let members =
        app.people(actor, PersonFilter { group: Some(group.name.clone()), limit, after }).await?;
    let (grants, roles) = app.group_holdings(actor, &group.name).await?;
    req.show(&group.name, GroupPage { req: &req, group: &group, members, grants, roles })
}

#[derive(Template)]
#[template(path = "team/roles.html")]
struct RolesPage<'a> {
    req: &'a ConsoleRequest,
    roles: Listing<RoleBinding>,
}

pub async fn roles(req: ConsoleRequest) -> PageResult {
    let roles = req.app.role_bindings(&req.actor, req.input.paging()?).await?;
    req.show("Roles", RolesPage { req: &req, roles })
}

#[derive(Template)]
#[template(path = "team/invitations.html")]
struct InvitationsPage<'a> {
    req: &'a ConsoleRequest,
    invitations: Listing<Invitation>,
}

pub async fn invitations(req: ConsoleRequest) -> PageResult {
    let invitations = req.app.invitations(&req.actor, req.input.paging()?).await?;
    req.show("Invitations", InvitationsPage { req: &req, invitations })
}

#[derive(Template)]
#[template(path = "team/tokens.html")]
struct TokensPage<'a> {
    req: &'a ConsoleRequest,
    tokens: Listing<Token>,
}

pub async fn tokens(req: ConsoleRequest) -> PageResult {
    let tokens = req.app.tokens(&req.actor, req.input.paging()?).await?;
    req.show("Tokens", TokensPage { req: &req, tokens })
}
