//! Forms that revoke a key, that offboard, suspend or remove a person, and that lift a revocation.

use std::collections::BTreeSet;

use keylist::{Line, Name, PersonName};
use keyvouch_api::people::StopPerson;
use keyvouch_api::revocations::{Lift, Revoke, Revoked};
use keyvouch_core::change::DryRun;
use keyvouch_core::people::offboarding::{RemovePerson, SuspendPerson};
use keyvouch_core::revocations::{LiftRevocation, RevokeIn};

use super::{Form, FormAction, Review, cli_args};
use crate::console::field::Control;
use crate::console::prelude::*;

/// The cluster and reason fields. A person who is no operator can revoke only their own key, and
/// gets no cluster field.
async fn scope_fields(req: &ConsoleRequest, may_be_own_key: bool) -> Result<Vec<Field>> {
    let reason =
        Field::line("reason", "Reason").hint("For the audit trail, such as: laptop stolen.");
    if may_be_own_key && req.person().is_some() && !req.may(Action::OperateAnyCluster) {
        return Ok(vec![reason]);
    }
    req.actor.authorize(Action::OperateAnyCluster)?;
    let mut clusters = req.app.cluster_names(&req.actor).await?;
    clusters.retain(|cluster| req.may(Action::Revoke(cluster.as_str())));
    let all = if req.may(Action::RevokeEverywhere) {
        "All, and future ones"
    } else {
        "All that you may revoke in"
    };
    Ok(vec![Field::cluster(&clusters, Some(all)), reason])
}

fn change<'a>(req: &'a ConsoleRequest, target: &Revoke, force: bool) -> Result<RevokeIn<'a>> {
    let cluster = req.input.optional::<Name>("cluster")?.map(|_| req.cluster());
    let request =
        Revoke { reason: req.input.optional("reason")?, force: Some(force), ..target.clone() };
    Ok(RevokeIn(cluster, request))
}

/// Makes the revocation and redirects to its receipt, unless it revoked the user's own sign-in key.
async fn revoke_and_show(req: &ConsoleRequest, target: &Revoke) -> Result<Done> {
    let revoked = req.run(change(req, target, req.input.has("force"))?).await;
    let revoked = revoked.map_err(|error| match error.code {
        Code::NeedsForce => Error::new(error.code, "tick this if you mean it").field("force"),
        _ => error,
    })?;
    let own_key = req.actor.sign_in_key();
    if revoked.keys.iter().any(|ban| ban.cluster.is_none() && Some(ban.fingerprint) == own_key) {
        let summary = format!(
            "You had signed in with it, so you are signed out. An admin can follow revocation {}, and invite you again.",
            revoked.revocation.id
        );
        return Ok(Done::new("Key revoked", summary));
    }
    Ok(Done::shown_at("Revoked", paths::receipt(&revoked.revocation.id)))
}

