//! A node's page: its state, who can log in, and why it admits or refuses a key.

use keylist::head::NodeStatus;
use keyvouch_api::drift::{DriftFilter, NodeDrift, StrayState};
use keyvouch_api::nodes::Node;
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;

use super::RECENT_LOGINS;
use super::explain::{Explain, answer};
use crate::console::charts::Chart;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "node.html")]
struct NodePage<'a> {
    req: &'a ConsoleRequest,
    node: &'a Node,
    access: PartialListing<Access>,
    activity: Activity,
    /// The node's stray keys and scan results, or `None` if the node is not active.
    drift: Option<NodeDrift>,
    explain: Explain<'a>,
}

pub async fn explain(req: ConsoleRequest) -> PageResult {
    match req.draft_address()? {
        Some(address) => redirect(&address),
        None => show(req).await,
    }
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    let req = &req;
    let ConsoleRequest { app, actor, .. } = req;
    let cluster = req.cluster();
    let node = app.node(actor, cluster, req.input.text("node")).await?;
    let id = || Some(node.id.clone());
    let drift = match node.status {
        NodeStatus::Active => {
            let filter = DriftFilter { node: id(), ..Default::default() };
            app.drift(actor, cluster, filter).await?.items.pop()
        }
        _ => None,
    };
    let filter = AccessFilter { node: id(), ..req.in_cluster()? };
    let logins = LoginsOf::Node(node.id.clone());

    let mut explain = Explain::new(req, Vec::new(), Some(&node.name), answer(req).await);
    let refusal = explain.refusal.take();
    let page = NodePage {
        req,
        node: &node,
        access: req.access(filter).await?,
        activity: app.activity(actor, Some(cluster), logins, (None, RECENT_LOGINS)).await?,
        drift,
        explain,
    };
    with_status(refusal.as_ref(), req.show(&node.name, page))
}
