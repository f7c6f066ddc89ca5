//! Finding the requests that somebody may see.

use keyvouch_api::approvals::RequestFilter;

use super::ending;
use super::sql::{StoredRequest, Viewer};
use crate::prelude::*;

pub(super) async fn visible(
    db: &mut Db,
    actor: &Actor,
    filter: &RequestFilter,
    id: Option<&str>,
    window: Window,
) -> Result<Listing<StoredRequest>> {
    actor.authorize(Action::SelfService)?;
    let mut clusters = db.cluster_names().await?;
    clusters.retain(|name| actor.may(Action::View(Some(name.as_str()))));
    let person = actor.sign_in().map(|sign_in| &sign_in.person);
    let viewer = Viewer {
        clusters,
        person,
        token: actor.token(),
        workload: actor.permissions.workload.as_ref(),
    };
    let mut listing = db.requests(&viewer, filter, id, window).await?;
    listing.items.retain(|stored| !actor.permissions.banned_in.contains(&stored.request.cluster));
    listing.items.iter_mut().for_each(|stored| ending::lapse(&mut stored.request, db.now));
    Ok(listing)
}

/// Finds a request that the actor may see.
pub(super) async fn find(db: &mut Db, actor: &Actor, id: &str) -> Result<StoredRequest> {
    let found = visible(db, actor, &RequestFilter::default(), Some(id), Window::console(None))
        .await?
        .items
        .pop();
    found
        .ok_or_else(|| Error::not_found("request that you may see with the id", id, "request list"))
}