/// Runs the revocation as a dry run. Returns its result, and a review for the caller to complete.
async fn preview(req: &ConsoleRequest, target: &Revoke) -> Result<(Revoked, Review)> {
    let mut review = Review::default();
    let pasted = target.public_key.as_deref().and_then(|line| Line::parse(line).ok());
    let fingerprint = target.fingerprint.or(pasted.map(|line| line.offer.fingerprint()));
    let filter = AccessFilter { fingerprint, person: target.person.clone(), ..Default::default() };
    let dry_run = async |force| {
        req.app.preview_removal(&req.actor, change(req, target, force)?, filter.clone()).await
    };
    let (mut outcome, ends) = match dry_run(false).await {
        Err(error) if error.code == Code::NeedsForce => {
            review.warnings.push(error.hint("if you mean it, tick the box below").explanation());
            review.fields.push(Field::check("force", "Revoke it all the same").required());
            dry_run(true).await?
        }
        other => other?,
    };
    let mut review = review.ending(ends);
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

pub struct RevokeKeyForm;

impl RevokeKeyForm {
    async fn target(req: &ConsoleRequest) -> Result<Revoke> {
        let (fingerprint, public_key) = req.key("public_key", true).await?.fields();
        Ok(Revoke { fingerprint, public_key, ..Revoke::default() })
    }
}

impl FormAction for RevokeKeyForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let key = Field::new(Control::Area, "public_key", "Key")
            .required()
            .hint("A public key, a fingerprint, or a log line with one.");
        let named = Self::target(req).await.ok().and_then(|target| target.fingerprint);
        let argument = named.map_or("KEY.pub".into(), |key| key.to_string());
        Ok(Form {
            title: "Revoke a key".into(),
            intro: "Ban a key for good, on every node and over every grant. You see what it affects first.",
            button_label: "Revoke",
            is_destructive: true,
            fields: [vec![key], scope_fields(req, true).await?].concat(),
            cli_args: cli_args(&[&"revoke", &argument]),
            cancel: match named {
                _ if !req.may_view_any() => "/console/me".into(),
                Some(key) => paths::key(key),
                None => "/console/revocations".into(),
            },
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let target = Self::target(req).await?;
        let (outcome, mut review) = preview(req, &target).await?;
        // A dry run stores nothing, so finding a receipt means that the key was already revoked.
        if req.app.receipt_page(&req.actor, outcome.revocation.id.as_str(), 0..0).await.is_ok() {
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
            review.warnings.push("the service has never seen this key; check it for a typo".into());
        }
        if !outcome.seen && target.fingerprint.is_some() {
            review.fields.push(Field::check("unseen", "The fingerprint is right").required());
        }
        Ok(Some(Review { revoked: Some(outcome), ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let target = Self::target(req).await?;
        // Make the user confirm an unknown fingerprint, so that a typo does not look like success.
        if target.fingerprint.is_some()
            && !req.input.has("unseen")
            && !req.run(DryRun(change(req, &target, true)?)).await?.seen
        {
            return Err(Error::invalid("unseen", "tick this if you mean it"));
        }
        revoke_and_show(req, &target).await
    }
}

pub struct OffboardForm;

impl OffboardForm {
    fn target(req: &ConsoleRequest) -> Result<Revoke> {
        Ok(Revoke { person: Some(req.input.required("person")?), ..Revoke::default() })
    }
}

impl FormAction for OffboardForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let fields = scope_fields(req, false).await?;
        let name: PersonName = req.input.required("person")?;
        Ok(Form {
            title: format!("Offboard {name}"),
            intro: "Revoke all of a person's keys, and take their tokens, grants and roles. You see what it affects first.",
            button_label: "Offboard",
            is_destructive: true,
            fields,
            cli_args: cli_args(&[&"revoke", &format!("--person={name}")]),
            cancel: paths::person(name),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (outcome, mut review) = preview(req, &Self::target(req)?).await?;
        let keys = BTreeSet::from_iter(outcome.keys.iter().map(|ban| ban.fingerprint));
        let rest = match outcome.revocation.scope() {
            Some(_) => "Their own grants, roles and tokens there go.",
            None => "They are suspended, and their tokens, grants, roles and memberships go.",
        };
        review.summary = format!(
            "This bans {}, and any that they get later. {rest}",
            show::count(keys.len() as u64, "key")
        );
        Ok(Some(Review { revoked: Some(outcome), ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        revoke_and_show(req, &Self::target(req)?).await
    }
}

/// Suspends the person in the path, or removes them.
pub struct StopPersonForm<const IS_REMOVAL: bool>;

fn stop(req: &ConsoleRequest) -> Result<(&str, StopPerson)> {
    Ok((
        req.input.text("person"),
        StopPerson { reason: req.input.optional("reason")?, dry_run: None },
    ))
}

impl<const IS_REMOVAL: bool> FormAction for StopPersonForm<IS_REMOVAL> {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManagePeople)?;
        let name = req.app.person(&req.actor, req.input.text("person")).await?.name;
        let (verb, intro) = match IS_REMOVAL {
            true => {
                ("Remove", "Their keys, tokens and grants end, and the name can be used again.")
            }
            false => ("Suspend", "Their keys, tokens and connections stop until they are resumed."),
        };
        let form = Form::removal(
            format!("{verb} {name}"),
            verb,
            &[&"person", &verb.to_lowercase(), &name],
            paths::person(&name),
        );
        Ok(Form { intro, fields: vec![Field::reason()], ..form })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (ConsoleRequest { app, actor, .. }, (name, request)) = (req, stop(req)?);
        let filter =
            AccessFilter { person: Some(req.input.required("person")?), ..Default::default() };
        let (mut revoked, ends) = match IS_REMOVAL {
            true => app.preview_removal(actor, RemovePerson(name, request), filter).await?,
            false => {
                let (suspended, ends) =
                    app.preview_removal(actor, SuspendPerson(name, request), filter).await?;
                (suspended.revocation, ends)
            }
        };
        let keys = BTreeSet::from_iter(revoked.keys.iter().map(|ban| ban.fingerprint));
        let review = Review {
            summary: format!("This bans {} on every node.", show::count(keys.len() as u64, "key")),
            facts: Facts::default()
                .with("Person", name)
                .maybe("Reason", revoked.revocation.reason.as_ref()),
            warnings: std::mem::take(&mut revoked.warnings),
            revoked: Some(revoked),
            ..Review::default()
        };
        Ok(Some(review.ending(ends)))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let (name, request) = stop(req)?;
        let (title, revoked) = match IS_REMOVAL {
            true => ("Person removed", req.run(RemovePerson(name, request)).await?),
            false => ("Person suspended", req.run(SuspendPerson(name, request)).await?.revocation),
        };
        Ok(Done::shown_at(title, paths::receipt(&revoked.revocation.id)))
    }
}

pub struct LiftForm;

impl LiftForm {
    fn change(req: &ConsoleRequest) -> Result<LiftRevocation<'_>> {
        let request = Lift {
            reason: req.input.required("reason")?,
            keep_keys: Some(req.input.has("keep_keys")),
        };
        Ok(LiftRevocation(req.input.text("id"), request))
    }
}

impl FormAction for LiftForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::LiftRevocation)?;
        let revocation =
            req.app.receipt_page(&req.actor, req.input.text("id"), 0..0).await?.revocation;
        let reason =
            Field::line("reason", "Reason").hint("Why the key is safe after all.").required();
        let keep = Field::check("keep_keys", "Keep their old keys banned")
            .hint("They may then have new ones.");
        Ok(Form {
            title: "Lift a revocation".into(),
            intro: "Its keys can be granted again. Their own grants stay removed.",
            button_label: "Lift",
            fields: [reason].into_iter().chain(revocation.binds_person.then_some(keep)).collect(),
            cli_args: cli_args(&[&"revocation", &"lift", &revocation.id]),
            cancel: paths::receipt(&revocation.id),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (lifted, review) = Review::of(req, Self::change(req)?).await?;
        let advice = match lifted.person.is_some() && lifted.scope().is_none() {
            true => {
                "If they are a person of the service, they stay suspended until you resume them."
            }
            false => {
                "A copy of the key in a key file works again. A ban in all clusters has unregistered it, so its person must register it again."
            }
        };
        let facts = Facts::default()
            .maybe("Fingerprint", lifted.fingerprint)
            .maybe("Person", lifted.person.as_ref())
            .with("Banned in", lifted.scope_in_words())
            .maybe("Revoked for", lifted.reason.as_ref());
        Ok(Some(Review { advice, facts, ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        Ok(Done::shown_at(
            "Revocation lifted",
            paths::receipt(req.run(Self::change(req)?).await?.id),
        ))
    }
}
