//! The database's record of the newest signing keys, which keeps replicas from using older ones.

use crate::db::prelude::*;

impl Db {
    /// The root version and serial of the newest keys that any replica has signed with.
    pub async fn newest_keys(&mut self) -> Result<Option<(u64, u64)>> {
        self.first(sql!("SELECT root_version, signing_serial FROM service")).await
    }

    pub(crate) async fn set_newest_keys(&mut self, rank: (u64, u64)) -> Result<()> {
        let set = columns! { root_version: rank.0, signing_serial: rank.1 };
        self.update("service", set, sql!("TRUE")).await
    }

    /// Reserves a root version. Returns false if another rotation has taken it.
    pub async fn claim_root_version(&mut self, version: u64) -> Result<bool> {
        let claim =
            sql!("UPDATE service SET claimed_version = $version WHERE claimed_version < $version");
        Ok(self.count_changed(claim).await? == 1)
    }
}
