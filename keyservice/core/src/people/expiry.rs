//! A person's expiry. It ends each of their grants in the lists, so nodes enforce it offline.

use keylist::{PersonName, Time};
use keyvouch_api::people::Person;

use crate::prelude::*;

impl Write<'_> {
    /// Returns the audit event, or `None` if nothing changed.
    pub(crate) async fn set_expiry(
        &mut self,
        person: &mut Person,
        expires_at: Option<Time>,
    ) -> Result<Option<Event>> {
        if expires_at == person.expires_at {
            return Ok(None);
        }
        self.warnings.extend(person.owner.iter().map(|source| {
            format!("the source `{source}` owns {}, so its next apply will undo this, unless you change its files too or the expiry has passed by then", person.name)
        }));
        self.before_changing(&person.name).await?;
        self.db.update_expiry(&person.name, expires_at).await?;
        self.touch_attributed_keys(&person.name).await?;
        let before = std::mem::replace(&mut person.expires_at, expires_at);
        Ok(Some(Event::PersonExpiryChanged { person: person.name.clone(), before, expires_at }))
    }

    /// Marks the keys whose own grants depend on the person's standing for rebuilding.
    pub(crate) async fn touch_attributed_keys(&mut self, person: &PersonName) -> Result<()> {
        for (key, cluster) in self.db.attributed_keys(person).await? {
            self.touch_keys(&cluster, [key]).await?;
        }
        Ok(())
    }

    /// Call this after a key has got an owner, whose expiry now ends the key's own grants too.
    pub(crate) async fn touch_grants_of(&mut self, key: keylist::Fingerprint) -> Result<()> {
        for (cluster, _) in self.db.key_grants_anywhere(&key).await? {
            self.touch_keys(&cluster, [key]).await?;
        }
        Ok(())
    }
}
