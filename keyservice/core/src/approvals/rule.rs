//! Who must approve: for an on-request grant, and for the operators of a cluster.

use keylist::{Name, PersonName};
use keyvouch_api::clusters::ClusterSettings;
use keyvouch_api::limits;
use serde::{Deserialize, Serialize};

use crate::db::Db;
use crate::error::{Error, Result};
use crate::people::names::Names;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalRule {
    /// `None` is the cluster's operators.
    pub approvers: Option<Name>,
    pub approvals: u32,
}

impl ApprovalRule {
    /// Reads the two columns of a grant or a cluster. `None` if no approval is needed.
    pub fn stored(approvers: &Option<Name>, approvals: Option<u32>) -> Option<Self> {
        Some(Self { approvers: approvers.clone(), approvals: approvals? })
    }

    pub fn new(approvers: Option<Name>, approvals: Option<u32>) -> Result<Self> {
        match approvals.unwrap_or(1) {
            approvals @ 1..=limits::APPROVALS => Ok(Self { approvers, approvals }),
            _ => {
                Err(Error::invalid("approvals", format!("must be from 1 to {}", limits::APPROVALS)))
            }
        }
    }

    /// The rule that a cluster has after these settings.
    pub fn changed(old: Option<Self>, settings: &ClusterSettings) -> Result<Option<Self>> {
        let ClusterSettings { require_approval, approvers, approvals, .. } = settings.clone();
        if require_approval.unwrap_or(old.is_some()) {
            let (old_approvers, old_approvals) =
                old.map(|old| (old.approvers, old.approvals)).unzip();
            Self::new(approvers.or(old_approvers.flatten()), approvals.or(old_approvals)).map(Some)
        } else if approvers.is_some() || approvals.is_some() {
            Err(Error::invalid(
                "require_approval",
                "`approvers` and `approvals` need it to be true",
            ))
        } else {
            Ok(None)
        }
    }

    /// The people who may approve in the cluster now, in order: among all, or among `only` this one.
    pub async fn people(
        &self,
        db: &mut Db,
        cluster: &Name,
        only: Option<&PersonName>,
    ) -> Result<Vec<PersonName>> {
        let (holders, condition) = match &self.approvers {
            Some(group) => ("members", sql!("AND h.group_name = $group")),
            None => (
                "held_roles",
                sql!("AND h.role <> 'viewer' AND COALESCE(h.cluster, $cluster) = $cluster"),
            ),
        };
        let active = sql!(
            "SELECT DISTINCT p.name FROM {holders} h JOIN people p ON p.name = h.person WHERE p.suspended_at IS NULL
             AND p.held_back IS NULL AND COALESCE(h.expires_at > $db.now, TRUE) AND COALESCE(p.expires_at > $db.now, TRUE)"
        );
        let mut people: Vec<PersonName> =
            db.all(active.then(condition).and("h.person = ?", &only)).await?;
        let names = Names::load(db, &people).await?;
        people.retain(|person| !names.revocations(person).any(|ban| ban.holds_in(cluster)));
        people.sort();
        Ok(people)
    }

    /// Fails if the group does not exist. Returns a warning if it is too small.
    pub async fn check(&self, db: &mut Db, cluster: &Name) -> Result<Option<String>> {
        let Some(group) = &self.approvers else { return Ok(None) };
        let missing = || Error::not_found("group", group.as_str(), "group list").field("approvers");
        db.group(group.as_str()).await?.ok_or_else(missing)?;
        let count = self.people(db, cluster, None).await?.len();
        Ok((count < self.approvals as usize).then(|| {
            format!(
                "each request needs {} of {group}, and only {count} can approve now",
                self.approvals
            )
        }))
    }
}
