//! REST routes for issuers, and for the trusts and join rules that admit their tokens.

use keyvouch_api::workloads::{
    AddIssuer, AddJoinRule, AddTrust, Issuer, JoinRule, SetIssuerKeys, Trust,
};
use keyvouch_core::workloads::issuers::{RemoveIssuer, ReplaceIssuerKeys};
use keyvouch_core::workloads::join_rules::{MakeJoinRule, RemoveJoinRule};
use keyvouch_core::workloads::trusts::{RemoveTrust, TrustIssuer};

use super::*;

pub fn routes() -> Routes {
    routes![
        list_issuers,
        add_issuer,
        show_issuer,
        set_issuer_keys,
        remove_issuer,
        list_trusts,
        add_trust,
        remove_trust,
        list_join_rules,
        add_join_rule,
        remove_join_rule
    ]
}

/// List issuers
#[utoipa::path(get, path = "/v1/issuers", params(Paging), responses((status = 200, body = Listing<Issuer>)))]
async fn list_issuers(api: Api, Query(query): Query<Paging>) -> Reply<Listing<Issuer>> {
    Ok(Json(api.app.issuers(&api.caller, query).await?))
}

/// Add a platform whose tokens the service can verify
#[utoipa::path(post, path = "/v1/issuers", responses((status = 201, body = Issuer)))]
async fn add_issuer(api: Api, Json(body): Json<AddIssuer>) -> Created<Issuer> {
    Ok(created(api.run(body).await?))
}

/// Show an issuer
#[utoipa::path(get, path = "/v1/issuers/{issuer}", responses((status = 200, body = Issuer)))]
async fn show_issuer(api: Api, Path(issuer): Path<String>) -> Reply<Issuer> {
    Ok(Json(api.app.issuer(&api.caller, &issuer).await?))
}

/// Replace an issuer's keys, or how they are discovered
#[utoipa::path(put, path = "/v1/issuers/{issuer}/keys", responses((status = 200, body = Issuer)))]
async fn set_issuer_keys(
    api: Api,
    Path(issuer): Path<String>,
    Json(body): Json<SetIssuerKeys>,
) -> Reply<Issuer> {
    Ok(Json(api.run(ReplaceIssuerKeys(&issuer, body)).await?))
}

/// Remove an issuer, with its trusts and join rules
#[utoipa::path(delete, path = "/v1/issuers/{issuer}", responses((status = 204)))]
async fn remove_issuer(api: Api, Path(issuer): Path<String>) -> Empty {
    no_content(api.run(RemoveIssuer(&issuer)).await)
}

/// List a bot's trusts
#[utoipa::path(get, path = "/v1/bots/{bot}/trusts", params(Paging), responses((status = 200, body = Listing<Trust>)))]
async fn list_trusts(
    api: Api,
    Path(bot): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<Trust>> {
    Ok(Json(api.app.trusts(&api.caller, &bot, paging).await?))
}

/// Let an issuer's tokens with these claims sign in as the bot
#[utoipa::path(post, path = "/v1/bots/{bot}/trusts", responses((status = 201, body = Trust), (status = 200, body = Trust)))]
async fn add_trust(
    api: Api,
    Path(bot): Path<String>,
    Json(body): Json<AddTrust>,
) -> Created<Trust> {
    let (trust, is_new) = api.run(TrustIssuer(&bot, body)).await?;
    Ok(created_if(is_new, trust))
}

/// Remove a trust, and end the tokens and connections of the jobs that used it
#[utoipa::path(delete, path = "/v1/bots/{bot}/trusts/{id}", responses((status = 204)))]
async fn remove_trust(api: Api, Path((bot, id)): Path<(String, String)>) -> Empty {
    no_content(api.run(RemoveTrust(&bot, &id)).await)
}

/// List a cluster's join rules
#[utoipa::path(get, path = "/v1/clusters/{cluster}/join-rules", params(Paging), responses((status = 200, body = Listing<JoinRule>)))]
async fn list_join_rules(
    api: Api,
    Path(cluster): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<JoinRule>> {
    Ok(Json(api.app.join_rules(&api.caller, &cluster, paging).await?))
}

/// Let an issuer's tokens with these claims enrol nodes
#[utoipa::path(post, path = "/v1/clusters/{cluster}/join-rules", responses((status = 201, body = JoinRule)))]
async fn add_join_rule(
    api: Api,
    Path(cluster): Path<String>,
    Json(body): Json<AddJoinRule>,
) -> Created<JoinRule> {
    Ok(created(api.run(MakeJoinRule(&cluster, body)).await?))
}

/// Remove a join rule. Its nodes stay
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/join-rules/{id}", responses((status = 204)))]
async fn remove_join_rule(api: Api, Path((cluster, id)): Path<(String, String)>) -> Empty {
    no_content(api.run(RemoveJoinRule(&cluster, &id)).await)
}
