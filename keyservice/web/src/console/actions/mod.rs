//! Pages that make changes. Each shows a form, then a review of the effect, then makes the change.

pub mod bots;
pub mod create;
pub mod edit;
pub mod grant;
pub mod groups;
pub mod import;
pub mod invitations;
pub mod issuers;
pub mod people;
pub mod person_keys;
pub mod remove;
pub mod requests;
pub mod revoke;
pub mod roles;
pub mod settings;
pub mod sso;
pub mod tokens;
pub mod webhooks;

use std::collections::BTreeSet;
use std::fmt::Display;

use axum::routing::MethodRouter;
use keylist::Digest;
use keyvouch_api::effects::{AccessChange, Changed, Effects};
use keyvouch_api::made::Made;
use keyvouch_api::revocations::Revoked;
use keyvouch_core::access::effects::{Watched, WithEffects};
use keyvouch_core::access::preview::Difference;
use keyvouch_core::change::DryRun;
use keyvouch_core::sent_forms::nonce;

use crate::app::App;
use crate::console::done::SentForm;
use crate::console::field::is_about;
use crate::console::input::Input;
use crate::console::key_proof;
use crate::console::key_proof::KeyChallenge;
use crate::console::prelude::*;
use crate::console::route::{page, posted};

const BEGINS: &str = "Access that begins";

pub trait FormAction: 'static {
    /// Builds the form. It must authorize the user first, so that nobody fills in a form that they
    /// may not submit. The service checks the permission again when the change is made.
    fn form(req: &ConsoleRequest) -> impl Future<Output = Result<Form>> + Send;

    /// Previews the change without making it. Returns `None` if the action has no review step.
    fn review(_: &ConsoleRequest) -> impl Future<Output = Result<Option<Review>>> + Send {
        async { Ok(None) }
    }

    fn perform(req: &ConsoleRequest) -> impl Future<Output = Result<Done>> + Send;
}

#[derive(Default)]
pub struct Form {
    title: String,
    intro: &'static str,
    button_label: &'static str,
    is_destructive: bool,
    /// Submitting the form makes the change, with no review step.
    is_immediate: bool,
    /// If there are no fields, the page opens at the review step.
    fields: Vec<Field>,
    /// The arguments of the equivalent `keyvouch` command, to which each field adds its flag.
    cli_args: Vec<String>,
    cancel: String,
}

