//! Asking the provider about every person, by renewing their refresh token.
//!
//! A token that is used twice may kill its successor, so a replica takes a token in the database
//! before it uses it. Objections are weighed only at the end of a round, when it is known whether
//! they are about one person or about many.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jsonwebtoken::jwk::Jwk;
use keylist::Time;
use keyvouch_api::people::HoldReason;

use super::admission::{PROVIDER, REFRESH_TOKEN};
use super::checks_sql::{Objection, Taken};
use super::claims::loses_all;
use super::provider::{Provider, Renewal};
use super::sql::StoredSso;
use crate::db::Priority;
use crate::outbound::Failure;
use crate::prelude::*;

/// How many people are asked about at a time.
const BATCH: usize = 16;
/// A replica that makes no progress for this long loses its round to another.
const TURN: Duration = Duration::from_secs(60);
/// How long other replicas leave a taken token alone, and how soon its taker must use it.
const TAKEN: Duration = Duration::from_secs(15 * 60);
const USE_WITHIN: Duration = Duration::from_secs(60);
/// How often storing the answers is tried, a second apart. New tokens are lost if it never works.
const STORE_TRIES: usize = 60;
const RETRY: Duration = Duration::from_secs(60);
/// A round that is this late shows that the service has been down.
const OUTAGE: Duration = Duration::from_secs(10 * 60);

/// Whether this many objections in one round suggest a fault at the provider, and not leavers.
fn are_many(objections: usize, asked: u64) -> bool {
    objections >= 10 || objections >= 3 && objections as u64 * 5 >= asked
}

enum Verdict {
    /// With the person's groups, if they are known.
    Vouches(Option<Vec<String>>),
    Refuses,
    /// It has renewed the token, but its claims cannot be read.
    Unreadable(Failure),
    Failed(Failure),
}

struct Answer {
    taken: Taken,
    /// The token to use next time, encrypted.
    next: String,
    verdict: Verdict,
}

impl Answer {
    fn takes_groups_away(&self) -> bool {
        matches!(&self.verdict, Verdict::Vouches(Some(groups))
            if self.taken.claimed_groups.iter().any(|old| !groups.contains(old)))
    }
}

struct Round<'a> {
    service: &'a Service,
    sso: &'a StoredSso,
    provider: Provider,
    keys: Vec<Jwk>,
    failure: Option<Failure>,
    /// How many answers could be read.
    answered: usize,
}

impl Service {
    /// Runs a round, if one is due and no other replica has begun it.
    pub(crate) async fn check_with_provider(&self) -> Result<()> {
        let _round = self.sso_round.lock().await;
        if self.store.fault().is_some()
            || !self.store.read_credentials().await?.is_round_due().await?
        {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        let (true, Some(sso)) = (db.is_round_due().await?, db.sso().await?) else { return Ok(()) };
        let began = db.now;
        let overdue = began - sso.settings.check_every - OUTAGE;
        if db.sso_status().await?.checked_at.is_some_and(|at| at < overdue) {
            // The service has been down, so nobody could sign in.
            db.put_off_leases(sso.grace()).await?;
        }
        db.set_round_due(sso.settings.check_every.into()).await?;
        db.set_busy_with_round(TURN).await?;
        db.commit().await?;

        let (is_working, failure) = match self.working_provider(&sso).await {
            Ok((provider, keys)) => {
                Round { service: self, sso: &sso, provider, keys, failure: None, answered: 0 }
                    .run(began)
                    .await?
            }
            Err(failure) => (false, Some(failure)),
        };
        let failure = failure.map(|failure| failure.cause);
        let mut db = self.store.write().await?;
        if !is_working {
            // Nobody can sign in there now, so no lease may end.
            db.put_off_leases(sso.grace()).await?;
        }
        match (db.sso_status().await?.failure, &failure) {
            (None, Some(cause)) => tracing::error!("the identity provider failed: {cause}"),
            (Some(_), None) => tracing::info!("the identity provider works again"),
            _ => {}
        }
        db.end_round(failure.as_deref(), (!is_working || self.is_stopping()).then_some(RETRY))
            .await?;
        Ok(db.commit().await?)
    }

    /// Ends the round after its present batch, whose new tokens would otherwise be lost, and starts no
    /// other. The background tasks must go on running meanwhile.
    pub async fn stop_asking_provider(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let _ = tokio::time::timeout(limits::CALL_TIME, self.sso_round.lock())
            .await
            .map(std::mem::forget);
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }
}

impl Round<'_> {
    /// Returns whether the provider works at all, and the first failure.
    async fn run(mut self, began: Time) -> Result<(bool, Option<Failure>)> {
        while !self.service.is_stopping() && self.ask_batch(began).await? {}
        // A fault that began late in the round has hit only a few, so ask the first ones again.
        if self.has_new_objections().await? {
            self.ask_batch(self.service.now()).await?;
        }
        self.settle().await?;
        let is_working = self.failure.is_none() || self.answered > 0;
        if is_working {
            self.end_leases().await?;
        }
        Ok((is_working, self.failure))
    }

