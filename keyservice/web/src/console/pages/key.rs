//! A key's page: its owner, its access and its recent logins.

use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::search::KeyProfile;

use super::RECENT_LOGINS;
use crate::console::charts::Chart;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "key.html")]
struct KeyPage<'a> {
    req: &'a ConsoleRequest,
    key: KeyProfile,
    access: PartialListing<Access>,
    activity: Activity,
    may_revoke: bool,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    req.actor.authorize(Action::ViewAnyCluster)?;
    let fingerprint = req.input.required("fingerprint")?;
    let key = req.app.key_profile(&req.actor, fingerprint).await?;
    let filter = AccessFilter { fingerprint: Some(fingerprint), ..Default::default() };
    let mut in_force = key.revocations.iter().filter(|revocation| revocation.lifted_at.is_none());
    let is_global = in_force.any(|revocation| revocation.cluster.is_none());
    // `public_key` is set while the key is granted or registered. Such a key can still be revoked,
    // because revoking its person in all clusters may have banned it in only one.
    let is_banned_everywhere = is_global && key.public_key.is_none();
    let logins = LoginsOf::Key(fingerprint);
    let page = KeyPage {
        req: &req,
        access: req.access(filter).await?,
        activity: req.app.activity(&req.actor, None, logins, (None, RECENT_LOGINS)).await?,
        may_revoke: req.may(Action::OperateAnyCluster) && !is_banned_everywhere,
        key,
    };
    req.show(show::short(&fingerprint), page)
}
