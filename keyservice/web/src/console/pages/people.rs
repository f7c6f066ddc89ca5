//! The lists of people and of bots, a person's page, and "My keys".

use askama::Template;
use keylist::PersonName;
use keyvouch_api::bots::Bot;
use keyvouch_api::people::{Person, PersonFilter};
use keyvouch_api::{Listing, Paging};
use keyvouch_core::access::pages::Way;
use keyvouch_core::access::sql::EffectiveGrantFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Code, Error};
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::page::ROWS;
use keyvouch_core::search::PersonProfile;

use super::RECENT_LOGINS;
use crate::console::drawings::Chart;
use crate::console::visit::{ConsoleRequest, Page};
use crate::console::{paths, show};

#[derive(Template)]
#[template(path = "people.html")]
struct People<'a> {
    v: &'a ConsoleRequest,
    people: Listing<Person>,
}

pub async fn list(v: ConsoleRequest) -> Page {
    let filter = PersonFilter {
        group: v.input.optional("group")?,
        limit: Some(ROWS as u32),
        after: v.input.after()?,
    };
    v.show("People", People { v: &v, people: v.app.people(&v.actor, filter).await? })
}

#[derive(Template)]
#[template(path = "bots.html")]
struct Bots<'a> {
    v: &'a ConsoleRequest,
    bots: Listing<Bot>,
}

pub async fn bots(v: ConsoleRequest) -> Page {
    let paging = Paging { limit: Some(ROWS as u32), after: v.input.after()? };
    v.show("Bots", Bots { v: &v, bots: v.app.bots(&v.actor, paging).await? })
}

#[derive(Template)]
#[template(path = "person.html")]
struct PersonPage<'a> {
    v: &'a ConsoleRequest,
    title: &'a str,
    is_own: bool,
    profile: PersonProfile,
    access: Listing<Way>,
    /// `None` without a role, which users need even to see their own logins.
    activity: Option<Activity>,
}

pub async fn show(v: ConsoleRequest) -> Page {
    render(&v, v.input.required("person")?).await
}

pub async fn own(v: ConsoleRequest) -> Page {
    let cause = "a token has no keys; sign in with your SSH key or an invitation";
    render(&v, v.person().ok_or_else(|| Error::new(Code::Forbidden, cause))?.clone()).await
}

async fn render(v: &ConsoleRequest, name: PersonName) -> Page {
    let profile = v.app.person_profile(&v.actor, name.clone()).await?;
    let filter =
        EffectiveGrantFilter { person: Some(name.clone()), ..EffectiveGrantFilter::default() };
    let access = v.app.access_page(&v.actor, None, filter, v.input.after()?).await?;
    let logins =
        v.app.activity(&v.actor, None, LoginsOf::Person(name.clone()), (None, RECENT_LOGINS));
    let activity = if v.may_view_any() { Some(logins.await?) } else { None };
    let is_own = v.actor.is(name.as_str());
    let title = if is_own { "My keys" } else { name.as_str() };
    v.show(title, PersonPage { v, title, is_own, profile, access, activity })
}
