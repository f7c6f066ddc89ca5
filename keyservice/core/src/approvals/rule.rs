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

    /// The people who may approve in the cluster now, in order.
    pub async fn people(&self, db: &mut Db, cluster: &Name) -> Result<Vec<PersonName>> {
        let mut people = match &self.approvers {
            Some(group) => db.approving_members(group).await?,
            None => db.approving_operators(cluster).await?,
        };
        let names = Names::load(db, &people).await?;
        people.retain(|person| !names.revocations(person).any(|ban| ban.holds_in(cluster)));
        people.sort();
        Ok(people)
    }

    /// Fails if the group does not exist. Returns a warning if it is too small.
    pub async fn check(&self, db: &mut Db) -> Result<Option<String>> {
        let Some(group) = &self.approvers else { return Ok(None) };
        let missing = || Error::not_found("group", group.as_str(), "group list").field("approvers");
        db.group(group.as_str()).await?.ok_or_else(missing)?;
        let is_too_small = db.approving_members(group).await?.len() < self.approvals as usize;
        Ok(is_too_small.then(|| {
            format!("{group} has too few active members to give {} approvals", self.approvals)
        }))
    }
}
