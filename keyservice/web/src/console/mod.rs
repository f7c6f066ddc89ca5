//! The web console. Its pages call the same operations as the API, as the signed-in user. The
//! templates are in `templates/`, beside `src/`.

mod actions;
mod assets;
mod drawings;
mod field;
mod guard;
mod input;
mod pages;
mod paths;
mod proving;
mod show;
mod sign_in;
mod visit;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::Redirect;
use axum::routing::{MethodRouter, get};
use keyvouch_core::error::{Code, Error};

use self::actions::{action, granting, registering, removing, revoking, setting_up};
use self::assets::{ICON, SCRIPT, STYLE};
use self::pages::{audit, cluster, grant, key, node, overview, people, revocations, search};
use self::visit::{page, posted};
use crate::app::App;

pub fn pages() -> Router<App> {
    let missing = async |_| {
        Err(Error::new(Code::NotFound, "there is no such page").hint("check the address"))
    };
    let routes = [
        ("/", get(Redirect::to(paths::HOME))),
        ("/console/", get(Redirect::to(paths::HOME))),
        ("/console/assets/console.css", asset("text/css; charset=utf-8", STYLE)),
        ("/console/assets/console.js", asset("text/javascript; charset=utf-8", SCRIPT)),
        ("/console/assets/icon.svg", asset("image/svg+xml", ICON)),
        ("/console/link/{secret}", get(sign_in::follow_link)),
        ("/console/sign-in", get(sign_in::open).post(sign_in::submit)),
        ("/console/sign-out", posted(sign_in::sign_out)),
        ("/console", page(overview::show)),
        ("/console/search", page(search::show).merge(posted(search::submit))),
        ("/console/audit", page(audit::show)),
        ("/console/new-cluster", action::<setting_up::CreateCluster>()),
        ("/console/clusters/{cluster}", page(cluster::nodes)),
        ("/console/clusters/{cluster}/access", page(cluster::access)),
        ("/console/clusters/{cluster}/keys", page(cluster::keys)),
        ("/console/clusters/{cluster}/grants", page(cluster::grants)),
        ("/console/clusters/{cluster}/logins", page(cluster::logins)),
        ("/console/clusters/{cluster}/drift", page(cluster::drift)),
        ("/console/clusters/{cluster}/join-tokens", page(cluster::join_tokens)),
        ("/console/clusters/{cluster}/add-key", action::<granting::AddKey>()),
        ("/console/clusters/{cluster}/add-grant", action::<granting::AddGrant>()),
        ("/console/clusters/{cluster}/add-nodes", action::<setting_up::CreateJoinToken>()),
        ("/console/clusters/{cluster}/grants/{id}", page(grant::show)),
        ("/console/clusters/{cluster}/grants/{id}/remove", action::<removing::Grant>()),
        ("/console/clusters/{cluster}/join-tokens/{id}/remove", action::<removing::JoinToken>()),
        ("/console/clusters/{cluster}/nodes/{node}", page(node::show).merge(posted(node::explain))),
        ("/console/clusters/{cluster}/nodes/{node}/remove", action::<removing::Node>()),
        ("/console/keys/{fingerprint}", page(key::show)),
        ("/console/me", page(people::own)),
        ("/console/invite", action::<setting_up::Invite>()),
        ("/console/bots", page(people::bots)),
        ("/console/people", page(people::list)),
        ("/console/people/{person}", page(people::show)),
        ("/console/people/{person}/add-key", action::<registering::Register>()),
        ("/console/people/{person}/keys/{fingerprint}/remove", action::<registering::Unregister>()),
        ("/console/people/{person}/offboard", action::<revoking::Offboard>()),
        ("/console/revoke", action::<revoking::RevokeKey>()),
        ("/console/revocations", page(revocations::list)),
        ("/console/revocations/{id}", page(revocations::receipt)),
        ("/console/{*missing}", page(missing)),
    ];
    let add = |router: Router<App>, (path, methods)| router.route(path, methods);
    let router = routes.into_iter().fold(Router::new(), add);
    router.layer(axum::middleware::map_response(guard::add_security_headers))
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<App> {
    get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=86400")], text))
}
