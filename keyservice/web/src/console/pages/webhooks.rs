//! The webhooks, and how their deliveries are going.

use keyvouch_api::events::Webhook;

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "webhooks.html")]
struct WebhooksPage<'a> {
    req: &'a ConsoleRequest,
    webhooks: Listing<Webhook>,
}

pub async fn list(req: ConsoleRequest) -> PageResult {
    let webhooks = req.app.webhooks(&req.actor, req.input.paging()?).await?;
    req.show("Webhooks", WebhooksPage { req: &req, webhooks })
}
