//! What all parts of a plan share: taking a step on the copy, ownership, and remarks.
//!
//! A *place* is a path into the configuration, such as `clusters.prod.grants[2]`. It is empty for
//! something that is planned because the configuration lacks it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::ItemProblem;
use keyvouch_api::config::{Apply, Config, Fields, ObjectKind, Plan, PlannedAction, PlannedChange};
use keyvouch_api::revocations::RevocationKind;

use super::owners::Object;
use super::steps::{Report, Run, Scope, Step};
use crate::people::names::{Names, why_revoked};
use crate::prelude::*;

pub(super) struct Planner<'a> {
    /// On the copy of the database.
    pub write: Write<'a>,
    pub caller: &'a Actor,
    pub request: &'a Apply,
    pub config: &'a Config,
    pub run: Run,
    pub steps: Vec<Step>,
    /// The clusters whose settings the configuration makes or changes.
    pub changed_clusters: Vec<Name>,
    pub plan: Plan,
    errors: Vec<Error>,
    /// By their owner, the objects that the configuration has as they are: how many, and the first place.
    pub unowned: BTreeMap<Option<Name>, (usize, String)>,
    /// The people whom the configuration names. It is loaded once they have been planned.
    pub names: Names,
    /// Why those in `people` who do not exist are not added, by their name in lower case.
    pub absent: BTreeMap<String, String>,
    /// The keys that are registered or unregistered.
    pub moved_keys: BTreeSet<Fingerprint>,
}

/// How a plan shows an object.
#[derive(Clone)]
pub(super) struct Label {
    pub kind: ObjectKind,
    pub cluster: Option<Name>,
    pub name: String,
}

impl Label {
    pub fn new(kind: ObjectKind, cluster: Option<&Name>, name: impl ToString) -> Self {
        Self { kind, cluster: cluster.cloned(), name: name.to_string() }
    }
}

/// An object that exists, and that the configuration has too.
pub(super) struct Existing<'a> {
    pub label: &'a Label,
    pub object: Object,
    pub scope: Scope,
    pub owner: Option<&'a Name>,
    pub fields: &'a Fields,
}

impl<'a> Planner<'a> {
    pub fn new(mut write: Write<'a>, caller: &'a Actor, request: &'a Apply) -> Self {
        Self {
            run: Run::begin(&mut write, request),
            write,
            caller,
            request,
            config: &request.config,
            steps: Vec::new(),
            changed_clusters: Vec::new(),
            plan: Plan::default(),
            errors: Vec::new(),
            unowned: BTreeMap::new(),
            names: Names::default(),
            absent: BTreeMap::new(),
            moved_keys: BTreeSet::new(),
        }
    }

    pub fn owns(&self, owner: &Option<Name>) -> bool {
        owner.as_ref() == Some(&self.run.source)
    }

    pub fn has_passed(&self, time: Option<Time>) -> bool {
        time.is_some_and(|at| at <= self.write.origin.at)
    }

    /// Fails unless the caller may view this. Call it before saying anything of what is stored.
    pub fn check_view(&self, place: &str, scope: &Scope) -> Result<()> {
        self.caller.authorize(scope.viewing()).map_err(|error| match place {
            "" => Error::forbidden(format!(
                "the source `{}` owns things that you may not view, and the files lack",
                self.run.source
            ))
            .hint("give your files a --source of their own"),
            _ => at(place, error),
        })
    }

    /// Takes a step and keeps it. Returns false if it was refused.
    pub async fn take(&mut self, place: &str, step: Step) -> Result<bool> {
        let Some(report) = self.attempt(place, step.clone()).await? else { return Ok(false) };
        report.warnings.into_iter().for_each(|(_, warning)| self.warn(place, warning));
        self.steps.push(step);
        Ok(true)
    }

    /// Takes a step, and leaves it to the caller to keep what of it has worked.
    pub async fn attempt(&mut self, place: &str, step: Step) -> Result<Option<Report>> {
        self.check_view(place, &step.scope())?;
        let report = Box::pin(self.run.take(&mut self.write, step)).await;
        self.unless_refused(place, report)
    }

