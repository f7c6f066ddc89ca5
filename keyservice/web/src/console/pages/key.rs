//! A key: whose it is, where it gets in, and where it has been.

use askama::Template;
use keylist::Name;
use keyvouch_api::Listing;
use keyvouch_core::access::pages::Way;
use keyvouch_core::access::sql::CoverFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::page::ROWS;
use keyvouch_core::search::KeyProfile;

use super::RECENT_LOGINS;
use crate::console::drawings::Chart;
use crate::console::visit::{Page, Visit};
use crate::console::{paths, show};

#[derive(Template)]
#[template(path = "key.html")]
struct KeyPage<'a> {
    v: &'a Visit,
    key: KeyProfile,
    access: Listing<Way>,
    activity: Activity,
    may_revoke: bool,
}

pub async fn show(v: Visit) -> Page {
    v.actor.authorize(Action::ViewAnyCluster)?;
    let (fingerprint, after) = (v.input.required("fingerprint")?, v.input.after()?);
    let key = v.app.key_profile(&v.actor, fingerprint).await?;
    let filter = CoverFilter { fingerprint: Some(fingerprint), ..CoverFilter::default() };
    let in_force = key.revocations.iter().filter(|revocation| revocation.lifted_at.is_none());
    let scopes: Vec<Option<&Name>> =
        in_force.map(|revocation| revocation.cluster.as_ref()).collect();
    // A person's revocation in all clusters may ban a key of theirs in only one.
    let is_dead = scopes.contains(&None) && key.public_key.is_none();
    let page = KeyPage {
        v: &v,
        access: v.app.access_part(&v.actor, None, filter, after).await?,
        activity: v
            .app
            .activity(&v.actor, None, LoginsOf::Key(fingerprint), (None, RECENT_LOGINS))
            .await?,
        may_revoke: v.may(Action::OperateAnyCluster) && !is_dead,
        key,
    };
    v.show(show::short(&fingerprint), page)
}
