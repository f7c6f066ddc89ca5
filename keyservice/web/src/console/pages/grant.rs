//! The page of a grant of any kind: its details, and who can log in through it.

use keylist::Name;
use keyvouch_api::grants::TeamGrant;
use keyvouch_core::grants::AnyGrant;

use crate::console::prelude::*;

/// Loads the grant that the URL names, and a filter for the ways in through it.
pub async fn load(req: &ConsoleRequest) -> Result<(AnyGrant, AccessFilter)> {
    req.app.cluster(&req.actor, req.cluster()).await?;
    let id: Name = req.input.required("id")?;
    let grant = req.app.any_grant(&req.actor, req.cluster(), &id).await?;
    Ok((grant, AccessFilter { grant: Some(id), ..req.in_cluster()? }))
}

#[derive(Template)]
#[template(path = "grant.html")]
struct GrantPage<'a> {
    req: &'a ConsoleRequest,
    title: &'a str,
    is_short: bool,
    facts: Facts,
    access: PartialListing<Access>,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    let (grant, filter) = load(&req).await?;
    let access = req.access(filter).await?;
    let title = match &grant {
        AnyGrant::Key(_) => "Grant to a key",
        AnyGrant::Team(TeamGrant { group: Some(_), .. }, _) => "Grant to a group",
        AnyGrant::Team(..) => "Grant to a person",
        AnyGrant::Short(_) => "Short grant",
    };
    let is_short = matches!(grant, AnyGrant::Short(_));
    req.show(
        title,
        GrantPage { req: &req, title, is_short, facts: Facts::of_grant(&grant), access },
    )
}
