//! The page of a grant of any kind: its details, and who can log in through it.

use keylist::Name;
use keyvouch_api::grants::TeamGrant;
use keyvouch_core::access::pages::AnyGrant;

use crate::console::prelude::*;

/// Loads the grant that the URL names, and one page of the keys and accounts that it covers.
pub async fn load(req: &ConsoleRequest) -> Result<(AnyGrant, Listing<AccessRow>)> {
    req.app.cluster(&req.actor, req.cluster()).await?;
    let id: Name = req.input.required("id")?;
    let grant = req.app.any_grant(&req.actor, req.cluster(), &id).await?;
    let filter = EffectiveGrantFilter { grant: Some(id), ..Default::default() };
    let access = req.app.access_page(&req.actor, Some(req.cluster()), filter, req.input.after()?);
    Ok((grant, access.await?))
}

#[derive(Template)]
#[template(path = "grant.html")]
struct GrantPage<'a> {
    req: &'a ConsoleRequest,
    title: &'a str,
    facts: Facts,
    access: Listing<AccessRow>,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    let (grant, access) = load(&req).await?;
    let title = match &grant {
        AnyGrant::Key(_) => "Grant to a key",
        AnyGrant::Team(TeamGrant { group: Some(_), .. }, _) => "Grant to a group",
        AnyGrant::Team(..) => "Grant to a person",
        AnyGrant::Short(_) => "Short grant",
    };
    req.show(title, GrantPage { req: &req, title, facts: Facts::of_grant(&grant), access })
}
