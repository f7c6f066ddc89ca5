//! Trusts, by which a job signs in as a bot.

use std::net::IpAddr;

use keylist::{Digest, Span};
use keyvouch_api::roles::{NewToken, Token};
use keyvouch_api::sign_ins::SignIn;
use keyvouch_api::workloads::{AddTrust, Trust};

use super::attest::{Attested, refusal};
use super::{claims, issuers};
use crate::audit::event::NewCredential;
use crate::grants::rules::bounded_lifetime;
use crate::prelude::*;
use crate::{bots, secret, tokens};

const TTL: Span = Span::from_secs(600);
const LONGEST_TTL: Span = Span::from_secs(3600);

/// Its outcome says whether the trust is new.
#[derive(Clone)]
pub struct TrustIssuer<'a>(pub &'a str, pub AddTrust);

impl Change for TrustIssuer<'_> {
    type Outcome = (Trust, bool);

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<(Trust, bool)> {
        let Self(bot, AddTrust { issuer, claims, force }) = self;
        let bot = bots::find(&mut write.db, bot).await?.name;
        claims::check(&claims, &issuers::find(&mut write.db, issuer.as_str()).await?, force)?;
        let others = write.db.trusts_of_bot(&bot).await?;
        if let Some(same) =
            others.iter().find(|old| (&old.issuer, &old.claims) == (&issuer, &claims))
        {
            return Ok((same.clone(), false));
        }
        if others.len() >= limits::RULES {
            return Err(Error::conflict(format!("a bot may have {} trusts", limits::RULES))
                .hint("remove one"));
        }
        let trust = Trust {
            id: secret::id("w"),
            bot,
            issuer,
            claims,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
        };
        write.db.insert_trust(&trust, &write.origin).await?;
        write
            .record(None, Event::TrustAdded { trust: trust.clone(), by: write.origin.author() })
            .await?;
        Ok((trust, true))
    }
}

/// Removes a bot's trust, and ends the tokens and the connections of the jobs that used it.
#[derive(Clone)]
pub struct RemoveTrust<'a>(pub &'a str, pub &'a str);

impl Change for RemoveTrust<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(bot, id) = self;
        let trust = write.db.trust(id).await?.filter(|trust| trust.bot.as_str() == bot);
        let trust = trust.ok_or_else(|| {
            Error::not_found("trust with the id", id, &format!("bot show {bot:.64}"))
        })?;
        write.remove_trust(&trust.id).await?;
        write.record(None, Event::TrustRemoved(trust)).await
    }
}

impl Write<'_> {
    pub(crate) async fn remove_trust(&mut self, id: &Name) -> Result<()> {
        let tokens = self.db.tokens_of_trust(id).await?;
        self.end_tokens(&tokens).await?;
        Ok(self.db.delete_trust(id).await?)
    }
}

impl Service {
    pub async fn trusts(&self, actor: &Actor, bot: &str, paging: Paging) -> Result<Listing<Trust>> {
        actor.authorize(Action::ViewAnyCluster)?;
        let mut db = self.store.read().await?;
        let bot = bots::find(&mut db, bot).await?.name;
        Ok(db.trusts(&bot, Window::of(paging)?).await?)
    }

    /// Exchanges an issuer's token for a token of the bot that trusts it.
    pub(crate) async fn sign_in_workload(
        &self,
        address: IpAddr,
        jwt: &str,
        request: &SignIn,
    ) -> Result<NewToken> {
        let ttl = bounded_lifetime(request.ttl, TTL, LONGEST_TTL)?;
        let attested = self.attest(jwt).await?;
        // Authenticate before taking the write lock.
        let trust =
            matching(&mut self.store.read().await?, &attested, request.bot.as_ref()).await?;
        let id = secret::id("t");
        let mut write =
            self.begin(&Actor::named(format!("bot:{}/{id}", trust.bot), Some(address))).await?;
        let trust = matching(&mut write.db, &attested, Some(&trust.bot)).await?;
        attested.spend(&mut write.db, &trust.issuer).await?;
        let new = Token {
            id,
            name: trust.issuer.clone(),
            role: None,
            cluster: None,
            bot: Some(trust.bot),
            person: None,
            workload: Some(attested.workload(&trust.issuer, &trust.id)),
            holds: Vec::new(),
            stopped: None,
            expires_at: Some(write.origin.at + ttl),
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
        };
        let token = secret::token("kva");
        write.db.insert_token(&new, Digest::of(&token), &write.origin).await?;
        let details = tokens::find(&mut write.db, new.id.as_str()).await?;
        let event = Event::BotSignedIn(NewCredential::new(
            details.clone(),
            Digest::of(&token),
            &write.origin,
        ));
        write.commit(None, event).await.map(|()| NewToken { details, token })
    }
}

/// The oldest trust that matches the token. Several bots must not, unless the caller has chosen one.
async fn matching(db: &mut Db, token: &Attested, bot: Option<&Name>) -> Result<Trust> {
    let mut trusts = Vec::new();
    for issuer in &token.issuers {
        trusts.extend(db.trusts_in(&issuer.name).await?);
    }
    trusts.retain(|trust| token.has(&trust.claims));
    let some_bot = trusts.first().ok_or_else(|| token.matches_no("trust"))?.bot.clone();
    trusts.retain(|trust| bot.is_none_or(|bot| *bot == trust.bot));
    let other = || {
        refusal(format!("{some_bot} trusts it, but the bot that you named does not"))
            .hint("check KEYVOUCH_BOT")
    };
    let first = trusts.first().ok_or_else(other)?;
    match trusts.iter().find(|other| other.bot != first.bot) {
        Some(other) => {
            Err(Error::conflict(format!("both {} and {} trust the token", first.bot, other.bot))
                .field("bot")
                .hint("name one; the CLI takes it from KEYVOUCH_BOT"))
        }
        None => Ok(first.clone()),
    }
}
