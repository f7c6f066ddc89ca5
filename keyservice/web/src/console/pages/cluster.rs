//! A cluster's page, with tabs for its nodes, keys, grants and so on.

use keylist::Name;
use keyvouch_api::clusters::Cluster;
use keyvouch_api::grants::{GrantFilter, TeamGrant};
use keyvouch_api::health::ClusterHealth;
use keyvouch_api::join_tokens::JoinToken;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::{Cursor, Paging};
use keyvouch_core::access::map::{AccessMap, Entered, Holder};
use keyvouch_core::health::sql::{DriftingNode, ListedNode};
use keyvouch_core::keys::pages::KeyGrantFilter;
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;

use super::overview::Attention;
use crate::console::charts::{Chart, Marks};
use crate::console::prelude::*;

/// The tabs, as (label, path suffix).
const TABS: [(&str, &str); 9] = [
    ("Nodes", ""),
    ("Map", "/map"),
    ("Who can get in", "/access"),
    ("Grants", "/grants"),
    ("Keys", "/keys"),
    ("Logins", "/logins"),
    ("Drift", "/drift"),
    ("Join tokens", "/join-tokens"),
    ("Settings", "/settings"),
];

struct Tab {
    cluster: Cluster,
    label: &'static str,
    after: Option<Cursor>,
}

impl Tab {
    async fn open(req: &ConsoleRequest, label: &'static str) -> Result<Self> {
        let cluster = req.app.cluster(&req.actor, req.cluster()).await?;
        Ok(Self { cluster, label, after: req.input.after()? })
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

    /// The link to each tab, as (label, path, is current).
    fn links(&self) -> impl Iterator<Item = (&'static str, String, bool)> {
        TABS.into_iter().map(|(label, end)| (label, self.path() + end, label == self.label))
    }
}

#[derive(Template)]
#[template(path = "cluster/nodes.html")]
struct NodesTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    attention: Attention,
    health: ClusterHealth,
    nodes: Listing<ListedNode>,
}

pub async fn nodes(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Nodes").await?;
    let health = req.app.health(&req.actor, req.cluster()).await?;
    let state = req.input.optional("state")?;
    let nodes = req.app.listed_nodes(&req.actor, req.cluster(), state, tab.after).await?;
    let attention = Attention::new(std::slice::from_ref(&health));
    req.show(tab.title(), NodesTab { req: &req, tab, attention, health, nodes })
}

#[derive(Template)]
#[template(path = "cluster/access.html")]
struct AccessTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    filter: Fields,
    access: PartialListing<Access>,
}

pub async fn access(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Who can get in").await?;
    let (access, refusal) = match req.input.optional("account") {
        Ok(account) => (req.access(AccessFilter { account, ..req.in_cluster()? }).await?, None),
        Err(error) => (PartialListing::default(), Some(error)),
    };
    let filter =
        Fields::fill(vec![Field::line("account", "Account")], &req.input, refusal.as_ref());
    let page = req.show(tab.title(), AccessTab { req: &req, tab, filter, access });
    with_status(refusal.as_ref(), page)
}

#[derive(Template)]
#[template(path = "cluster/keys.html")]
struct KeysTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    choice: KeyGrantFilter,
    keys: PartialListing<KeyGrant>,
}

pub async fn keys(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Keys").await?;
    let choice = match req.input.text("show") {
        "unused" => KeyGrantFilter::Unused,
        "ending" => KeyGrantFilter::Ending,
        _ => KeyGrantFilter::All,
    };
    let keys = req.app.keys_page(&req.actor, req.cluster(), choice, tab.after).await?;
    req.show(tab.title(), KeysTab { req: &req, tab, choice, keys })
}

#[derive(Template)]
#[template(path = "cluster/grants.html")]
struct GrantsTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    grants: Listing<TeamGrant>,
}

pub async fn grants(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Grants").await?;
    let Paging { limit, after } = req.input.paging()?;
    let filter = GrantFilter { limit, after, ..Default::default() };
    let grants = req.app.grants(&req.actor, req.cluster(), filter).await?;
    req.show(tab.title(), GrantsTab { req: &req, tab, grants })
}

#[derive(Template)]
#[template(path = "cluster/logins.html")]
struct LoginsTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    activity: Activity,
}

pub async fn logins(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Logins").await?;
    let page = (tab.after, ROWS);
    let activity =
        req.app.activity(&req.actor, Some(req.cluster()), LoginsOf::Cluster, page).await?;
    req.show(tab.title(), LoginsTab { req: &req, tab, activity })
}

#[derive(Template)]
#[template(path = "cluster/drift.html")]
struct DriftTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    nodes: Listing<DriftingNode>,
    scanned: u64,
}

pub async fn drift(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Drift").await?;
    let (nodes, scanned) = req.app.drifting_nodes(&req.actor, req.cluster(), tab.after).await?;
    req.show(tab.title(), DriftTab { req: &req, tab, nodes, scanned })
}

#[derive(Template)]
#[template(path = "cluster/join_tokens.html")]
struct JoinTokensTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    tokens: Listing<JoinToken>,
    rules: Vec<keyvouch_api::workloads::JoinRule>,
}

pub async fn join_tokens(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Join tokens").await?;
    let tokens = req.app.join_tokens(&req.actor, req.cluster(), req.input.paging()?).await?;
    let rules = req.app.join_rules(&req.actor, req.cluster(), Default::default()).await?.items;
    req.show(tab.title(), JoinTokensTab { req: &req, tab, tokens, rules })
}

#[derive(Template)]
#[template(path = "cluster/map.html")]
struct MapTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    map: AccessMap,
    /// The name of each of its columns.
    headings: Vec<String>,
}

pub async fn map(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Map").await?;
    let map = req.app.access_map(&req.actor, req.cluster(), req.input.optional("by")?).await?;
    let headings = Vec::from_iter(map.columns.iter().map(|column| {
        match map.label.as_ref().zip(column.value.as_ref()) {
            Some((key, value)) => format!("{key}={value}"),
            None if map.columns.len() == 1 => "All nodes".into(),
            None => "Other nodes".into(),
        }
    }));
    req.show(tab.title(), MapTab { req: &req, tab, map, headings })
}

#[derive(Template)]
#[template(path = "cluster/settings.html")]
struct SettingsTab<'a> {
    req: &'a ConsoleRequest,
    tab: Tab,
    ssh: Facts,
}

pub async fn settings(req: ConsoleRequest) -> PageResult {
    let tab = Tab::open(&req, "Settings").await?;
    let ssh = Facts::of_ssh_settings(&req.app.ssh_settings(&req.actor, req.cluster()).await?);
    req.show(tab.title(), SettingsTab { req: &req, tab, ssh })
}
