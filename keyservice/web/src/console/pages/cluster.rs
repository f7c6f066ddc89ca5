//! A cluster's page, with tabs for its nodes, keys, grants and so on.

use askama::Template;
use keylist::Name;
use keyvouch_api::clusters::Cluster;
use keyvouch_api::grants::{GrantFilter, TeamGrant};
use keyvouch_api::health::ClusterHealth;
use keyvouch_api::join_tokens::JoinToken;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::{Cursor, Listing, Paging};
use keyvouch_core::access::pages::{KeyGrantFilter, Way};
use keyvouch_core::access::sql::EffectiveGrantFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::Result;
use keyvouch_core::health::sql::{DriftingNode, ListedNode};
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::page::ROWS;

use super::overview::Attention;
use crate::console::drawings::{Chart, Marks};
use crate::console::field::{Field, Fields};
use crate::console::visit::{ConsoleRequest, Page, with_status};
use crate::console::{paths, show};

/// The tabs, as (label, path suffix).
const TABS: [(&str, &str); 7] = [
    ("Nodes", ""),
    ("Who can get in", "/access"),
    ("Keys", "/keys"),
    ("Grants", "/grants"),
    ("Logins", "/logins"),
    ("Drift", "/drift"),
    ("Join tokens", "/join-tokens"),
];

/// The data that every tab needs.
struct Tab {
    cluster: Cluster,
    label: &'static str,
    after: Option<Cursor>,
}

impl Tab {
    async fn open(v: &ConsoleRequest, label: &'static str) -> Result<Self> {
        let cluster = v.app.cluster(&v.actor, v.cluster()).await?;
        Ok(Self { cluster, label, after: v.input.after()? })
    }

    fn name(&self) -> &Name {
        &self.cluster.name
    }

    fn path(&self) -> String {
        paths::cluster(self.name())
    }

    fn title(&self) -> String {
        format!("{} · {}", self.label, self.name())
    }

    fn paging(&self) -> Paging {
        Paging { limit: Some(ROWS as u32), after: self.after }
    }

    fn all(&self) -> impl Iterator<Item = (&'static str, String, bool)> {
        TABS.into_iter().map(|(label, end)| (label, self.path() + end, label == self.label))
    }
}

#[derive(Template)]
#[template(path = "cluster/nodes.html")]
struct Nodes<'a> {
    v: &'a ConsoleRequest,
    tab: Tab,
    attention: Attention,
    health: ClusterHealth,
    nodes: Listing<ListedNode>,
}

pub async fn nodes(v: ConsoleRequest) -> Page {
    let tab = Tab::open(&v, "Nodes").await?;
    let health = v.app.health(&v.actor, v.cluster()).await?;
    let state = v.input.optional("state")?;
    let nodes = v.app.listed_nodes(&v.actor, v.cluster(), state, tab.after).await?;
    let attention = Attention::to(std::slice::from_ref(&health));
    v.show(tab.title(), Nodes { v: &v, tab, attention, health, nodes })
}

#[derive(Template)]
#[template(path = "cluster/access.html")]
struct AccessTab<'a> {
    v: &'a ConsoleRequest,
    tab: Tab,
    filter: Fields,
    access: Listing<Way>,
}

pub async fn access(v: ConsoleRequest) -> Page {
    let tab = Tab::open(&v, "Who can get in").await?;
    let (access, refusal) = match v.input.optional("account") {
        Ok(account) => {
            let filter = EffectiveGrantFilter { account, ..EffectiveGrantFilter::default() };
            (v.app.access_page(&v.actor, Some(v.cluster()), filter, tab.after).await?, None)
        }
        Err(error) => (Listing::default(), Some(error)),
    };
    let filter = Fields::fill(vec![Field::line("account", "Account")], &v.input, refusal.as_ref());
    with_status(refusal.as_ref(), v.show(tab.title(), AccessTab { v: &v, tab, filter, access }))
}

#[derive(Template)]
#[template(path = "cluster/keys.html")]
struct Keys<'a> {
    v: &'a ConsoleRequest,
    tab: Tab,
    choice: KeyGrantFilter,
    keys: Listing<KeyGrant>,
}

pub async fn keys(v: ConsoleRequest) -> Page {
    let tab = Tab::open(&v, "Keys").await?;
    let choice = match v.input.text("show") {
        "unused" => KeyGrantFilter::Unused,
        "ending" => KeyGrantFilter::Ending,
        _ => KeyGrantFilter::All,
    };
    let keys = v.app.keys_page(&v.actor, v.cluster(), choice, tab.after).await?;
    v.show(tab.title(), Keys { v: &v, tab, choice, keys })
}

#[derive(Template)]
#[template(path = "cluster/grants.html")]
struct Grants<'a> {
    v: &'a ConsoleRequest,
    tab: Tab,
    grants: Listing<TeamGrant>,
}

pub async fn grants(v: ConsoleRequest) -> Page {
    let tab = Tab::open(&v, "Grants").await?;
    let Paging { limit, after } = tab.paging();
    let filter = GrantFilter { limit, after, ..GrantFilter::default() };
    let grants = v.app.grants(&v.actor, v.cluster(), filter).await?;
    v.show(tab.title(), Grants { v: &v, tab, grants })
}

#[derive(Template)]
#[template(path = "cluster/logins.html")]
struct Logins<'a> {
    v: &'a ConsoleRequest,
    tab: Tab,
    activity: Activity,
}

pub async fn logins(v: ConsoleRequest) -> Page {
    let tab = Tab::open(&v, "Logins").await?;
    let page = (tab.after, ROWS);
    let activity = v.app.activity(&v.actor, Some(v.cluster()), LoginsOf::Cluster, page).await?;
    v.show(tab.title(), Logins { v: &v, tab, activity })
}

#[derive(Template)]
#[template(path = "cluster/drift.html")]
struct Drift<'a> {
    v: &'a ConsoleRequest,
    tab: Tab,
    nodes: Listing<DriftingNode>,
    scanned: u64,
}

pub async fn drift(v: ConsoleRequest) -> Page {
    let tab = Tab::open(&v, "Drift").await?;
    let (nodes, scanned) = v.app.drifting_nodes(&v.actor, v.cluster(), tab.after).await?;
    v.show(tab.title(), Drift { v: &v, tab, nodes, scanned })
}

#[derive(Template)]
#[template(path = "cluster/join_tokens.html")]
struct JoinTokens<'a> {
    v: &'a ConsoleRequest,
    tab: Tab,
    tokens: Listing<JoinToken>,
}

pub async fn join_tokens(v: ConsoleRequest) -> Page {
    let tab = Tab::open(&v, "Join tokens").await?;
    let tokens = v.app.join_tokens(&v.actor, v.cluster(), tab.paging()).await?;
    v.show(tab.title(), JoinTokens { v: &v, tab, tokens })
}
