//! Holding operators to approval for new standing access.
//!
//! A write notes what each of its records gives. If no approved request names just that, the write
//! is rolled back and such a request is filed. So what is approved is the effect itself, whichever
//! command, form or file has it.

use keylist::Time;
use keylist::head::{EndConnections, Settings};
use keyvouch_api::approvals::{AccessRequest, ChangeStep, RequestState};
use keyvouch_api::roles::Role;
use serde::Serialize;
use serde_json::{Value, json};

use super::filing::{Draft, is_requester, open_requests_of, waiting};
use super::rule::ApprovalRule;
use crate::audit::effect::Reach;
use crate::grants::rules::outlasts;
use crate::grants::terms::GrantTerms;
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

/// Whether a grant that was for all nodes is now for some, and otherwise allows no more.
fn is_narrowed(old: &GrantTerms, new: &GrantTerms) -> bool {
    old.nodes.is_none() && old.options == new.options && !outlasts(new.expires_at, old.expires_at)
}

/// `cluster` is as it was before the write.
fn gives_standing_access(event: &Event, cluster: &ClusterRow) -> bool {
    match event {
        // These decide what a grant for tasks runs, and where a jump host forwards to.
        Event::SshSettingsChanged { .. } | Event::RouteChanged { .. } => true,
        Event::KeyChanged { before, grant } if is_narrowed(before, &grant.terms()) => false,
        Event::GrantChanged { before, grant }
            if is_narrowed(before, &GrantTerms::of_team(grant)) =>
        {
            false
        }
        Event::ClusterChanged { settings, login_retention } => {
            let ending_more =
                Settings { end_connections: EndConnections::Ungranted, ..cluster.settings };
            (*settings, *login_retention) != (ending_more, cluster.login_retention)
        }
        Event::RoleAdded { binding, .. } | Event::RoleExpiryChanged { binding, .. } => {
            binding.role >= Role::Operator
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
            && *value != json!({})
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

/// The grants that a node's new labels or name bring onto it.
async fn opened_grants(db: &mut Db, cluster: &Name, event: &Event) -> Result<Vec<ChangeStep>> {
    let (old, new) = match event {
        Event::NodeRelabelled { before, labels, name, .. } => {
            ((name, before.clone()), (name, labels.clone()))
        }
        Event::NodeRenamed { before, id, name } => {
            let labels =
                db.node(cluster, id.as_str()).await?.map(|node| node.labels).unwrap_or_default();
            ((before, labels.clone()), (name, labels))
        }
        _ => return Ok(Vec::new()),
    };
    let mut selectors = db.selectors_in_force(cluster).await?;
    selectors.retain(|nodes| nodes.matches(new.0, &new.1) && !nodes.matches(old.0, &old.1));
    let grants = db.grants_selecting(cluster, &selectors).await?;
    Ok(grants
        .iter()
        .map(|grant| step(&format!("which brings onto {} the grant", new.0), grant))
        .collect())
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
        // A role's record does not say how its expiry was given.
        ((Some(end), new), (Some(named_end), named))
            if named.contains_key("ttl") || named.contains_key("role") =>
        {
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
            || matches!(event, Event::ShortGrantsAdded { .. })
            || event.effect().gives == Reach::Nothing
        {
            return Ok(());
        }
        let mut clusters = self.db.clusters_requiring_approval(cluster).await?;
        clusters.retain(|cluster| gives_standing_access(event, cluster));
        for ClusterRow { name: cluster, .. } in clusters {
            let opened = opened_grants(&mut self.db, &cluster, event).await?;
            let noted = self.to_approve.entry(cluster.clone()).or_default();
            noted.extend(steps(event).into_iter().chain(opened));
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
            if pending.is_none()
                && let Some(denial) = recent_denial(&mut write, &cluster, &steps).await?
            {
                return Ok(denial);
            }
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
        Ok(waiting(self, first))
    }
}

/// Repeating a command is how its maker learns of the decision, so for a while that does not ask again.
async fn recent_denial(
    write: &mut Write<'_>,
    cluster: &Name,
    steps: &[ChangeStep],
) -> Result<Option<Error>> {
    let now = write.origin.at;
    let mut denied =
        write.db.requests_denied_since(cluster, now - limits::AFTER_DENIAL).await?.into_iter();
    let same =
        denied.find(|request| is_requester(&write.actor, request) && is_for(request, steps, now));
    Ok(same.and_then(|request| {
        let again = request.expires_at + limits::AFTER_DENIAL;
        Some(
            Error::forbidden(request.denial()?)
                .hint(format!("you can ask for the same again after {again}")),
        )
    }))
}
