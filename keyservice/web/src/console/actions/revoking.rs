//! Forms that revoke a key or offboard a person. Each review is a dry run of the revocation.

use axum::response::{IntoResponse, Redirect};
use keylist::{Fingerprint, Name, PersonName};
use keyvouch_api::revocations::{Revoke, Revoked};
use keyvouch_core::access::pages::Way;
use keyvouch_core::access::sql::EffectiveGrantFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::revocations::RevokeIn;

use super::{Done, Form, FormAction, Review, words};
use crate::console::field::{Control, Field};
use crate::console::pages::grant::Facts;
use crate::console::visit::{ConsoleRequest, Page};
use crate::console::{paths, show};

/// The review looks up the grants of at most this many of a person's revoked keys.
const MAX_KEYS: usize = 500;

/// The cluster and reason fields. People need no role to revoke their own key, and pick no cluster.
async fn scope_fields(v: &ConsoleRequest, may_be_own: bool) -> Result<Vec<Field>> {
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

async fn revoke(
    v: &ConsoleRequest,
    target: &Revoke,
    force: bool,
    dry_run: bool,
) -> Result<Revoked> {
    let cluster = v.input.optional::<Name>("cluster")?;
    let reason = v.input.optional("reason")?;
    let request = Revoke { reason, force: Some(force), dry_run: Some(dry_run), ..target.clone() };
    v.app.run(&v.actor, RevokeIn(cluster.as_ref().map(Name::as_str), request)).await
}

async fn perform(v: &ConsoleRequest, target: &Revoke) -> Page {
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

/// Runs the revocation as a dry run. Returns its result, and a review for the caller to complete.
async fn preview(v: &ConsoleRequest, target: &Revoke) -> Result<(Revoked, Review)> {
    let mut review = Review::default();
    let mut outcome = match revoke(v, target, false, true).await {
        Ok(outcome) => outcome,
        Err(error) if error.code != Code::NeedsForce => return Err(error),
        Err(error) => {
            review.warnings.push(error.hint("if you mean it, tick the box below").explanation());
            review.fields.push(Field::check("force", "Revoke it all the same").required());
            revoke(v, target, true, true).await?
        }
    };
    let cluster = outcome.revocation.cluster.as_ref().map(Name::as_str);
    let person = outcome.revocation.person.clone();
    let fingerprint = outcome.revocation.fingerprint;
    // A revoked key also loses its grants that name no person, or another person.
    let also = outcome.keys.iter().map(|ban| ban.fingerprint).take(MAX_KEYS).collect();
    // A user without a role may list only their own access.
    let (person, cluster) =
        if v.may_view_any() { (person, cluster) } else { (v.person().cloned(), None) };
    let filter =
        EffectiveGrantFilter { person, also, fingerprint, ..EffectiveGrantFilter::default() };
    let mut ending = v.app.access_page(&v.actor, cluster, filter, None).await?;
    ending.items.retain(|way| outcome.revocation.holds_in(&way.cluster));
    ending.items.retain(|way| {
        let mut remaining = outcome.still_works.iter();
        remaining.all(|kept| (&kept.grant, kept.fingerprint) != (&way.grant, way.fingerprint))
    });
    review.access.push(("Access that ends", ending));
    if !outcome.still_works.is_empty() {
        let elsewhere = std::mem::take(&mut outcome.still_works);
        review.access.push(("Access that remains elsewhere", Way::first_of(elsewhere)));
    }
    review.ended = std::mem::take(&mut outcome.ended);
    review.made = std::mem::take(&mut outcome.made);
    review.bot_tokens = std::mem::take(&mut outcome.bot_tokens);
    review.other_keys = std::mem::take(&mut outcome.other_keys);
    review.warnings.append(&mut outcome.warnings);
    let scope = outcome.revocation.scope();
    let clusters = scope.map(|names| Vec::from_iter(names.iter().map(Name::as_str)).join(", "));
    review.facts = Facts::default()
        .maybe("Fingerprint", fingerprint)
        .maybe("Person", outcome.revocation.person.as_ref())
        .with("Cluster", clusters.as_deref().unwrap_or("All, and future ones"))
        .with("Grants affected", show::number(outcome.revocation.grants_matched))
        .maybe("Reason", outcome.revocation.reason.as_ref());
    Ok((outcome, review))
}

pub struct RevokeKey;

impl RevokeKey {
    fn target(v: &ConsoleRequest) -> Result<Revoke> {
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
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        let key = Field::new(Control::Area, "public_key", "Public key or fingerprint").required();
        let named = v.input.text("public_key").parse::<Fingerprint>().ok();
        Ok(Form {
            title: "Revoke a key".into(),
            intro: "Ban a key for good, on every node and over every grant. You see what it affects first.",
            button_label: "Revoke",
            is_destructive: true,
            fields: [vec![key], scope_fields(v, true).await?].concat(),
            words: words(&[&"revoke", &named.map_or("KEY.pub".into(), |key| key.to_string())]),
            cancel: match named {
                _ if !v.may_view_any() => "/console/me".into(),
                Some(key) => paths::key(key),
                None => "/console/revocations".into(),
            },
            ..Form::default()
        })
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let target = Self::target(v)?;
        let (outcome, mut review) = preview(v, &target).await?;
        // A receipt exists only if the revocation existed before the dry run.
        if v.app.receipt_page(&v.actor, outcome.revocation.id.as_str(), 0..0).await.is_ok() {
            let since = show::instant(&outcome.revocation.created_at);
            let error =
                Error::new(Code::Conflict, format!("it has been revoked there since {since}"));
            return Err(error.field("public_key").hint("its page links to the receipt"));
        }
        review.summary =
            "The key and its certificates stop working, and its own grants are removed. \
                          Only an admin can lift this, and those grants stay removed."
                .into();
        if !outcome.seen {
            review.warnings.push("the service has never seen this key; check it for a slip".into());
        }
        if !outcome.seen && target.fingerprint.is_some() {
            review.fields.push(Field::check("unseen", "The fingerprint is right").required());
        }
        Ok(Some(review))
    }

    async fn perform(v: &ConsoleRequest) -> Page {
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
    fn target(v: &ConsoleRequest) -> Result<Revoke> {
        Ok(Revoke { person: Some(v.input.required("person")?), ..Revoke::default() })
    }
}

impl FormAction for Offboard {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        let fields = scope_fields(v, false).await?;
        let name: PersonName = v.input.required("person")?;
        Ok(Form {
            title: format!("Offboard {name}"),
            intro: "Revoke all of a person's keys, and take their tokens, grants and roles. You see what it affects first.",
            button_label: "Offboard",
            is_destructive: true,
            fields,
            words: words(&[&"revoke", &format!("--person={name}")]),
            cancel: paths::person(name),
            ..Form::default()
        })
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let (outcome, mut review) = preview(v, &Self::target(v)?).await?;
        let keys =
            std::collections::BTreeSet::from_iter(outcome.keys.iter().map(|ban| ban.fingerprint));
        let rest = match outcome.revocation.scope() {
            Some(_) => "Their own grants, roles and tokens there go.",
            None => "They are suspended, and their tokens, grants, roles and memberships go.",
        };
        review.summary = format!(
            "This bans {}, and any that they get later. {rest}",
            show::count(keys.len() as u64, "key")
        );
        Ok(Some(review))
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        perform(v, &Self::target(v)?).await
    }
}
