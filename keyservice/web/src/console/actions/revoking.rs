//! Revoking a key, and offboarding a person. Each review is the operation's own dry run.

use axum::response::{IntoResponse, Redirect};
use keylist::{Fingerprint, Name, PersonName};
use keyvouch_api::revocations::{Revoke, Revoked};
use keyvouch_core::access::pages::Way;
use keyvouch_core::access::sql::CoverFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::revocations::RevokeIn;

use super::{Done, FormAction, Review, Sheet, words};
use crate::console::field::{Control, Field};
use crate::console::pages::grant::Facts;
use crate::console::visit::{Page, Visit};
use crate::console::{paths, show};

/// Of a person's banned keys, those whose every grant the review looks up.
const MOST_KEYS: usize = 500;

/// Where to revoke, and why. Anyone may revoke a key of their own.
async fn scope_fields(v: &Visit, may_be_own: bool) -> Result<Vec<Field>> {
    let reason =
        Field::line("reason", "Reason").hint("For the audit trail, such as: laptop stolen.");
    if may_be_own && v.person().is_some() && !v.may(Action::OperateAnyCluster) {
        return Ok(vec![reason]);
    }
    v.actor.authorize(Action::OperateAnyCluster)?;
    let mut clusters = v.app.cluster_names(&v.actor).await?;
    clusters.retain(|cluster| v.actor.may(Action::Revoke(cluster.as_str())));
    let all = if v.actor.may(Action::RevokeEverywhere) {
        "All, and future ones"
    } else {
        "All that you may revoke in"
    };
    Ok(vec![Field::cluster(&clusters, Some(all)), reason])
}

async fn revoke(v: &Visit, target: &Revoke, force: bool, dry_run: bool) -> Result<Revoked> {
    let cluster = v.input.optional::<Name>("cluster")?;
    let (reason, force, dry_run) = (v.input.optional("reason")?, Some(force), Some(dry_run));
    let request = Revoke { reason, force, dry_run, ..target.clone() };
    v.app.run(&v.actor, RevokeIn(cluster.as_ref().map(Name::as_str), request)).await
}

async fn perform(v: &Visit, target: &Revoke) -> Page {
    let revoked =
        revoke(v, target, v.input.has("force"), false).await.map_err(|error| match error.code {
            Code::NeedsForce => Error::new(error.code, "tick this if you mean it").field("force"),
            _ => error,
        })?;
    let own_key = v.actor.sign_in().map(|sign_in| sign_in.fingerprint);
    if revoked.keys.iter().any(|ban| ban.cluster.is_none() && Some(ban.fingerprint) == own_key) {
        let done = Done {
            title: "Key revoked",
            summary: format!(
                "You had signed in with it, so you are signed out. An admin can follow revocation {}, and invite you anew.",
                revoked.revocation.id
            ),
            ..Done::default()
        };
        return done.show(v);
    }
    Ok(Redirect::to(&paths::receipt(&revoked.revocation.id)).into_response())
}

/// What the operation would do, and the review of it so far.
async fn try_out(v: &Visit, target: &Revoke) -> Result<(Revoked, Review)> {
    let mut review = Review::default();
    let mut trial = match revoke(v, target, false, true).await {
        Ok(trial) => trial,
        Err(error) if error.code != Code::NeedsForce => return Err(error),
        Err(error) => {
            review.warnings.push(error.hint("if you mean it, tick the box below").explanation());
            review.fields.push(Field::check("force", "Revoke it all the same").required());
            revoke(v, target, true, true).await?
        }
    };
    let cluster = trial.revocation.cluster.as_ref().map(Name::as_str);
    let (person, fingerprint) = (trial.revocation.person.clone(), trial.revocation.fingerprint);
    // A banned key also loses the grants that name nobody, or someone else.
    let also = trial.keys.iter().map(|ban| ban.fingerprint).take(MOST_KEYS).collect();
    // Someone with no role may ask about themselves alone.
    let (person, cluster) =
        if v.views_any() { (person, cluster) } else { (v.person().cloned(), None) };
    let filter = CoverFilter { person, also, fingerprint, ..CoverFilter::default() };
    let mut ending = v.app.access_part(&v.actor, cluster, filter, None).await?;
    ending.items.retain(|way| trial.revocation.holds_in(&way.cluster));
    ending.items.retain(|way| {
        trial
            .still_works
            .iter()
            .all(|kept| (&kept.grant, kept.fingerprint) != (&way.grant, way.fingerprint))
    });
    review.access.push(("Access that ends", ending));
    if !trial.still_works.is_empty() {
        let elsewhere = std::mem::take(&mut trial.still_works);
        review.access.push(("Access that remains elsewhere", Way::first_of(elsewhere)));
    }
    review.ended = std::mem::take(&mut trial.ended);
    review.made = std::mem::take(&mut trial.made);
    review.bot_tokens = std::mem::take(&mut trial.bot_tokens);
    review.other_keys = std::mem::take(&mut trial.other_keys);
    review.warnings.append(&mut trial.warnings);
    let clusters = trial
        .revocation
        .scope()
        .map(|names| Vec::from_iter(names.iter().map(Name::as_str)).join(", "));
    review.facts = Facts::default()
        .maybe("Fingerprint", fingerprint)
        .maybe("Person", trial.revocation.person.as_ref())
        .with("Cluster", clusters.as_deref().unwrap_or("All, and future ones"))
        .with("Grants affected", show::number(trial.revocation.grants_matched))
        .maybe("Reason", trial.revocation.reason.as_ref());
    Ok((trial, review))
}

