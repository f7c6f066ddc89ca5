//! Access as code: bringing the service to what a configuration says.
//!
//! A plan tries its steps on a copy of the database, so it makes every check and holds no lock. An
//! apply makes such a plan, and then repeats its steps in one write if nothing has moved since.

mod checks;
mod clusters;
mod export;
mod grants;
mod groups;
mod outcome;
pub mod owners;
mod people;
mod person_keys;
mod planner;
mod roles;
mod sql;
mod steps;

use keyvouch_api::config::{Apply, Plan};

use self::planner::Planner;
use self::steps::{Run, Step};
use crate::auth::permissions::has_admin;
use crate::prelude::*;

/// A plan, and what makes it real.
struct Planned {
    plan: Plan,
    steps: Vec<Step>,
    /// The last audit record that it knows of.
    seen: i64,
}

impl Service {
    pub async fn plan_config(&self, actor: &Actor, request: &Apply) -> Result<Plan> {
        let _only_one = self.planning.lock().await;
        Ok(Box::pin(self.try_on_copy(actor, actor.as_admin(), request)).await?.plan)
    }

    pub async fn apply_config(&self, actor: &Actor, request: &Apply) -> Result<Plan> {
        let _only_one = self.applying.lock().await;
        for _ in 0..limits::APPLY_ATTEMPTS {
            let planned = Box::pin(self.try_on_copy(actor, actor.clone(), request)).await?;
            check_may_go_ahead(&planned.plan, request)?;
            // In a halt, even an apply with no steps goes on to learn that nodes may hold more.
            if planned.steps.is_empty()
                && self.store.read().await?.halted_clusters().await?.is_empty()
            {
                return Ok(planned.plan);
            }
            if let Some(revocations) = Box::pin(self.run(actor, Commit(&planned, request))).await? {
                return Ok(Plan { revocations, ..planned.plan });
            }
        }
        let cause =
            "other changes kept coming between the plan and the apply, so nothing was stored";
        Err(Error::new(Code::Interrupted, cause).hint("try again"))
    }

    /// Plans for `caller`, who must be able to view it all. The steps run with the rights of `runner`.
    async fn try_on_copy(&self, caller: &Actor, runner: Actor, request: &Apply) -> Result<Planned> {
        caller.authorize(Action::ViewAnyCluster)?;
        if request.config.checks.len() > limits::CHECKS {
            return Err(Error::invalid("checks", format!("give {} at most", limits::CHECKS))
                .hint("check groups in place of people"));
        }
        let mut before = self.store.snapshot().await?;
        let seen = before.last_audit_seq().await?;
        let mut write = Write::new(self, before.scratch_copy().await?, runner);
        before.now = write.db.now;
        let had_admin = has_admin(&mut write.db).await?;
        let break_glass = write.break_glass().await?;

        let mut planner = Planner::new(write, caller, request);
        Box::pin(planner.take_steps()).await?;
        if had_admin && !has_admin(&mut planner.write.db).await? {
            planner.plan.needs_force.push("it removes the last admin".into());
        }
        planner.plan.needs_force.extend(planner.write.lost_break_glass(break_glass).await?);
        Box::pin(planner.find_outcome(&mut before)).await?;
        drop(before);
        Box::pin(planner.run_checks()).await?;
        Ok(Planned { plan: planner.plan, steps: planner.steps, seen })
    }
}

impl Planner<'_> {
    /// Each part relies on those before it, so the first that has errors is the last.
    async fn take_steps(&mut self) -> Result<()> {
        Box::pin(self.plan_people()).await?;
        self.stop_at_errors()?;
        Box::pin(self.plan_clusters()).await?;
        Box::pin(self.plan_sso()).await?;
        Box::pin(self.plan_bots()).await?;
        Box::pin(self.plan_groups()).await?;
        self.stop_at_errors()?;
        Box::pin(self.plan_approval_rules()).await?;
        Box::pin(self.plan_roles()).await?;
        Box::pin(self.plan_grants()).await?;
        self.stop_at_errors()?;
        Box::pin(self.remove_groups_and_bots()).await?;
        Box::pin(self.remove_clusters()).await?;
        self.write.check_pending().await?;
        self.stop_at_errors()
    }
}

fn check_may_go_ahead(plan: &Plan, request: &Apply) -> Result<()> {
    if request.digest.is_some_and(|digest| digest != plan.digest) {
        let cause = "something that the plan relied on has changed, so nothing was stored";
        return Err(Error::conflict(cause).hint("make a new plan, and review it"));
    }
    let failure = |check: &keyvouch_api::ItemProblem| {
        let error = Error::conflict(check.explanation.as_deref().unwrap_or_default());
        Error { field: check.field.clone(), ..error }
    };
    planner::fail_if_any(plan.failed_checks.iter().map(failure).collect())?;
    match plan.needs_force.is_empty() || request.force {
        true => Ok(()),
        false => Err(Error { field: None, ..Error::needs_force(plan.needs_force.join("; and ")) }),
    }
}

/// Takes a plan's steps for real. Its outcome is `None` if the plan is out of date.
#[derive(Clone)]
struct Commit<'a>(&'a Planned, &'a Apply);

impl Change for Commit<'_> {
    type Outcome = Option<Vec<Name>>;

    fn action(&self) -> Action<'_> {
        Action::OperateAnyCluster
    }

    async fn prepare(&self, _: &Service, _: &Actor) -> Result<Urgency> {
        Ok(match self.0.steps.iter().all(Step::is_removal) {
            true => Urgency::BulkRemoval("config.apply", limits::BULK_REMOVAL_GIVES_WAY),
            false => Urgency::Long("config.apply"),
        })
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Self::Outcome> {
        let Self(Planned { plan, steps, seen }, request) = self;
        if write.db.has_moved_since(*seen).await? {
            return Ok(None);
        }
        if steps.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let mut run = Run::repeat(write, request);
        for step in steps {
            let refused = run.take(write, step.clone()).await?.refused;
            refused.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))?;
        }
        run.finish(write, plan.changes.len()).await.map(Some)
    }
}