#[derive(Default)]
pub struct Review {
    summary: String,
    /// Fixed text only: backticks in it are rendered as code, so user input belongs in `summary`.
    advice: &'static str,
    facts: Facts,
    warnings: Vec<String>,
    /// Tables of affected access, as (heading, rows).
    access: Vec<(&'static str, Vec<Access>)>,
    /// The same for a change that may both begin and end access.
    changes: Vec<(&'static str, Vec<AccessChange>)>,
    /// The dry run of a revocation, which lists the credentials that end and those that remain.
    revoked: Option<Revoked>,
    /// The credentials that end with any other change.
    ended: Vec<Made>,
    challenge: Option<KeyChallenge>,
    /// Extra fields that the user must fill in to confirm the change.
    fields: Vec<Field>,
}

impl Review {
    /// Runs the change as a dry run. Returns its outcome, and a review of what it begins and ends.
    async fn of<C: Watched>(req: &ConsoleRequest, change: C) -> Result<(C::Outcome, Self)> {
        let Changed { item, effects } = req.run(DryRun(WithEffects(change))).await?;
        Ok((item, Self::default().with_effects(effects)))
    }

    /// Stands for who gets in where by the change. It leaves out ids and times, which differ in each dry run.
    fn gains(&self) -> String {
        let listed = self.access.iter().filter(|part| part.0 == BEGINS).flat_map(|part| &part.1);
        let changed = self.changes.iter().filter(|part| part.0 == BEGINS).flat_map(|part| &part.1);
        let ways = listed.chain(changed.map(|change| &change.way)).map(|way| {
            let Access { cluster, account, person, fingerprint, bot, nodes, to_root, .. } = way;
            serde_json::json!([cluster, account, person, fingerprint, bot, nodes, to_root])
                .to_string()
        });
        Digest::of(String::from_iter(BTreeSet::from_iter(ways))).to_string()
    }

    /// Adds the ways in that the change ends.
    fn ending(self, difference: Difference) -> Self {
        self.with_difference(["Access that ends", "Access that remains"], difference)
    }

    fn beginning(self, difference: Difference) -> Self {
        self.with_difference([BEGINS, "Access that they have already"], difference)
    }

    /// Adds the ways in that the change begins, and those that it ends.
    fn with_effects(mut self, effects: Option<Effects>) -> Self {
        let Effects { gains, losses, left_out } = effects.unwrap_or_default();
        self.changes = vec![(BEGINS, gains), ("Access that ends", losses)];
        self.warnings.extend(left_out.map(|what| format!("this leaves out {what}")));
        self
    }

    fn with_difference(
        mut self,
        [changed, unchanged]: [&'static str; 2],
        difference: Difference,
    ) -> Self {
        self.access.push((changed, difference.changed));
        self.access
            .extend(Some((unchanged, difference.unchanged)).filter(|(_, ways)| !ways.is_empty()));
        self.warnings.extend(difference.left_out.map(|what| format!("this leaves out {what}")));
        let partial =
            "there are more ways in than a preview examines; `keyvouch access` lists them all";
        self.warnings.extend(difference.is_partial.then(|| partial.into()));
        self
    }
}

fn cli_args(args: &[&dyn Display]) -> Vec<String> {
    args.iter().map(ToString::to_string).collect()
}

pub fn action<A: FormAction>() -> MethodRouter<App> {
    page(open::<A>).merge(posted(submit::<A>))
}

async fn open<A: FormAction>(mut req: ConsoleRequest) -> PageResult {
    if req.input.is_sent
        && let Some(done) =
            SentForm::of(&req.secret, &req.path, &req.input).saved_answer(&req.app).await?
    {
        return req.show("Done", done);
    }
    let form = A::form(&req).await?;
    match req.input.is_sent {
        true => show_step::<A>(&req, &form).await,
        // The review gets an address of its own, which still shows something once its subject is gone.
        false if form.fields.is_empty() => {
            req.input.is_sent = true;
            go_to_step::<A>(req, &form, "review").await
        }
        false => form.render(&req, None, None),
    }
}

async fn submit<A: FormAction>(mut req: ConsoleRequest) -> PageResult {
    let sent = SentForm::of(&req.secret, &req.path, &req.input);
    if let Some(done) = sent.saved_answer(&req.app).await? {
        return sent.redirect(&done);
    }
    let form = A::form(&req).await.and_then(|form| form.unless_stale(&req.input));
    let step = req.input.text("step");
    let outcome = match &form {
        Ok(form) if step == "edit" => return go_to_step::<A>(req, form, "edit").await,
        Ok(form) if step != "confirm" && !form.is_immediate => {
            return go_to_step::<A>(req, form, "review").await;
        }
        Ok(form) if !form.is_destructive && gives_other_access::<A>(&req).await => Err(
            Error::conflict("this now gives other access than you reviewed, so nothing was done")
                .hint("review it again"),
        ),
        Ok(_) => {
            let mut acting = req.clone();
            acting.actor.form = Some(sent.id);
            A::perform(&acting).await
        }
        Err(error) => Err(error.clone()),
    };
    let mut error = match outcome {
        Ok(done) => return sent.answer(&req, done).await,
        Err(error) => error,
    };
    if error.code == Code::Halted && req.app.is_sent(sent.id).await? {
        let done = Done::new("Stored, but not on every node", "The change is not in force yet.");
        return sent
            .answer(&req, done.warnings([error.to_string()]).link("Go to the start", paths::HOME))
            .await;
    }
    // A second click fails on the work of the first.
    if let Some(done) = sent.saved_answer(&req.app).await? {
        return sent.redirect(&done);
    }
    let Some(form) = form.ok().filter(|_| error.code != Code::Unauthenticated) else {
        return Err(error);
    };
    key_proof::drop_refused_challenge(&mut req.input, &mut error);
    let is_of_field =
        form.is_immediate || form.fields.iter().any(|field| is_about(&error, field.name));
    req.refusal = Some(error);
    go_to_step::<A>(req, &form, if is_of_field { "edit" } else { "review" }).await
}

/// Whether other changes since the review have altered what this one gives.
async fn gives_other_access<A: FormAction>(req: &ConsoleRequest) -> bool {
    let mut trial = req.clone();
    trial.actor.warnings = Default::default();
    req.input.has("gains")
        && A::review(&trial)
            .await
            .ok()
            .flatten()
            .is_some_and(|now| now.gains() != req.input.text("gains"))
}

async fn go_to_step<A: FormAction>(mut req: ConsoleRequest, form: &Form, step: &str) -> PageResult {
    req.input.set("step", step);
    req.input.set("once", nonce());
    form.fields
        .iter()
        .filter(|field| field.is_secret())
        .for_each(|field| req.input.remove(field.name));
    match req.draft_address()? {
        Some(address) => redirect(&address),
        None => show_step::<A>(&req, form).await,
    }
}

async fn show_step<A: FormAction>(req: &ConsoleRequest, form: &Form) -> PageResult {
    if req.input.text("step") == "edit" {
        return form.render(req, None, req.refusal.as_ref());
    }
    match A::review(req).await {
        Ok(review) => form.render(req, review, req.refusal.as_ref()),
        Err(error) if form.fields.is_empty() || error.code == Code::Unauthenticated => Err(error),
        Err(error) => form.render(req, None, Some(&error)),
    }
}

#[derive(Template)]
#[template(path = "action.html")]
struct ActionPage<'a> {
    req: &'a ConsoleRequest,
    form: &'a Form,
    fields: Fields,
    /// The preview of the change with its confirmation fields, or `None` before the review step.
    review: Option<(Review, Fields)>,
    command: String,
    /// Tells this showing of the form from others, so that it makes its change only once.
    once: String,
    /// The [`Form::starting_values`] of when it was opened.
    seen: String,
}

impl Form {
    /// A form with no fields, which takes something away.
    fn removal(
        title: impl Display,
        button_label: &'static str,
        args: &[&dyn Display],
        cancel: impl Display,
    ) -> Self {
        let (title, cancel) = (title.to_string(), cancel.to_string());
        Self {
            title,
            button_label,
            is_destructive: true,
            cli_args: cli_args(args),
            cancel,
            ..Self::default()
        }
    }

    fn starting_values(&self) -> String {
        Field::digest_of_values(&self.fields).to_string()
    }

    /// A form sends back the values that it began with, which must not undo someone else's change.
    fn unless_stale(self, input: &Input) -> Result<Self> {
        if input.has("seen") && input.text("seen") != self.starting_values() {
            let cause = "someone has changed this since you opened the form, so nothing was done";
            return Err(Error::conflict(cause).hint("open its page again"));
        }
        Ok(self)
    }

    fn render(
        &self,
        req: &ConsoleRequest,
        review: Option<Review>,
        refusal: Option<&Error>,
    ) -> PageResult {
        let fields = Fields::fill(self.fields.clone(), &req.input, refusal);
        let review = review.map(|review| {
            let own = Fields::fill(review.fields.clone(), &req.input, refusal);
            (review, own)
        });
        let flags = fields.flags().chain(review.iter().flat_map(|(_, own)| own.flags()));
        let words = Vec::from_iter(self.cli_args.iter().cloned().chain(flags));
        let command = format!("keyvouch {}", show::command(&words));
        let once =
            if review.is_some() { req.input.text("once").into() } else { nonce().to_string() };
        let seen = req.input.optional("seen")?.unwrap_or_else(|| self.starting_values());
        let page = ActionPage { req, form: self, fields, review, command, once, seen };
        with_status(refusal, req.show(&self.title, page))
    }
}

/// Checks that the actor may perform `action`, and that the cluster in the path exists.
async fn authorize(req: &ConsoleRequest, action: Action<'_>) -> Result<()> {
    req.actor.authorize(action)?;
    req.app.cluster(&req.actor, req.cluster()).await.map(drop)
}

/// What was typed into a field that is an argument of the command, or else a stand-in for it.
fn argument(req: &ConsoleRequest, field: &str) -> String {
    Some(req.input.echo(field))
        .filter(|text| !text.is_empty() && !text.starts_with('-'))
        .map_or(field.to_uppercase(), Into::into)
}

/// Which of the fields for a person, a group and a bot is filled in.
fn holder_field(input: &Input) -> Result<&'static str> {
    match Vec::from_iter(["person", "group", "bot"].into_iter().filter(|field| input.has(field)))[..]
    {
        [only] => Ok(only),
        _ => Err(Error::invalid("person", "give either a person, a group or a bot")),
    }
}

/// The fields that say when something ends. With all three empty, that stays as it is.
fn expiry_fields() -> Vec<Field> {
    vec![
        Field::line("ttl", "Ends after").hint("From now, such as 8h or 2w."),
        Field::line("expires_at", "Or ends at")
            .hint("Such as 2030-01-31T18:00:00Z. A date alone means its start, in UTC."),
        Field::check("never_expires", "Or never ends"),
    ]
}

impl Done {
    fn back_to_cluster(self, req: &ConsoleRequest, tab: &str) -> Self {
        self.link(format!("Back to {}", req.cluster()), paths::cluster(req.cluster()) + tab)
    }
}
