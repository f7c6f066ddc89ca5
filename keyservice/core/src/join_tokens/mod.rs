//! Making and withdrawing join tokens.

pub mod sql;

use keylist::{Digest, Labels, Span, join};
use keyvouch_api::bots::GiveToBot;
use keyvouch_api::join_tokens::{CreateJoinToken, JoinToken, NewJoinToken};
use keyvouch_api::roles::Role;

use crate::audit::event::NewCredential;
use crate::auth::permissions::why_stopped;
use crate::db::WithMaker;
use crate::grants::rules::lifetime;
use crate::prelude::*;
use crate::{bots, secret};

const TTL: Span = Span::from_secs(24 * 3600);

impl Service {
    pub async fn join_tokens(
        &self,
        actor: &Actor,
        cluster: &str,
        paging: Paging,
    ) -> Result<Listing<JoinToken>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let Listing { items: rows, next } =
            db.join_tokens(&cluster.name, Window::of(paging)?).await?;
        let mut items = Vec::new();
        for row in rows {
            items.push(describe(&mut db, &cluster.name, row).await?);
        }
        Ok(Listing { items, next })
    }

    pub async fn join_token(&self, actor: &Actor, cluster: &str, id: &str) -> Result<JoinToken> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        find(&mut db, &cluster, id).await
    }

    /// Creates a join token: a secret and the service's pin. Also returns the digest to store.
    pub(crate) fn pinned_token(&self) -> (join::JoinToken, Digest) {
        let secret = secret::random();
        (join::JoinToken { secret, pin: self.pin() }, Digest::of(Digest(secret).to_string()))
    }

    pub(crate) fn pin(&self) -> keylist::trust::Root {
        let mut pin = self.keyring().trust.latest().clone();
        pin.tls.retain(|_| self.endpoints.own_tls);
        pin
    }
}

#[derive(Clone)]
pub struct MakeJoinToken<'a>(pub &'a str, pub CreateJoinToken);

impl Change for MakeJoinToken<'_> {
    type Outcome = NewJoinToken;

    fn action(&self) -> Action<'_> {
        Action::ManageJoinTokens(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<NewJoinToken> {
        let Self(cluster, request) = self;
        let cluster = write.cluster(cluster).await?;
        let mut labels = request.labels.filter(|labels| !labels.is_empty());
        let mut uses = request.uses;
        if uses == Some(0) {
            return Err(
                Error::invalid("uses", "must be 1 or more").hint("leave it out for any number")
            );
        }
        if let Some(name) = &request.replace {
            let node = write.db.active_node(&cluster.name, name.as_str()).await?;
            let node = node.ok_or_else(|| {
                Error::invalid("replace", format!("there is no node {name}")).hint("leave it out")
            })?;
            // Default to one use, or anyone who finds the token could replace the node again.
            uses = uses.or(Some(1));
            labels = labels.or(Some(node.labels));
        }
        let join_token = JoinToken {
            id: secret::id("j"),
            labels: checked(labels.unwrap_or_default())?,
            expires_at: write.origin.at + lifetime("ttl", request.ttl.unwrap_or(TTL))?,
            uses,
            used: 0,
            ephemeral: request.ephemeral.unwrap_or_default(),
            replace: request.replace,
            bot: None,
            stopped: None,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
        };
        let (token, digest) = write.service.pinned_token();
        write.db.insert_join_token(&cluster.name, &join_token, digest, &write.origin).await?;
        let new = NewCredential::new(join_token.clone(), digest, &write.origin);
        write.record(Some(&cluster.name), Event::JoinTokenCreated(new)).await?;
        Ok(NewJoinToken {
            join_token,
            token: token.to_string(),
            urls: write.service.endpoints.urls.clone(),
        })
    }
}

/// Gives a join token to a bot. It then works while the bot, not its creator, is an operator.
#[derive(Clone)]
pub struct GiveJoinTokenToBot<'a>(pub &'a str, pub &'a str, pub GiveToBot);

impl Change for GiveJoinTokenToBot<'_> {
    type Outcome = JoinToken;

    fn action(&self) -> Action<'_> {
        Action::GiveJoinTokenToBot(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<JoinToken> {
        let Self(cluster, id, GiveToBot { bot }) = self;
        let cluster = write.cluster(cluster).await?;
        let before = find(&mut write.db, &cluster, id).await?;
        bots::find(&mut write.db, bot.as_str()).await?;
        write.db.give_join_token_to_bot(&before.id, &bot).await?;
        let token = find(&mut write.db, &cluster, id).await?;
        if token.stopped.is_some() {
            let name = &cluster.name;
            let fix = format!("keyvouch role add operator --bot {bot} --cluster {name}");
            let error = Error::conflict(format!("{bot} is no operator of {name}")).field("bot");
            return Err(error.hint(format!("first run `{fix}`")));
        }
        if before.bot != token.bot {
            let event = Event::JoinTokenGivenToBot { id: before.id, bot };
            write.record(Some(&cluster.name), event).await?;
        }
        Ok(token)
    }
}

/// Removes a join token. Nodes that enrolled with it stay.
#[derive(Clone)]
pub struct RemoveJoinToken<'a>(pub &'a str, pub &'a str);

impl Change for RemoveJoinToken<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageJoinTokens(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(cluster, id) = self;
        let cluster = write.cluster(cluster).await?;
        let token = find(&mut write.db, &cluster, id).await?;
        write.db.delete_join_token(&token.id).await?;
        write.record(Some(&cluster.name), Event::JoinTokenRemoved { id: token.id }).await
    }
}

pub(crate) fn checked(labels: Labels) -> Result<Labels> {
    let most = keylist::limits::LABELS;
    if labels.len() > most {
        return Err(
            Error::invalid("labels", format!("a node can have {most} at most")).hint("drop some")
        );
    }
    Ok(labels)
}

async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<JoinToken> {
    let listed_by = format!("join-token list {}", cluster.name);
    let row = db.join_token(&cluster.name, id).await?;
    let row = row.ok_or_else(|| Error::not_found("join token with the id", id, &listed_by))?;
    describe(db, &cluster.name, row).await
}

/// Fills in the token's `stopped`. It works only while its maker is an operator of the cluster.
pub(crate) async fn describe(
    db: &mut Db,
    cluster: &Name,
    WithMaker(token, maker): WithMaker<JoinToken>,
) -> Result<JoinToken> {
    Ok(JoinToken {
        stopped: why_stopped(db, &maker, Role::Operator, Some(cluster.as_str())).await?,
        ..token
    })
}
