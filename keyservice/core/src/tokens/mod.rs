//! API tokens. A person's token has at most the person's roles, and a bot's token has the bot's.

pub mod sql;

use keylist::Digest;
use keyvouch_api::bots::GiveToBot;
use keyvouch_api::made::Made;
use keyvouch_api::roles::{CreateToken, NewToken, RotateToken, RotatedToken, Token, TokenAndMade};

use crate::access::effects::{Subjects, Watched};
use crate::audit::event::NewCredential;
use crate::auth::HOST;
use crate::auth::permissions::Permissions;
use crate::db::{Origin, WithMaker};
use crate::grants::rules::lifetime;
use crate::prelude::*;
use crate::roles::check_scope;
use crate::{bots, secret};

impl Service {
    pub async fn tokens(&self, actor: &Actor, paging: Paging) -> Result<Listing<Token>> {
        let scope = actor.view_scope()?;
        let mut db = self.store.read().await?;
        let Listing { items: rows, next } =
            db.tokens(scope.as_deref(), Window::of(paging)?).await?;
        let mut items = Vec::new();
        for row in rows {
            items.push(describe(&mut db, row).await?);
        }
        Ok(Listing { items, next })
    }

    pub async fn token(&self, actor: &Actor, id: &str) -> Result<TokenAndMade> {
        actor.authorize(Action::ViewAnyCluster)?;
        let mut db = self.store.read().await?;
        let details = find(&mut db, id).await?;
        actor.authorize(Action::view(&details.cluster))?;
        let mut made = db.credentials_under(std::slice::from_ref(&details.id)).await?;
        made.retain(|made| made.is_live(db.now));
        Ok(TokenAndMade { details, made })
    }
}

impl Watched for CreateToken {
    async fn subjects(&self, _: &mut Db) -> Result<Subjects> {
        Ok(Subjects::of_requesters())
    }
}

impl Change for CreateToken {
    type Outcome = NewToken;

    fn action(&self) -> Action<'_> {
        match (self.role, &self.bot, &self.cluster) {
            (Some(role), None, cluster) => Action::hand_out(role, cluster),
            // Needs an admin, since the token gains every role that the bot is given later.
            (None, Some(_), None) => Action::ManageBots,
            _ => Action::OperateAnyCluster,
        }
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<NewToken> {
        let Self { name, role, bot, cluster, ttl } = self;
        match (role, &bot, &cluster) {
            (Some(role), None, _) => check_scope(&mut write.db, role, &cluster).await?,
            (None, Some(_), None) => {}
            _ => {
                return Err(Error::invalid("role", "give `role`, or else `bot` with no `cluster`")
                    .hint("a bot gets its roles from `keyvouch role add`"));
            }
        }
        let mut origin = write.seen_by();
        if let Some(bot) = &bot {
            bots::find(&mut write.db, bot.as_str()).await?;
            // A bot's token outlives the token that created it, unless both are the same bot's.
            origin.token.take_if(|_| write.actor.permissions.bot.as_ref() != Some(bot));
        }
        if origin.token.is_some() && write.actor.permissions.depth >= limits::TOKEN_CHAIN {
            return Err(Error::conflict(format!(
                "this token is the last of {} that were each made by the one before",
                limits::TOKEN_CHAIN
            ))
            .hint("replace it with `keyvouch token rotate`"));
        }
        let asked = ttl.map(|ttl| lifetime("ttl", ttl)).transpose()?.map(|ttl| origin.at + ttl);
        // A token must not outlive the token that creates it. A sign-in's expiry is no limit.
        let own = write.actor.credential.as_ref().and_then(|own| own.expires_at);
        let own = own.filter(|_| origin.token.is_some());
        let new = Token {
            id: secret::id("t"),
            name,
            role,
            cluster,
            bot,
            person: None,
            workload: None,
            holds: Vec::new(),
            stopped: None,
            expires_at: asked.into_iter().chain(own).min(),
            created_at: origin.at,
            created_by: origin.by.clone(),
        };
        let token = secret::token("kva");
        write.db.insert_token(&new, Digest::of(&token), &origin).await?;
        let details = find(&mut write.db, new.id.as_str()).await?;
        let new = NewCredential::new(details.clone(), Digest::of(&token), &origin);
        write.record(details.cluster.as_ref(), Event::TokenCreated(new)).await?;
        Ok(NewToken { details, token })
    }
}

/// Hands a token over to a bot: it gets the bot's roles and grants, and keeps its secret.
#[derive(Clone)]
pub struct GiveTokenToBot<'a>(pub &'a str, pub GiveToBot);

impl Change for GiveTokenToBot<'_> {
    type Outcome = Token;

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Token> {
        let Self(id, GiveToBot { bot }) = self;
        let before = find(&mut write.db, id).await?;
        bots::find(&mut write.db, bot.as_str()).await?;
        refuse_host_token(&before)?;
        if before.workload.is_some() {
            return Err(Error::conflict("this token is a job's")
                .hint("give the other bot a trust of its own"));
        }
        if before.role.is_none() && before.bot.as_ref() == Some(&bot) {
            return Ok(before);
        }
        write.require_remaining_admin().await?;
        write.db.give_token_to_bot(&before.id, &bot).await?;
        let token = find(&mut write.db, id).await?;
        let event = Event::TokenGivenToBot { id: token.id.clone(), bot, before };
        write.record(None, event).await?;
        Ok(token)
    }
}

