//! REST routes for the stream of events, and for webhooks.

use keyvouch_api::events::{AddWebhook, EventFilter, EventPage, NewWebhook, Webhook, WebhookTest};
use keyvouch_core::events::webhooks::RemoveWebhook;

use super::*;

pub fn routes() -> Routes {
    routes![list_events, list_webhooks, add_webhook, show_webhook, test_webhook, remove_webhook]
}

/// Get the next events, oldest first
#[utoipa::path(get, path = "/v1/events", params(EventFilter), responses((status = 200, body = EventPage)))]
async fn list_events(api: Api, Query(query): Query<EventFilter>) -> Reply<EventPage> {
    Ok(Json(api.app.events(&api.caller, query).await?))
}

/// List webhooks
#[utoipa::path(get, path = "/v1/webhooks", params(Paging), responses((status = 200, body = Listing<Webhook>)))]
async fn list_webhooks(api: Api, Query(paging): Query<Paging>) -> Reply<Listing<Webhook>> {
    Ok(Json(api.app.webhooks(&api.caller, paging).await?))
}

/// Deliver events to a URL, from now on
#[utoipa::path(post, path = "/v1/webhooks", responses((status = 201, body = NewWebhook)))]
async fn add_webhook(api: Api, Json(body): Json<AddWebhook>) -> Created<NewWebhook> {
    Ok(created(api.run(body).await?))
}

/// Show a webhook, without its secret
#[utoipa::path(get, path = "/v1/webhooks/{id}", responses((status = 200, body = Webhook)))]
async fn show_webhook(api: Api, Path(id): Path<String>) -> Reply<Webhook> {
    Ok(Json(api.app.webhook(&api.caller, &id).await?))
}

/// Send a test event now, and say how that went
#[utoipa::path(post, path = "/v1/webhooks/{id}/test", responses((status = 200, body = WebhookTest)))]
async fn test_webhook(api: Api, Path(id): Path<String>) -> Reply<WebhookTest> {
    Ok(Json(api.app.test_webhook(&api.caller, &id).await?))
}

/// Remove a webhook
#[utoipa::path(delete, path = "/v1/webhooks/{id}", responses((status = 204)))]
async fn remove_webhook(api: Api, Path(id): Path<String>) -> Empty {
    no_content(api.run(RemoveWebhook(&id)).await)
}
