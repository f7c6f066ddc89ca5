//! Which signing keys are the newest that any replica has used.

use anyhow::Result;

use crate::db::Db;

impl Db {
    /// The root version and serial of the newest keys that any replica has signed with.
    pub async fn newest_keys(&mut self) -> Result<Option<(u64, u64)>> {
        self.first(sql!("SELECT root_version, signing_serial FROM service")).await
    }

    pub(crate) async fn set_newest_keys(
        &mut self,
        (root_version, serial): (u64, u64),
    ) -> Result<()> {
        self.run(sql!(
            "UPDATE service SET root_version = ?, signing_serial = ?",
            root_version,
            serial
        ))
        .await
        .map(drop)
    }

    /// Reserves a root version. Returns false if another rotation has taken it.
    pub async fn claim_root_version(&mut self, version: u64) -> Result<bool> {
        Ok(self
            .run(sql!(
                "UPDATE service SET claimed_version = ? WHERE claimed_version < ?",
                version,
                version
            ))
            .await?
            == 1)
    }
}
