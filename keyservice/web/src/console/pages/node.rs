//! A node's page: its state, who can log in, and why it admits or refuses a key.

use askama::Template;
use keylist::head::NodeStatus;
use keylist::{Fingerprint, Line, Name};
use keyvouch_api::Listing;
use keyvouch_api::access::{Explanation, Question};
use keyvouch_api::drift::{DriftFilter, NodeDrift, StrayState};
use keyvouch_api::health::NodeState;
use keyvouch_api::nodes::Node;
use keyvouch_core::access::pages::Way;
use keyvouch_core::access::sql::EffectiveGrantFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Error, Result};
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::page::ROWS;

use super::RECENT_LOGINS;
use crate::console::drawings::Chart;
use crate::console::field::{Control, Field, Fields};
use crate::console::visit::{ConsoleRequest, Page, with_status};
use crate::console::{paths, show};

#[derive(Template)]
#[template(path = "node.html")]
struct NodePage<'a> {
    v: &'a ConsoleRequest,
    node: &'a Node,
    state: Option<NodeState>,
    access: Listing<Way>,
    activity: Activity,
    /// `None` if the node is not active.
    drift: Option<NodeDrift>,
    question: Fields,
    command: String,
    answer: Option<Explanation>,
}

pub async fn show(v: ConsoleRequest) -> Page {
    render(&v, None).await
}

/// Handles a POST, so that the pasted key stays out of the URL.
pub async fn explain(v: ConsoleRequest) -> Page {
    render(&v, Some(ask(&v).await)).await
}

async fn ask(v: &ConsoleRequest) -> Result<Explanation> {
    let node = v.app.node(&v.actor, v.cluster(), v.input.text("node")).await?;
    // `explain` finds the node by name, and another node may have taken this one's name.
    if node.status != NodeStatus::Active {
        let cause = "this node was removed, so only break-glass keys get in";
        return Err(Error::invalid("key", cause));
    }
    let account = v.input.required("account")?;
    let key: String = v.input.required("key")?;
    let (fingerprint, public_key) = match key.starts_with("SHA256:") {
        true => (Some(v.input.required::<Fingerprint>("key")?), None),
        false => {
            Line::parse(&key).map_err(|error| Error::invalid("key", error))?;
            (None, Some(key))
        }
    };
    let cluster = Some(v.input.required::<Name>("cluster")?);
    let question = Question { cluster, account: Some(account), fingerprint, public_key };
    v.app.explain(&v.actor, node.name.as_str(), question).await
}

async fn render(v: &ConsoleRequest, answer: Option<Result<Explanation>>) -> Page {
    let ConsoleRequest { app, actor, .. } = v;
    let cluster = v.cluster();
    let node = app.node(actor, cluster, v.input.text("node")).await?;
    let id = || Some(node.id.clone());
    let drift = match node.status {
        NodeStatus::Active => {
            let filter = DriftFilter { node: id(), ..DriftFilter::default() };
            app.drift(actor, cluster, filter).await?.items.pop()
        }
        _ => None,
    };
    let filter = EffectiveGrantFilter { node: id(), ..EffectiveGrantFilter::default() };
    let after = v.input.after()?;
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
        Some(answer) if v.input.text("key").starts_with("SHA256:") => {
            (answer.account.as_str(), answer.fingerprint.to_string())
        }
        Some(answer) => (answer.account.as_str(), "KEY.pub".into()),
        None => ("ACCOUNT", "KEY.pub".into()),
    };
    let target = format!("{account}@{}", node.name);
    let page = NodePage {
        v,
        node: &node,
        state: app.node_state(actor, cluster, &node.id).await?,
        access: app.access_page(actor, Some(cluster), filter, after).await?,
        activity: app.activity(actor, Some(cluster), logins, (None, RECENT_LOGINS)).await?,
        drift,
        question: Fields::fill(fields, &v.input, refusal.as_ref()),
        command: show::command(&["keyvouch", "explain", &target, &key, "--cluster", cluster]),
        answer,
    };
    with_status(refusal.as_ref(), v.show(&node.name, page))
}
