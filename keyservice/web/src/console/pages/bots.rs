//! The list of bots and issuers, and a bot's page.

use keyvouch_api::bots::Bot;
use keyvouch_api::workloads::Issuer;
use keyvouch_api::{Paging, limits};

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "team/bots.html")]
struct BotsPage<'a> {
    req: &'a ConsoleRequest,
    bots: Listing<Bot>,
    issuers: Vec<Issuer>,
}

pub async fn list(req: ConsoleRequest) -> PageResult {
    let bots = req.app.bots(&req.actor, req.input.paging()?).await?;
    let all = Paging { limit: Some(limits::PAGE), after: None };
    let issuers = req.app.issuers(&req.actor, all).await?.items;
    req.show("Bots", BotsPage { req: &req, bots, issuers })
}

#[derive(Template)]
#[template(path = "bot.html")]
struct BotPage<'a> {
    req: &'a ConsoleRequest,
    bot: &'a Bot,
    facts: Facts,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    let bot = req.app.bot(&req.actor, req.input.text("bot")).await?;
    let facts =
        Facts::default().roles(&bot.roles).bots_grants(&bot).maybe("Owner", bot.owner.as_ref());
    req.show(&bot.name, BotPage { req: &req, bot: &bot, facts })
}