    /// Notes a refusal, and returns a failure.
    pub fn unless_refused<T>(&mut self, place: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) => self.refuse(place, error).map(|()| None),
        }
    }

    pub fn refuse(&mut self, place: &str, error: Error) -> Result<()> {
        if error.is_failure() {
            return Err(error);
        }
        self.errors.push(at(place, error));
        if self.errors.len() >= limits::IMPORT_ERRORS { self.stop_at_errors() } else { Ok(()) }
    }

    pub fn stop_at_errors(&mut self) -> Result<()> {
        fail_if_any(std::mem::take(&mut self.errors))
    }

    pub fn warn(&mut self, place: &str, text: impl Display) {
        if self.plan.warnings.len() < limits::IMPORT_ERRORS {
            self.plan.warnings.push(remark(place, text));
        }
    }

    pub fn skip(&mut self, place: &str, why: impl Display) {
        self.plan.skipped.push(remark(place, why));
    }

    pub fn show(
        &mut self,
        action: PlannedAction,
        label: &Label,
        mut before: Fields,
        mut after: Fields,
    ) {
        if action == PlannedAction::Change {
            before.retain(|name, value| {
                after.get(name) != Some(value) || after.remove(name).is_none()
            });
        }
        let Label { kind, cluster, name } = label.clone();
        self.plan.changes.push(PlannedChange { action, kind, cluster, name, before, after });
    }

    pub fn show_added(&mut self, label: &Label, fields: Fields) {
        self.show(PlannedAction::Add, label, Fields::new(), fields);
    }

    pub async fn remove(&mut self, label: &Label, fields: Fields, step: Step) -> Result<()> {
        if self.take("", step).await? {
            self.show(PlannedAction::Remove, label, fields, Fields::new());
        }
        Ok(())
    }

    pub async fn release(&mut self, label: &Label, scope: Scope, object: Object) -> Result<()> {
        if self.take("", Step::Release(scope, object)).await? {
            self.show(PlannedAction::Release, label, Fields::new(), Fields::new());
        }
        Ok(())
    }

    /// Returns whether the source may change the object, which it adopts if it is told to. If not, and
    /// the configuration `disagrees` with how the object is, that is an error.
    pub async fn claim(
        &mut self,
        place: &str,
        existing: Existing<'_>,
        disagrees: bool,
    ) -> Result<bool> {
        let Existing { label, object, scope, owner, fields } = existing;
        if owner == Some(&self.run.source) {
            return Ok(true);
        }
        if self.request.adopt {
            let is_taken = self.take(place, Step::Own(scope, object)).await?;
            let mut before = fields.clone();
            before.extend(owner.map(|owner| ("owner".into(), owner.as_str().into())));
            self.show(PlannedAction::Adopt, label, before, Fields::new());
            return Ok(is_taken);
        }
        if disagrees {
            let whose = owner.map_or("was made by hand".into(), |owner| {
                format!("belongs to the source `{owner}`")
            });
            let error =
                Error::conflict(format!("this is not as the service has it, where it {whose}"));
            self.refuse(place, error.hint("to take it over, add --adopt"))?;
        }
        self.unowned.entry(owner.cloned()).or_insert((0, place.into())).0 += 1;
        Ok(false)
    }

    /// The stored spelling of a name, or the name itself if there is no such person.
    pub fn spelling(&self, name: &PersonName) -> PersonName {
        self.names.person(name).ok().flatten().unwrap_or(name).clone()
    }

    /// Whether a person may be given something new in `cluster`, or in all. If not, it says why.
    pub async fn may_give_to(
        &mut self,
        place: &str,
        name: &PersonName,
        cluster: Option<&Name>,
    ) -> Result<bool> {
        let found = self.names.person(name).map(|found| found.cloned());
        let Some(found) = self.unless_refused(place, found)? else { return Ok(false) };
        let ban = self.names.revocations(name).find(|ban| {
            ban.kind == RevocationKind::Revocation
                && cluster.map_or(ban.scope().is_none(), |name| ban.holds_in(name))
        });
        let why = match (ban, found) {
            (Some(ban), _) => why_revoked(name, ban),
            (None, Some(_)) => {
                if self.names.revocations(name).any(|ban| ban.kind == RevocationKind::Suspension) {
                    self.warn(place, format!("{name} is suspended, so this is no gain yet; it takes effect when they are resumed"));
                }
                return Ok(true);
            }
            (None, None) => match self.absent.get(&crate::people::names_sql::fold(name.as_str())) {
                Some(why) => why.clone(),
                None if self.write.db.removed_person(name.as_str()).await?.is_some() => {
                    format!("{name} is removed")
                }
                None => {
                    let error = Error::new(Code::NotFound, format!("there is no person `{name}`"));
                    return self
                        .refuse(place, error.hint("add them under `people`"))
                        .map(|()| false);
                }
            },
        };
        self.skip(place, why);
        Ok(false)
    }
}

/// Whether a field that the configuration gives has another value in `stored`.
pub(super) fn disagree(given: &Fields, stored: &Fields) -> bool {
    given.iter().any(|(name, value)| match (value.as_object(), stored.get(name)) {
        (Some(inner), other) => {
            disagree(inner, other.and_then(|other| other.as_object()).unwrap_or(&Fields::new()))
        }
        (None, other) => other != Some(value),
    })
}

/// Names a grant's or a role's holder, as `person ann`, `group sre` or `bot deploy`.
pub(super) fn holder(
    person: &Option<PersonName>,
    group: &Option<Name>,
    bot: &Option<Name>,
) -> String {
    let names = [
        person.as_ref().map(|name| format!("person {name}")),
        group.as_ref().map(|name| format!("group {name}")),
        bot.as_ref().map(|name| format!("bot {name}")),
    ];
    Vec::from_iter(names.into_iter().flatten()).join(" and ")
}

/// Moves an error to a place in the configuration.
fn at(place: &str, error: Error) -> Error {
    let cause = match error.field.as_ref().filter(|_| error.code != Code::NeedsForce) {
        Some(field) => format!("{field}: {}", error.cause),
        None => error.cause,
    };
    Error { cause, field: (!place.is_empty()).then(|| place.into()), ..error }
}

pub(super) fn remark(place: &str, text: impl Display) -> ItemProblem {
    ItemProblem { code: None, ..at(place, Error::conflict(text)).as_item(0) }
}

pub(super) fn fail_if_any(errors: Vec<Error>) -> Result<()> {
    let Some(first) = errors.first().cloned() else { return Ok(()) };
    Err(Error { items: errors.into_iter().enumerate().collect(), ..first })
}
