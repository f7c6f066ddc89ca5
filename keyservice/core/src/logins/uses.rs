//! Each holder's last use of a grant or a role, which the access review reports.

use keylist::{PersonName, Time};

use crate::db::prelude::*;

const KEEP_LATEST: &str = "DO UPDATE SET at = excluded.at WHERE excluded.at >";

/// How the tables of uses name whoever used a way in.
pub(crate) fn holder(
    person: Option<&PersonName>,
    bot: Option<&Name>,
    token: Option<&Name>,
) -> Option<String> {
    let token = token.map(|id| format!("token:{id}"));
    bot.map(|name| format!("bot:{name}")).or(token).or(person.map(|name| format!("person:{name}")))
}

impl Db {
    /// Does nothing unless `grant` is the cluster's grant to a person, group or bot.
    pub(crate) async fn record_grant_use(
        &mut self,
        cluster: &Name,
        grant: &Name,
        holder: &str,
        at: Time,
    ) -> Result<()> {
        self.run(sql!(
            "INSERT INTO grant_uses (grant_id, holder, at) SELECT id, $holder, $at FROM team_grants
             WHERE id = $grant AND cluster = $cluster ON CONFLICT (grant_id, holder) {KEEP_LATEST} grant_uses.at"
        ))
        .await
    }

    pub(crate) async fn record_role_use(
        &mut self,
        cluster: &Name,
        holder: &str,
        at: Time,
    ) -> Result<()> {
        let keep_latest = format!("ON CONFLICT (cluster, holder) {KEEP_LATEST} role_uses.at");
        self.insert_all("role_uses", vec![columns! { cluster, holder, at }], &keep_latest).await
    }
}
