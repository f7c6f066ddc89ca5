//! The part of an upgrade that SQL cannot do: applying this release's rules to the people that an
//! older release stored.

use crate::error::Result;
use crate::people::names;
use crate::write::Write;

impl Write<'_> {
    /// Does any work that a migration has left. Returns whether it changed a list or added a ban.
    pub(crate) async fn finish_upgrade(&mut self) -> Result<bool> {
        if !self.db.take_upgrade().await? {
            return Ok(false);
        }
        self.assign_missing_ids().await?;
        self.db.record_all_spellings().await?;
        for name in self.db.people_with_other_spellings().await? {
            let spellings = names::spellings(&mut self.db, &name).await?;
            self.db.merge_spellings(&spellings, &name).await?;
        }
        self.db.attribute_to_owner(None).await?;

        let mut has_changed = !self.touched().is_empty();
        for name in self.db.suspended_people().await? {
            has_changed |= self.keep_suspended(&name).await?;
        }
        for name in self.db.bound_names().await? {
            has_changed |= self.ban_new_keys(&name).await?;
        }
        Ok(has_changed)
    }
}
