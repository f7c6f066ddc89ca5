//! Groups whose members the provider's groups claim decides.

use std::collections::BTreeSet;

use keylist::{Note, PersonName};
use keyvouch_api::people::Group;

use super::settings;
use crate::grants::rules::Expiry;
use crate::prelude::*;

impl Write<'_> {
    /// Hands the group to the provider, or for an empty value back to the admins. Until they next
    /// sign in or are asked about, people count with the claim that they last had.
    pub(crate) async fn set_from_provider(&mut self, group: &Group, value: Note) -> Result<()> {
        let from_provider = Some(value).filter(|value| !value.as_str().is_empty());
        if group.scim_id.is_some() {
            return Err(Error::conflict(format!("SCIM decides the members of {}", group.name))
                .field("from_provider")
                .hint("make another group"));
        }
        if from_provider == group.from_provider {
            return Ok(());
        }
        self.warn_if_owned(&group.owner, format_args!("the group {}", group.name));
        self.db.set_from_provider(&group.name, from_provider.as_ref()).await?;
        if let Some(value) = &from_provider {
            settings::find(&mut self.db).await?;
            let claims = self.db.claimed_groups().await?.into_iter();
            let inside = claims.filter(|(_, groups)| groups.contains(&value.to_string()));
            let inside = BTreeSet::from_iter(inside.map(|(person, _)| person));
            let mut outside = self.db.members(&group.name).await?;
            outside.retain(|person| !inside.contains(person));
            if let Some(event) = self
                .store_members(&group.name, (&Vec::from_iter(inside), Expiry::Set(None)), &outside)
                .await?
            {
                self.record(None, event).await?;
            }
        }
        self.record(None, Event::GroupSet { from_provider, group: group.name.clone() }).await
    }

    /// Brings the person's memberships in line with their groups claim.
    pub(super) async fn follow_claim(
        &mut self,
        person: &PersonName,
        claimed: &Vec<String>,
    ) -> Result<()> {
        self.db.set_claimed_groups(person, Some(claimed)).await?;
        let held = self.db.groups_of(person).await?;
        for (group, value) in self.db.provider_groups().await? {
            let person = std::slice::from_ref(person);
            let is_claimed = claimed.iter().any(|claimed| claimed == value.as_str());
            let (add, remove) = match (is_claimed, held.contains(&group)) {
                // In a halt, people leave groups but join none.
                (true, false) if self.db.halted_clusters().await?.is_empty() => (person, &[][..]),
                (false, true) => (&[][..], person),
                _ => continue,
            };
            if let Some(event) =
                self.store_members(&group, (add, Expiry::Unchanged), remove).await?
            {
                self.record_for_provider(event).await?;
            }
        }
        Ok(())
    }

    /// Like [`Self::record`], but it may remove the last admin: a leaver must not keep their access
    /// for that, and the service's host can always make a new admin.
    pub(crate) async fn record_for_provider(&mut self, event: Event) -> Result<()> {
        self.cancel_admin_check();
        self.record(None, event).await
    }
}
