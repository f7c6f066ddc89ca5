//! The web console. Its pages call the same operations as the API, as the signed-in user. The
//! templates are in `templates/`, beside `src/`.

mod actions;
mod assets;
pub mod charts;
mod done;
mod draft;
mod facts;
mod field;
mod input;
mod key_proof;
mod pages;
mod paths;
mod prelude;
mod request;
mod route;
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
use self::actions::bots::{BotForm, DistrustForm, RemoveBotForm, TrustForm};
use self::actions::create::{ClusterForm, JoinTokenForm};
use self::actions::edit::{EditGrantForm, LabelNodeForm, RenameNodeForm};
use self::actions::grant::{AddGrantForm, AddKeyForm};
use self::actions::groups::{
    AddMembers, GroupForm, MembersForm, RemoveGroupForm, RemoveMember, SetDecider,
};
use self::actions::import::{ImportKeysForm, ImportPeopleForm};
use self::actions::invitations::{InvitationForm, WithdrawInvitationForm};
use self::actions::issuers::{IssuerForm, JoinRuleForm, RemoveIssuerForm, RemoveJoinRuleForm};
use self::actions::people::{MembershipForm, PersonExpiryForm, RenamePersonForm, ResumeForm};
use self::actions::person_keys::{RegisterKeyForm, UnregisterKeyForm};
use self::actions::remove::{RemoveGrantForm, RemoveJoinTokenForm, RemoveNodeForm};
use self::actions::requests::RequestForm;
use self::actions::revoke::{LiftForm, OffboardForm, RevokeKeyForm, StopPersonForm};
use self::actions::roles::{RemoveRoleForm, RoleForm};
use self::actions::settings::{SettingsForm, SshSettingsForm};
use self::actions::sso::{ConfirmRefusalsForm, DismissRefusalsForm, RemoveSsoForm, SsoForm};
use self::actions::tokens::{RemoveTokenForm, RotateTokenForm, TokenForm};
use self::actions::webhooks::{RemoveWebhookForm, TestWebhookForm, WebhookForm};
use self::assets::{ICON, SCRIPT, STYLE};
use self::pages::{
    audit, bots, cluster, explain, grant, key, node, overview, people, requests, review,
    revocations, search, sso, team, webhooks,
};
use self::request::{ConsoleRequest, PageResult};
use self::route::{page, posted};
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
        ("/console/done/{ticket}", get(done::show)),
        ("/console/search", page(search::show).merge(posted(search::submit))),
        ("/console/audit", page(audit::show)),
        ("/console/explain", page(explain::show).merge(posted(explain::submit))),
        ("/console/review", page(review::show)),
        ("/console/review.csv", page(review::download)),
        ("/console/new-cluster", action::<ClusterForm>()),
        ("/console/clusters/{cluster}", page(cluster::nodes)),
        ("/console/clusters/{cluster}/map", page(cluster::map)),
        ("/console/clusters/{cluster}/access", page(cluster::access)),
        ("/console/clusters/{cluster}/keys", page(cluster::keys)),
        ("/console/clusters/{cluster}/grants", page(cluster::grants)),
        ("/console/clusters/{cluster}/logins", page(cluster::logins)),
        ("/console/clusters/{cluster}/drift", page(cluster::drift)),
        ("/console/clusters/{cluster}/join-tokens", page(cluster::join_tokens)),
        ("/console/clusters/{cluster}/settings", page(cluster::settings)),
        ("/console/clusters/{cluster}/settings/change", action::<SettingsForm>()),
        ("/console/clusters/{cluster}/settings/ssh", action::<SshSettingsForm>()),
        ("/console/clusters/{cluster}/import", action::<ImportKeysForm>()),
        ("/console/clusters/{cluster}/add-join-rule", action::<JoinRuleForm>()),
        ("/console/clusters/{cluster}/join-rules/{id}/remove", action::<RemoveJoinRuleForm>()),
        ("/console/clusters/{cluster}/add-key", action::<AddKeyForm>()),
        ("/console/clusters/{cluster}/add-grant", action::<AddGrantForm>()),
        ("/console/clusters/{cluster}/add-nodes", action::<JoinTokenForm>()),
        ("/console/clusters/{cluster}/grants/{id}", page(grant::show)),
        ("/console/clusters/{cluster}/grants/{id}/change", action::<EditGrantForm>()),
        ("/console/clusters/{cluster}/grants/{id}/remove", action::<RemoveGrantForm>()),
        ("/console/clusters/{cluster}/join-tokens/{id}/remove", action::<RemoveJoinTokenForm>()),
        ("/console/clusters/{cluster}/nodes/{node}", page(node::show).merge(posted(node::explain))),
        ("/console/clusters/{cluster}/nodes/{node}/rename", action::<RenameNodeForm>()),
        ("/console/clusters/{cluster}/nodes/{node}/label", action::<LabelNodeForm>()),
        ("/console/clusters/{cluster}/nodes/{node}/remove", action::<RemoveNodeForm>()),
        ("/console/keys/{fingerprint}", page(key::show)),
        ("/console/me", page(people::own)),
        ("/console/invite", action::<InvitationForm>()),
        ("/console/import-people", action::<ImportPeopleForm>()),
        ("/console/invitations", page(team::invitations)),
        ("/console/invitations/{id}/remove", action::<WithdrawInvitationForm>()),
        ("/console/groups", page(team::groups)),
        ("/console/new-group", action::<GroupForm>()),
        ("/console/groups/{group}", page(team::group)),
        ("/console/groups/{group}/add-members", action::<MembersForm<AddMembers>>()),
        ("/console/groups/{group}/members/{person}/remove", action::<MembersForm<RemoveMember>>()),
        ("/console/groups/{group}/set", action::<MembersForm<SetDecider>>()),
        ("/console/groups/{group}/remove", action::<RemoveGroupForm>()),
        ("/console/roles", page(team::roles)),
        ("/console/add-role", action::<RoleForm>()),
        ("/console/roles/{id}/remove", action::<RemoveRoleForm>()),
        ("/console/tokens", page(team::tokens)),
        ("/console/new-token", action::<TokenForm>()),
        ("/console/tokens/{id}/rotate", action::<RotateTokenForm>()),
        ("/console/tokens/{id}/remove", action::<RemoveTokenForm>()),
        ("/console/bots", page(bots::list)),
        ("/console/new-bot", action::<BotForm>()),
        ("/console/bots/{bot}", page(bots::show)),
        ("/console/bots/{bot}/new-token", action::<TokenForm>()),
        ("/console/bots/{bot}/trust", action::<TrustForm>()),
        ("/console/bots/{bot}/trusts/{id}/remove", action::<DistrustForm>()),
        ("/console/bots/{bot}/remove", action::<RemoveBotForm>()),
        ("/console/new-issuer", action::<IssuerForm>()),
        ("/console/issuers/{issuer}/remove", action::<RemoveIssuerForm>()),
        ("/console/people", page(people::list)),
        ("/console/people/{person}", page(people::show)),
        ("/console/people/{person}/add-key", action::<RegisterKeyForm>()),
        ("/console/people/{person}/keys/{fingerprint}/remove", action::<UnregisterKeyForm>()),
        ("/console/people/{person}/rename", action::<RenamePersonForm>()),
        ("/console/people/{person}/expiry", action::<PersonExpiryForm>()),
        ("/console/people/{person}/add-to-group", action::<MembershipForm>()),
        ("/console/people/{person}/offboard", action::<OffboardForm>()),
        ("/console/people/{person}/suspend", action::<StopPersonForm<false>>()),
        ("/console/people/{person}/resume", action::<ResumeForm>()),
        ("/console/people/{person}/remove", action::<StopPersonForm<true>>()),
        ("/console/requests", page(requests::list)),
        ("/console/new-request", action::<RequestForm>()),
        ("/console/requests/{id}", page(requests::show).merge(posted(requests::decide))),
        ("/console/webhooks", page(webhooks::list)),
        ("/console/new-webhook", action::<WebhookForm>()),
        ("/console/webhooks/{id}/test", action::<TestWebhookForm>()),
        ("/console/webhooks/{id}/remove", action::<RemoveWebhookForm>()),
        ("/console/revoke", action::<RevokeKeyForm>()),
        ("/console/revocations", page(revocations::list)),
        ("/console/revocations/{id}", page(revocations::receipt)),
        ("/console/revocations/{id}/lift", action::<LiftForm>()),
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