    async fn begin(&self, priority: Priority) -> Result<Write<'_>> {
        self.service.begin_at(priority, &Actor::named(PROVIDER, None)).await
    }

    /// Asks about some people who have not been asked about since `before`. Returns whether to go on.
    async fn ask_batch(&mut self, before: Time) -> Result<bool> {
        let mut db = self.service.store.write().await?;
        let start = Instant::now();
        let taken = db.take_tokens(self.sso.client(), before, BATCH, TAKEN).await?;
        db.set_busy_with_round(TURN).await?;
        db.commit().await?;
        if taken.is_empty() {
            return Ok(false);
        }
        let answers = join_all(taken.into_iter().map(|taken| self.ask(taken, start))).await;
        let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;
        for tries in 1.. {
            match self.store(&answers).await {
                Err(_) if tries < STORE_TRIES => tokio::time::sleep(Duration::from_secs(1)).await,
                stored => {
                    stored?;
                    break;
                }
            }
        }
        let is_down = answers.iter().all(|answer| matches!(answer.verdict, Verdict::Failed(_)));
        for Answer { taken, verdict, .. } in answers {
            if let Verdict::Failed(failure) | Verdict::Unreadable(failure) = verdict {
                self.failure.get_or_insert(Failure::new(format!(
                    "asked about {}, {failure}",
                    taken.person
                )));
            } else {
                self.answered += 1;
            }
        }
        Ok(!is_down)
    }

    async fn ask(&self, taken: Taken, since: Instant) -> Result<Answer> {
        let keyring = self.service.keyring();
        let renewal = match keyring.decrypt::<String>(REFRESH_TOKEN, &taken.refresh_token) {
            Some(token) if since.elapsed() < USE_WITHIN => self.provider.renew(&token).await,
            Some(_) => Renewal::Failed(Failure::new("this replica was too slow")),
            None => {
                Renewal::Failed(Failure::new("this replica's keyring cannot decrypt the token"))
            }
        };
        let mut next = taken.refresh_token.clone();
        let verdict = match renewal {
            Renewal::Refused => Verdict::Refuses,
            Renewal::Failed(failure) => Verdict::Failed(failure),
            Renewal::Granted(tokens) => {
                if let Some(token) = &tokens.refresh_token {
                    next = keyring.encrypt(REFRESH_TOKEN, token)?;
                }
                match self.provider.claims(&tokens, &self.keys, None, self.service.now()).await {
                    Ok(claims)
                        if claims.text("sub").is_some_and(|sub| sub != taken.subject.as_str()) =>
                    {
                        Verdict::Unreadable(Failure::new("it answers about another account"))
                    }
                    Ok(claims) => Verdict::Vouches(claims.groups(&self.sso.settings.groups_claim)),
                    Err(failure) => Verdict::Unreadable(failure),
                }
            }
        };
        Ok(Answer { taken, next, verdict })
    }

    async fn store(&self, answers: &[Answer]) -> Result<()> {
        let is_removal = answers.iter().any(Answer::takes_groups_away);
        let mut write =
            self.begin(if is_removal { Priority::Urgent } else { Priority::Ordinary }).await?;
        // A rollback may have brought back tokens that have been used.
        let is_rolled_back = !write.db.halted_clusters().await?.is_empty();
        for Answer { taken, next, verdict } in answers {
            let in_doubt = match verdict {
                Verdict::Vouches(_) | Verdict::Unreadable(_) => false,
                Verdict::Refuses => taken.in_doubt || is_rolled_back,
                Verdict::Failed(failure) => taken.in_doubt || failure.may_have_acted,
            };
            let Some(person) = write.db.give_back(taken, next, in_doubt).await? else { continue };
            let objection = match verdict {
                Verdict::Failed(_) => continue,
                Verdict::Refuses => Some(Objection::Refused),
                Verdict::Unreadable(_) => None,
                Verdict::Vouches(Some(groups)) if loses_all(&taken.claimed_groups, groups) => write
                    .db
                    .set_new_groups(&person, groups)
                    .await
                    .map(|()| Some(Objection::NoGroups))?,
                Verdict::Vouches(Some(groups)) => {
                    write.follow_claim(&person, groups).await.map(|()| None)?
                }
                Verdict::Vouches(None) => {
                    write.db.set_claimed_groups(&person, None).await.map(|()| None)?
                }
            };
            write.db.set_objection(&person, objection).await?;
        }
        write.finish_even_unrecorded().await
    }

    async fn has_new_objections(&self) -> Result<bool> {
        let mut db = self.service.store.read().await?;
        Ok(!db.objected_to(Objection::Refused, false).await?.is_empty()
            || !db.objected_to(Objection::NoGroups, false).await?.is_empty())
    }

    /// Acts on the new objections, unless they are many.
    async fn settle(&self) -> Result<()> {
        let is_removal = self.has_new_objections().await?;
        let mut write =
            self.begin(if is_removal { Priority::Urgent } else { Priority::Ordinary }).await?;
        if write.db.sso().await?.as_ref() != Some(self.sso) {
            return Ok(());
        }
        let asked = write.db.count_asked().await?;
        for objection in [Objection::Refused, Objection::NoGroups] {
            let people = write.db.objected_to(objection, false).await?;
            let waiting = write.db.objected_to(objection, true).await?.len();
            if !people.is_empty() && are_many(people.len() + waiting, asked) {
                tracing::error!(
                    "the identity provider objects to {} people at once; see `keyvouch sso show`",
                    people.len() + waiting
                );
                write.db.make_objections_wait(objection).await?;
                continue;
            }
            for person in people {
                if objection == Objection::Refused && write.db.is_in_doubt(&person).await? {
                    tracing::warn!(
                        "the refresh token of {person} may have been lost, so they must sign in again soon"
                    );
                    write
                        .db
                        .replace_tokens_with_lease(sql!("person = $person"), self.sso.grace())
                        .await?;
                } else {
                    write.uphold(objection, &[person]).await?;
                }
            }
        }
        // The settings have been shown to work, so the tokens of earlier ones are of no more use.
        let outdated = sql!(
            "refresh_token IS NOT NULL AND (client <> ${self.sso.client()} OR person IS NULL)"
        );
        write.db.replace_tokens_with_lease(outdated, self.sso.settings.lease.into()).await?;
        write.db.start_leases(self.sso.settings.lease, None).await?;
        write.finish_even_unrecorded().await
    }

    /// Many leases may end together, so this lets revocations in between.
    async fn end_leases(&self) -> Result<()> {
        while !self.service.store.read().await?.ended_leases().await?.is_empty() {
            let mut write = self.begin(Priority::BulkRemoval).await?;
            let mut people = write.db.ended_leases().await?;
            people.truncate(BATCH);
            write.hold_back(&people, HoldReason::Lease).await?;
            for person in &people {
                write.db.set_sign_in_by(person, None).await?;
            }
            write.finish_even_unrecorded().await?;
        }
        Ok(())
    }
}
