//! A node's page: its state, who can log in, and why it admits or refuses a key.

use keylist::head::NodeStatus;
use keylist::{Line, Name};
use keyvouch_api::access::{Explanation, Question};
use keyvouch_api::drift::{DriftFilter, NodeDrift, StrayState};
use keyvouch_api::health::NodeState;
use keyvouch_api::nodes::Node;
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;

use super::RECENT_LOGINS;
use crate::console::charts::Chart;
use crate::console::field::Control;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "node.html")]
struct NodePage<'a> {
    req: &'a ConsoleRequest,
    node: &'a Node,
    state: Option<NodeState>,
    access: Listing<AccessRow>,
    activity: Activity,
    /// The node's stray keys and scan results, or `None` if the node is not active.
    drift: Option<NodeDrift>,
    question: Fields,
    command: String,
    answer: Option<Explanation>,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    render(&req, None).await
}

/// Says why the node admits or refuses a pasted key. This is a POST, to keep keys out of URLs.
pub async fn explain(req: ConsoleRequest) -> PageResult {
    render(&req, Some(ask(&req).await)).await
}

async fn ask(req: &ConsoleRequest) -> Result<Explanation> {
    let node = req.app.node(&req.actor, req.cluster(), req.input.text("node")).await?;
    // Refuse an inactive node: `explain` goes by name, and another node may now have this name.
    if node.status != NodeStatus::Active {
        let cause = "this node was removed, so only break-glass keys get in";
        return Err(Error::invalid("key", cause));
    }
    let account = req.input.required("account")?;
    let (fingerprint, public_key) = req.input.fingerprint_or_key("key")?;
    if let Some(key) = &public_key {
        Line::parse(key).map_err(|error| Error::invalid("key", error))?;
    }
    let cluster = Some(req.input.required::<Name>("cluster")?);
    let question = Question { cluster, account: Some(account), fingerprint, public_key };
    req.app.explain(&req.actor, node.name.as_str(), question).await
}

async fn render(req: &ConsoleRequest, answer: Option<Result<Explanation>>) -> PageResult {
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
    let filter = EffectiveGrantFilter { node: id(), ..Default::default() };
    let after = req.input.after()?;
    let logins = LoginsOf::Node(node.id.clone());

    let (answer, refusal) = match answer.transpose() {
        Ok(answer) => (answer, None),
        Err(error) => (None, Some(error)),
    };
    let fields = vec![
        Field::line("account", "Account").required(),
        Field::new(Control::Area, "key", "Public key, certificate or fingerprint").required(),
    ];
    let (account, key) = match &answer {
        Some(answer) if req.input.text("key").starts_with("SHA256:") => {
            (answer.account.as_str(), answer.fingerprint.to_string())
        }
        Some(answer) => (answer.account.as_str(), "KEY.pub".into()),
        None => ("ACCOUNT", "KEY.pub".into()),
    };
    let target = format!("{account}@{}", node.name);
    let page = NodePage {
        req,
        node: &node,
        state: app.node_state(actor, cluster, &node.id).await?,
        access: app.access_page(actor, Some(cluster), filter, after).await?,
        activity: app.activity(actor, Some(cluster), logins, (None, RECENT_LOGINS)).await?,
        drift,
        question: Fields::fill(fields, &req.input, refusal.as_ref()),
        command: show::command(&["keyvouch", "explain", &target, &key, "--cluster", cluster]),
        answer,
    };
    with_status(refusal.as_ref(), req.show(&node.name, page))
}
