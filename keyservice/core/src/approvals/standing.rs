//! Holding operators to approval for new standing access.
//!
//! A write notes what each of its records gives. If no approved request names just that, the write
//! is rolled back and such a request is filed. So what is approved is the effect itself, whichever
//! command, form or file has it.

use keylist::Time;
use keyvouch_api::approvals::{AccessRequest, ChangeStep, RequestState};
use keyvouch_api::roles::Role;
use serde::Serialize;
use serde_json::{Value, json};

use super::filing::{Draft, open_requests_of, waiting};
use super::rule::ApprovalRule;
use crate::audit::effect::Reach;
use crate::prelude::*;

/// The fields of a record that differ when the same change is made again, or that only repeat others.
const LEFT_OUT: [&str; 9] = [
    "by",
    "created_at",
    "created_by",
    "id",
    "last_used_at",
    "nodes_matched",
    "owner",
    "public_key",
    "seq",
];

fn gives_standing_access(event: &Event) -> bool {
    match event {
        Event::ShortGrantsAdded { .. } => false,
        // The attach template decides what a grant for tasks runs.
        Event::SshSettingsChanged { .. } => true,
        Event::RoleAdded { binding, .. } | Event::RoleExpiryChanged { binding, .. } => {
            binding.role >= Role::Operator && event.effect().gives > Reach::Nothing
        }
        _ => event.effect().gives == Reach::Access,
    }
}

fn step(action: &str, detail: &impl Serialize) -> ChangeStep {
    let mut step = match json!(detail) {
        Value::Object(fields) => fields,
        _ => ChangeStep::new(),
    };
    step.retain(|name, value| {
        !LEFT_OUT.contains(&name.as_str())
            && !value.is_null()
            && *value != false
            && *value != json!([])
    });
    step.insert("action".into(), action.into());
    step
}

/// The steps of an event, or some more than [`limits::CHANGE_STEPS`] of them.
fn steps(event: &Event) -> Vec<ChangeStep> {
    let (Event::KeysAdded(batch) | Event::KeysImported(batch)) = event else {
        return vec![step(event.action(), &json!(event)["detail"])];
    };
    let keys = batch.added.iter().chain(&batch.renewed).map(|key| step("key.add", key));
    keys.chain(batch.grants.iter().map(|grant| step("grant.add", grant)))
        .take(limits::CHANGE_STEPS + 1)
        .collect()
}

/// Whether the request names these steps. An expiry that was given as a duration has moved on since
/// the request was filed, so it may be later by that much.
fn is_for(request: &AccessRequest, steps: &[ChangeStep], now: Time) -> bool {
    let slack =
        now.since(request.created_at).unwrap_or_default() + std::time::Duration::from_secs(10);
    let split = |step: &ChangeStep| {
        let mut rest = step.clone();
        (rest.remove("expires_at").and_then(|at| at.as_str()?.parse::<Time>().ok()), rest)
    };
    let is_alike = |(new, named): (&ChangeStep, &ChangeStep)| match (split(new), split(named)) {
        ((Some(end), new), (Some(named_end), named)) => {
            new == named && named_end <= end && end <= named_end + slack
        }
        (new, named) => new == named,
    };
    steps.len() == request.change.len() && steps.iter().zip(&request.change).all(is_alike)
}

/// A cluster's steps that lack approval, and the request for them if one is pending.
pub(crate) struct Unapproved {
    cluster: Name,
    steps: Vec<ChangeStep>,
    pending: Option<AccessRequest>,
}

impl Write<'_> {
    /// Notes what the event gives, in each cluster that holds the actor to approval.
    pub(crate) async fn note_standing_access(
        &mut self,
        cluster: Option<&Name>,
        event: &Event,
    ) -> Result<()> {
        let is_role = matches!(event, Event::RoleAdded { .. } | Event::RoleExpiryChanged { .. });
        if self.actor.credential.is_none()
            || self.actor.may(Action::OverrideApprovals)
            || !(cluster.is_some() || is_role)
            || !gives_standing_access(event)
        {
            return Ok(());
        }
        for cluster in self.db.clusters_requiring_approval(cluster).await? {
            let noted = self.to_approve.entry(cluster.clone()).or_default();
            noted.extend(steps(event));
            if noted.len() > limits::CHANGE_STEPS {
                let cause = format!(
                    "{cluster} requires approval, and this has over {} steps for an approver to read",
                    limits::CHANGE_STEPS
                );
                return Err(Error::forbidden(cause).hint("split it, or have an admin do it"));
            }
        }
        Ok(())
    }

    /// Uses up the approvals that this write needs, and returns what has none.
    pub(crate) async fn use_approvals(&mut self) -> Result<Vec<Unapproved>> {
        let mut missing = Vec::new();
        for (cluster, steps) in std::mem::take(&mut self.to_approve) {
            let open = open_requests_of(&mut self.db, &self.actor, &cluster).await?;
            match open.into_iter().find(|request| is_for(request, &steps, self.origin.at)) {
                Some(request) if request.state == RequestState::Approved => {
                    let used = AccessRequest {
                        state: RequestState::Used,
                        expires_at: self.origin.at,
                        ..request
                    };
                    self.db.update_request(&used).await?;
                    self.record_side_effect(Some(&cluster), Event::RequestUsed(used)).await?;
                }
                _ if self.is_dry_run => self.warnings.push(format!(
                    "{cluster} requires approval, so making this change first files a request"
                )),
                pending => missing.push(Unapproved { cluster, steps, pending }),
            }
        }
        Ok(missing)
    }
}

impl Service {
    /// Files the requests that a refused change needs, and returns its refusal.
    pub(crate) async fn request_change(
        &self,
        actor: &Actor,
        missing: Vec<Unapproved>,
    ) -> Result<Error> {
        let mut write = self.begin(actor).await?;
        let mut requests = Vec::new();
        for Unapproved { cluster, steps, pending } in missing {
            let ClusterRow { approvers, approvals, .. } = write.cluster(cluster.as_str()).await?;
            match (pending, ApprovalRule::stored(&approvers, approvals)) {
                (Some(request), _) => requests.push(request),
                (None, Some(rule)) => requests
                    .push(write.file_request(Draft::to_change(cluster, steps, rule)).await?.0),
                (None, None) => {}
            }
        }
        actor.warnings.extend(std::mem::take(&mut write.warnings));
        write.finish().await?;
        let Some((first, others)) = requests.split_first() else {
            return Ok(
                Error::conflict("the cluster's settings have just changed").hint("try again")
            );
        };
        actor.warnings.extend(
            others
                .iter()
                .map(|other| {
                    format!("the request {} in {} must be approved too", other.id, other.cluster)
                })
                .collect::<Vec<_>>(),
        );
        Ok(waiting(first))
    }
}
