//! A record that belongs to no cluster also shows in the trail of each cluster whose access it changed.

use keyvouch_api::roles::Role;
use serde_json::{Map, Value};

use super::event::Offboarding;
use super::sql::Entry;
use crate::prelude::*;

/// The fields of such a record that say nothing about other clusters.
const SHOWN: [&str; 21] = [
    "added",
    "before",
    "bot",
    "expires_at",
    "fingerprint",
    "gid",
    "group",
    "id",
    "issuer",
    "kind",
    "login",
    "members",
    "person",
    "reason",
    "removed",
    "renewed",
    "revocation",
    "role",
    "shell",
    "source",
    "uid",
];

impl Write<'_> {
    pub(crate) async fn show_to_clusters(&mut self, entry: &Entry) -> Result<()> {
        if entry.cluster.is_some() {
            return Ok(());
        }
        let mut clusters = std::mem::take(&mut self.concerned);
        if let Ok(Some(event)) = Event::read(&entry.action, &entry.detail) {
            clusters.extend(concerned(&mut self.db, event).await?);
        }
        if !clusters.is_empty() {
            let summary = summary(serde_json::from_str(&entry.detail).unwrap_or_default());
            self.db.link_audit(entry.seq, &clusters, &summary.to_string()).await?;
        }
        Ok(())
    }
}

async fn concerned(db: &mut Db, event: Event) -> Result<Vec<Name>> {
    use Event::*;
    let revocations = match event {
        MembersChanged { group, .. } | GroupRenamed { group, .. } => {
            return Ok(db.clusters_open_to(&group).await?);
        }
        RoleAdded { binding, .. } | RoleExpiryChanged { binding, .. } | RoleRemoved(binding)
            if binding.role > Role::Viewer =>
        {
            return Ok(db.cluster_names().await?);
        }
        KeyRegistered { person, fingerprint, .. } | KeyUnregistered { person, fingerprint, .. } => {
            return Ok(db.clusters_accessed(&[fingerprint], Some(&person)).await?);
        }
        TrustAdded { trust, .. } | TrustRemoved(trust) => {
            return Ok(db.clusters_open_to_bot(&trust.bot).await?);
        }
        PersonChanged { person, .. }
        | PersonAccountChanged { person, .. }
        | PersonExpiryChanged { person, .. }
        | PersonHeldBack { person, .. }
        | PersonReleased { person }
        | PersonRenamed { person, .. } => {
            return Ok(db.clusters_accessed(&[], Some(&person)).await?);
        }
        Revoked(detail) => vec![detail.revocation.id],
        PersonSuspended(Offboarding { revocation, .. })
        | PersonRemoved(Offboarding { revocation, .. }) => {
            Vec::from_iter(revocation.map(|revocation| revocation.id))
        }
        RevocationExtended { id, .. } | RevocationLifted { id, .. } => vec![id],
        PersonResumed { lifted, .. } => lifted,
        _ => Vec::new(),
    };
    Ok(db.clusters_affected_by(&revocations).await?)
}

fn summary(detail: Value) -> Value {
    let Value::Object(fields) = detail else { return detail };
    let shown = fields.into_iter().filter(|(name, _)| SHOWN.contains(&name.as_str()));
    Map::from_iter(shown.map(|(name, value)| (name, summary(value)))).into()
}
