//! Bots. Only admins create and remove them, since a bot can have access in any cluster.

pub mod sql;

use keyvouch_api::bots::{Bot, BotGrant, CreateBot};
use keyvouch_api::made::Made;

use crate::access::effects::{Subjects, Watched};
use crate::near_miss::{Kind, missing};
use crate::prelude::*;

impl Service {
    pub async fn bots(&self, actor: &Actor, paging: Paging) -> Result<Listing<Bot>> {
        let (mut db, among) = self.view_clusters(actor, None).await?;
        let mut listing = db.bots(Window::of(paging)?).await?;
        for bot in &mut listing.items {
            add_holdings(&mut db, actor, &among, bot).await?;
        }
        Ok(listing)
    }

    pub async fn bot(&self, actor: &Actor, name: &str) -> Result<Bot> {
        let (mut db, among) = self.view_clusters(actor, None).await?;
        let mut bot = find(&mut db, name).await?;
        add_holdings(&mut db, actor, &among, &mut bot).await?;
        Ok(bot)
    }
}

impl Change for CreateBot {
    type Outcome = Bot;

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Bot> {
        let Self { name } = self;
        if let Some(name) = write.db.bot_in_any_case(&name).await? {
            return Err(Error::exists(format!("the bot {name}"), "bot show"));
        }
        write.db.insert_bot(&name, &write.origin).await?;
        let bot = find(&mut write.db, name.as_str()).await?;
        write.record(None, Event::BotCreated { bot: name }).await?;
        Ok(bot)
    }
}

/// Removes a bot with its roles, grants and tokens, and ends its connections.
#[derive(Clone)]
pub struct RemoveBot<'a>(pub &'a str);

impl Change for RemoveBot<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(name) = self;
        let Bot { name, owner, .. } = find(&mut write.db, name).await?;
        write.warn_if_owned(&owner, format_args!("the bot {name}"));
        write.require_remaining_admin().await?;
        let ended = write.remove_bot(&name).await?;
        write.record(None, Event::BotRemoved { bot: name, ended }).await
    }
}

impl Watched for RemoveBot<'_> {
    async fn subjects(&self, _: &mut Db) -> Result<Subjects> {
        Ok(Subjects::of_requesters())
    }
}

impl Write<'_> {
    /// Removes the bot, and returns the credentials that were deleted with it.
    pub(crate) async fn remove_bot(&mut self, name: &Name) -> Result<Vec<Made>> {
        let credentials = self.db.credentials_of_bot(name).await?;
        self.end_credentials(&credentials).await?;
        self.db.delete_bot(name).await?;
        Ok(credentials)
    }
}

pub(crate) async fn find(db: &mut Db, name: &str) -> Result<Bot> {
    match db.bot(name).await? {
        Some(found) => Ok(found),
        None => Err(missing(db, Kind::Bot, name).await),
    }
}

async fn add_holdings(db: &mut Db, actor: &Actor, among: &[Name], bot: &mut Bot) -> Result<()> {
    let may_view = |cluster: &Option<Name>| actor.may(Action::view(cluster));
    bot.roles = db.roles_of_bot(&bot.name).await?;
    bot.roles.retain(|held| may_view(&held.cluster));
    bot.tokens = db.credentials_of_bot(&bot.name).await?;
    bot.tokens.retain(|made| made.is_live(db.now) && may_view(&made.cluster));
    bot.trusts = db.trusts_of_bot(&bot.name).await?;
    for cluster in among {
        let grants = db.team_grants_of_bot(cluster, &bot.name).await?;
        bot.grants
            .extend(grants.into_iter().map(|grant| BotGrant { cluster: cluster.clone(), grant }));
    }
    Ok(())
}
