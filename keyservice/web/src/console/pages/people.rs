//! The lists of people and of bots, a person's page, and "My keys".

use keylist::PersonName;
use keyvouch_api::Paging;
use keyvouch_api::bots::Bot;
use keyvouch_api::people::{Person, PersonFilter};
use keyvouch_api::revocations::RevocationKind;
use keyvouch_api::workloads::Issuer;
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::search::PersonProfile;

use super::RECENT_LOGINS;
use crate::console::charts::Chart;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "people.html")]
struct PeoplePage<'a> {
    req: &'a ConsoleRequest,
    people: Listing<Person>,
}

pub async fn list(req: ConsoleRequest) -> PageResult {
    let group = req.input.optional("group")?;
    let Paging { limit, after } = req.input.paging()?;
    let filter = PersonFilter { group, limit, after };
    req.show("People", PeoplePage { req: &req, people: req.app.people(&req.actor, filter).await? })
}

#[derive(Template)]
#[template(path = "bots.html")]
struct BotsPage<'a> {
    req: &'a ConsoleRequest,
    bots: Listing<Bot>,
    issuers: Vec<Issuer>,
}

pub async fn bots(req: ConsoleRequest) -> PageResult {
    let bots = req.app.bots(&req.actor, req.input.paging()?).await?;
    let all = Paging { limit: Some(keyvouch_api::limits::PAGE), after: None };
    let issuers = req.app.issuers(&req.actor, all).await?.items;
    req.show("Bots", BotsPage { req: &req, bots, issuers })
}

#[derive(Template)]
#[template(path = "person.html")]
struct PersonPage<'a> {
    req: &'a ConsoleRequest,
    title: &'a str,
    is_own: bool,
    profile: PersonProfile,
    access: PartialListing<Access>,
    activity: Activity,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    render(&req, req.input.required("person")?).await
}

pub async fn own(req: ConsoleRequest) -> PageResult {
    let cause = "a token has no keys; sign in with your SSH key or an invitation";
    render(&req, req.person().ok_or_else(|| Error::new(Code::Forbidden, cause))?.clone()).await
}

async fn render(req: &ConsoleRequest, name: PersonName) -> PageResult {
    let profile = req.app.person_profile(&req.actor, name.clone()).await?;
    let filter = AccessFilter { person: Some(name.clone()), ..Default::default() };
    let access = req.access(filter).await?;
    let logins = LoginsOf::Person(name.clone());
    let activity = req.app.activity(&req.actor, None, logins, (None, RECENT_LOGINS)).await?;
    let is_own = req.actor.is(name.as_str());
    let title = if is_own { "My keys" } else { name.as_str() };
    req.show(title, PersonPage { req, title, is_own, profile, access, activity })
}
