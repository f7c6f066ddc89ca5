//! The list of people, a person's page, and "My keys".

use keylist::PersonName;
use keyvouch_api::Paging;
use keyvouch_api::people::{Person, PersonFilter};
use keyvouch_api::revocations::RevocationKind;
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::search::PersonProfile;

use super::RECENT_LOGINS;
use crate::console::charts::Chart;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "team/people.html")]
struct PeoplePage<'a> {
    req: &'a ConsoleRequest,
    people: Listing<Person>,
}

pub async fn list(req: ConsoleRequest) -> PageResult {
    if let Some(group) = req.input.optional::<keylist::Name>("group")? {
        return redirect(&paths::group(group));
    }
    let Paging { limit, after } = req.input.paging()?;
    let filter = PersonFilter { group: None, limit, after };
    req.show("People", PeoplePage { req: &req, people: req.app.people(&req.actor, filter).await? })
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