/// Gives a token a new secret. Unless `keep_made` is set, the credentials that the token created
/// end too, since a thief of the old secret may have created them.
#[derive(Clone)]
pub struct ReplaceSecret<'a>(pub &'a str, pub RotateToken);

impl Actor {
    /// Fails unless the actor may learn a new secret of this token.
    pub fn may_rotate(&self, token: &Token) -> Result<()> {
        match &token.person {
            _ if self.token() == Some(&token.id) => Ok(()),
            Some(person) if self.is(person.as_str()) => Ok(()),
            Some(person) => {
                let cause =
                    format!("the token is {person}'s, and nobody else may learn its secret");
                Err(Error::forbidden(cause).hint("remove it, or give it to a bot first"))
            }
            None => self.authorize(Action::ManageBots),
        }
    }
}

impl Change for ReplaceSecret<'_> {
    type Outcome = RotatedToken;
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::RotateToken(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<RotatedToken> {
        let Self(id, request) = self;

        let details = find(&mut write.db, id).await?;
        write.actor.may_rotate(&details)?;
        let is_itself = write.actor.token() == Some(&details.id);
        if let Some(person) = details.person.as_ref().filter(|_| !is_itself) {
            write.check_sign_in_key(person).await?;
        }
        refuse_host_token(&details)?;
        if let Some(why) = &details.stopped {
            return Err(Error::conflict(format!("the token is stopped, since {why}"))
                .hint(format!("first give it to a bot with `keyvouch token set {id} --bot BOT`")));
        }
        write.require_remaining_admin().await?;
        let token = secret::token("kva");
        let keep_made = request.keep_made == Some(true);
        let ended = write.replace_secret(&details.id, Digest::of(&token), keep_made).await?;
        let seen_by = write.seen_by();
        write.db.set_token_seen_by(&details.id, &seen_by).await?;
        let event = Event::TokenRotated {
            id: details.id.clone(),
            digest: Digest::of(&token),
            keep_made,
            ended: ended.clone(),
            by: seen_by.author(),
        };
        write.record(details.cluster.as_ref(), event).await?;
        Ok(RotatedToken { new: NewToken { details, token }, ended })
    }
}

/// Removes a token, and the tokens, join tokens, invitations and short grants that it created.
#[derive(Clone)]
pub struct RemoveToken<'a>(pub &'a str);

impl Change for RemoveToken<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::OperateAnyCluster
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(id) = self;

        let details = find(&mut write.db, id).await?;
        write.actor.authorize(Action::end(&details))?;
        write.require_remaining_admin().await?;
        let made = write.end_tokens(std::slice::from_ref(&details.id)).await?;
        let cluster = details.cluster.clone();
        write.record(cluster.as_ref(), Event::TokenRemoved { token: details, made }).await
    }
}

impl Write<'_> {
    /// Deletes the tokens and the credentials that they created. Returns the unexpired credentials.
    pub(crate) async fn end_tokens(&mut self, ids: &[Name]) -> Result<Vec<Made>> {
        let made = self.end_made_by_tokens(ids).await?;
        self.db.delete_credentials(ids).await?;
        Ok(made)
    }

    /// Sets a token's secret. Unless `keep_made`, deletes and returns the credentials it created.
    pub(crate) async fn replace_secret(
        &mut self,
        id: &Name,
        secret: Digest,
        keep_made: bool,
    ) -> Result<Vec<Made>> {
        self.db.replace_token_secret(id, secret).await?;
        if keep_made {
            Ok(Vec::new())
        } else {
            self.end_made_by_tokens(std::slice::from_ref(id)).await
        }
    }

    /// Returns this write's origin, naming the person who will see a new secret, even if they act
    /// through a bot's token. Revoking that person can then report the secret as exposed.
    fn seen_by(&self) -> Origin {
        Origin { person: self.actor.by.0.clone(), ..self.origin.clone() }
    }
}

fn refuse_host_token(token: &Token) -> Result<()> {
    if token.created_by == HOST {
        return Err(Error::conflict("this is the data directory's admin token")
            .hint("replace it with `keyvouch token reset-admin` on the service's host"));
    }
    Ok(())
}

pub(crate) async fn find(db: &mut Db, id: &str) -> Result<Token> {
    let missing = || Error::not_found("token with the id", id, "token list");
    let row = db.token(id).await?.ok_or_else(missing)?;
    describe(db, row).await
}

/// Fills in the token's owner and current roles, or the reason why the token no longer works.
async fn describe(db: &mut Db, row: WithMaker<Token>) -> Result<Token> {
    Ok(match Permissions::of_token(db, &row).await? {
        Ok(Permissions { roles, person, bot, .. }) => Token { holds: roles, person, bot, ..row.0 },
        Err(why) => Token { stopped: Some(why.to_string()), person: row.1.person, ..row.0 },
    })
}

impl Watched for RemoveToken<'_> {
    async fn subjects(&self, _: &mut Db) -> Result<Subjects> {
        Ok(Subjects::of_requesters())
    }
}
