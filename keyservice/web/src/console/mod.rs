//! The web console. Its pages call the same operations as the API, as the signed-in user. The
//! templates are in `templates/`, beside `src/`.

mod actions;
mod assets;
pub mod charts;
mod facts;
mod field;
mod input;
mod key_proof;
mod pages;
mod paths;
mod prelude;
mod request;
mod security;
pub mod show;
mod sign_in;
mod sign_on;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::Redirect;
use axum::routing::{MethodRouter, get};
use keyvouch_core::error::{Code, Error};

use self::actions::action;
use self::actions::create::{ClusterForm, InvitationForm, JoinTokenForm};
use self::actions::edit::{EditGrantForm, RenameNodeForm};
use self::actions::grant::{AddGrantForm, AddKeyForm};
use self::actions::people::{MembershipForm, PersonExpiryForm, RenamePersonForm, RoleForm};
use self::actions::person_keys::{RegisterKeyForm, UnregisterKeyForm};
use self::actions::remove::{RemoveGrantForm, RemoveJoinTokenForm, RemoveNodeForm};
use self::actions::revoke::{OffboardForm, RevokeKeyForm};
use self::actions::sso::{ConfirmRefusalsForm, DismissRefusalsForm, RemoveSsoForm, SsoForm};
use self::assets::{ICON, SCRIPT, STYLE};
use self::pages::{
    audit, cluster, explain, grant, key, node, overview, people, requests, review, revocations,
    search, sso, webhooks,
};
use self::request::{ConsoleRequest, PageResult, page, posted};
use crate::app::App;

pub(crate) fn pages() -> Router<App> {
    let routes = [
        ("/", get(Redirect::to(paths::HOME))),
        ("/console/", get(Redirect::to(paths::HOME))),
        ("/console/assets/console.css", asset("text/css; charset=utf-8", STYLE)),
        ("/console/assets/console.js", asset("text/javascript; charset=utf-8", SCRIPT)),
        ("/console/assets/icon.svg", asset("image/svg+xml", ICON)),
        ("/console/link/{secret}", get(sign_in::follow_link)),
        ("/console/sign-in", get(sign_in::open).post(sign_in::submit)),
        ("/console/sign-out", posted(sign_in::sign_out)),
        ("/console/sso/start", get(sign_on::start)),
        ("/console/sso/callback", get(sign_on::callback)),
        ("/console/sso/confirm", get(sign_on::open_code_form).post(sign_on::submit_code)),
        ("/console/sso", page(sso::show)),
        ("/console/sso/set", action::<SsoForm>()),
        ("/console/sso/remove", action::<RemoveSsoForm>()),
        ("/console/sso/refusals/confirm", action::<ConfirmRefusalsForm>()),
        ("/console/sso/refusals/dismiss", action::<DismissRefusalsForm>()),
        ("/console", page(overview::show)),
        ("/console/search", page(search::show).merge(posted(search::submit))),
        ("/console/audit", page(audit::show)),
        ("/console/explain", page(explain::show).merge(posted(explain::submit))),
        ("/console/review", page(review::show)),
        ("/console/review.csv", page(review::download)),
        ("/console/new-cluster", action::<ClusterForm>()),
        ("/console/clusters/{cluster}", page(cluster::nodes)),
        ("/console/clusters/{cluster}/access", page(cluster::access)),
        ("/console/clusters/{cluster}/keys", page(cluster::keys)),
        ("/console/clusters/{cluster}/grants", page(cluster::grants)),
        ("/console/clusters/{cluster}/logins", page(cluster::logins)),
        ("/console/clusters/{cluster}/drift", page(cluster::drift)),
        ("/console/clusters/{cluster}/join-tokens", page(cluster::join_tokens)),
        ("/console/clusters/{cluster}/add-key", action::<AddKeyForm>()),
        ("/console/clusters/{cluster}/add-grant", action::<AddGrantForm>()),
        ("/console/clusters/{cluster}/add-nodes", action::<JoinTokenForm>()),
        ("/console/clusters/{cluster}/grants/{id}", page(grant::show)),
        ("/console/clusters/{cluster}/grants/{id}/change", action::<EditGrantForm>()),
        ("/console/clusters/{cluster}/grants/{id}/remove", action::<RemoveGrantForm>()),
        ("/console/clusters/{cluster}/join-tokens/{id}/remove", action::<RemoveJoinTokenForm>()),
        ("/console/clusters/{cluster}/nodes/{node}", page(node::show).merge(posted(node::explain))),
        ("/console/clusters/{cluster}/nodes/{node}/rename", action::<RenameNodeForm>()),
        ("/console/clusters/{cluster}/nodes/{node}/remove", action::<RemoveNodeForm>()),
        ("/console/keys/{fingerprint}", page(key::show)),
        ("/console/me", page(people::own)),
        ("/console/invite", action::<InvitationForm>()),
        ("/console/bots", page(people::bots)),
        ("/console/people", page(people::list)),
        ("/console/people/{person}", page(people::show)),
        ("/console/people/{person}/add-key", action::<RegisterKeyForm>()),
        ("/console/people/{person}/keys/{fingerprint}/remove", action::<UnregisterKeyForm>()),
        ("/console/people/{person}/rename", action::<RenamePersonForm>()),
        ("/console/people/{person}/expiry", action::<PersonExpiryForm>()),
        ("/console/people/{person}/add-to-group", action::<MembershipForm>()),
        ("/console/people/{person}/add-role", action::<RoleForm>()),
        ("/console/people/{person}/offboard", action::<OffboardForm>()),
        ("/console/requests", page(requests::list)),
        ("/console/requests/{id}", page(requests::show).merge(posted(requests::decide))),
        ("/console/webhooks", page(webhooks::list)),
        ("/console/revoke", action::<RevokeKeyForm>()),
        ("/console/revocations", page(revocations::list)),
        ("/console/revocations/{id}", page(revocations::receipt)),
        ("/console/{*missing}", page(missing)),
    ];
    let add = |router: Router<App>, (path, methods)| router.route(path, methods);
    let router = routes.into_iter().fold(Router::new(), add);
    router.layer(axum::middleware::map_response(security::add_security_headers))
}

async fn missing(_: ConsoleRequest) -> PageResult {
    Err(Error::new(Code::NotFound, "there is no such page").hint("check the address"))
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<App> {
    get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=86400")], text))
}