pub struct RevokeKey;

impl RevokeKey {
    fn target(v: &Visit) -> Result<Revoke> {
        let text: String = v.input.required("public_key")?;
        Ok(match text.starts_with("SHA256:") {
            true => {
                Revoke { fingerprint: Some(v.input.required("public_key")?), ..Revoke::default() }
            }
            false => Revoke { public_key: Some(text), ..Revoke::default() },
        })
    }
}

impl FormAction for RevokeKey {
    async fn sheet(v: &Visit) -> Result<Sheet> {
        let key = Field::new(Control::Area, "public_key", "Public key or fingerprint").required();
        let named = v.input.text("public_key").parse::<Fingerprint>().ok();
        Ok(Sheet {
            title: "Revoke a key".into(),
            intro: "Ban a key for good, on every node and over every grant. You see what it affects first.",
            verb: "Revoke",
            takes_away: true,
            fields: [vec![key], scope_fields(v, true).await?].concat(),
            words: words(&[&"revoke", &named.map_or("KEY.pub".into(), |key| key.to_string())]),
            cancel: match named {
                _ if !v.views_any() => "/console/me".into(),
                Some(key) => paths::key(key),
                None => "/console/revocations".into(),
            },
            ..Sheet::default()
        })
    }

    async fn review(v: &Visit) -> Result<Option<Review>> {
        let target = Self::target(v)?;
        let (trial, mut review) = try_out(v, &target).await?;
        // Only a revocation that was there before the trial has a receipt.
        if v.app.receipt_part(&v.actor, trial.revocation.id.as_str(), 0..0).await.is_ok() {
            let since = show::instant(&trial.revocation.created_at);
            return Err(Error::new(
                Code::Conflict,
                format!("it has been revoked there since {since}"),
            )
            .field("public_key")
            .hint("its page links to the receipt"));
        }
        review.summary =
            "The key and its certificates stop working, and its own grants are removed. \
                          Only an admin can lift this, and those grants stay removed."
                .into();
        if !trial.seen {
            review.warnings.push("the service has never seen this key; check it for a slip".into());
        }
        if !trial.seen && target.fingerprint.is_some() {
            review.fields.push(Field::check("unseen", "The fingerprint is right").required());
        }
        Ok(Some(review))
    }

    async fn perform(v: &Visit) -> Page {
        let target = Self::target(v)?;
        // A mistyped fingerprint must not look like success.
        if target.fingerprint.is_some()
            && !v.input.has("unseen")
            && !revoke(v, &target, true, true).await?.seen
        {
            return Err(Error::invalid("unseen", "tick this if you mean it"));
        }
        perform(v, &target).await
    }
}

pub struct Offboard;

impl Offboard {
    fn target(v: &Visit) -> Result<Revoke> {
        Ok(Revoke { person: Some(v.input.required("person")?), ..Revoke::default() })
    }
}

impl FormAction for Offboard {
    async fn sheet(v: &Visit) -> Result<Sheet> {
        let fields = scope_fields(v, false).await?;
        let name: PersonName = v.input.required("person")?;
        Ok(Sheet {
            title: format!("Offboard {name}"),
            intro: "Revoke all of a person's keys, and take their tokens, grants and roles. You see what it affects first.",
            verb: "Offboard",
            takes_away: true,
            fields,
            words: words(&[&"revoke", &format!("--person={name}")]),
            cancel: paths::person(name),
            ..Sheet::default()
        })
    }

    async fn review(v: &Visit) -> Result<Option<Review>> {
        let (trial, mut review) = try_out(v, &Self::target(v)?).await?;
        let keys =
            std::collections::BTreeSet::from_iter(trial.keys.iter().map(|ban| ban.fingerprint));
        let rest = match trial.revocation.scope() {
            Some(_) => "Their own grants, roles and tokens there go.",
            None => "They are suspended, and their tokens, grants, roles and memberships go.",
        };
        review.summary = format!(
            "This bans {}, and any that they get later. {rest}",
            show::count(keys.len() as u64, "key")
        );
        Ok(Some(review))
    }

    async fn perform(v: &Visit) -> Page {
        perform(v, &Self::target(v)?).await
    }
}
