//! A node: how it stands, who can get in, and why it refuses a key.

use askama::Template;
use keylist::head::NodeStatus;
use keylist::{Fingerprint, Line, Name};
use keyvouch_api::Listing;
use keyvouch_api::access::{Explanation, Question};
use keyvouch_api::drift::{DriftFilter, NodeDrift, StrayState};
use keyvouch_api::health::NodeState;
use keyvouch_api::nodes::Node;
use keyvouch_core::access::pages::Way;
use keyvouch_core::access::sql::CoverFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Error, Result};
use keyvouch_core::logins::activity::Activity;
use keyvouch_core::logins::activity_sql::LoginsOf;
use keyvouch_core::page::ROWS;

use super::RECENT_LOGINS;
use crate::console::drawings::Chart;
use crate::console::field::{Control, Field, Fields};
use crate::console::visit::{Page, Visit, with_status};
use crate::console::{paths, show};

#[derive(Template)]
#[template(path = "node.html")]
struct NodePage<'a> {
    v: &'a Visit,
    node: &'a Node,
    state: Option<NodeState>,
    access: Listing<Way>,
    activity: Activity,
    /// None for a node that was removed.
    drift: Option<NodeDrift>,
    question: Fields,
    command: String,
    answer: Option<Explanation>,
}

pub async fn show(v: Visit) -> Page {
    render(&v, None).await
}

/// A post, so that what was pasted stays out of the address.
pub async fn explain(v: Visit) -> Page {
    render(&v, Some(ask(&v).await)).await
}

async fn ask(v: &Visit) -> Result<Explanation> {
    let node = v.app.node(&v.actor, v.cluster(), v.input.text("node")).await?;
    // Its name may be another node's by now.
    if node.status != NodeStatus::Active {
        return Err(Error::invalid(
            "key",
            "this node was removed, so only break-glass keys get in",
        ));
    }
    let (account, key) = (v.input.required("account")?, v.input.required::<String>("key")?);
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

async fn render(v: &Visit, answer: Option<Result<Explanation>>) -> Page {
    let (app, actor, cluster) = (&v.app, &v.actor, v.cluster());
    let node = app.node(actor, cluster, v.input.text("node")).await?;
    let id = || Some(node.id.clone());
    let drift = match node.status {
        NodeStatus::Active => {
            let filter = DriftFilter { node: id(), ..DriftFilter::default() };
            app.drift(actor, cluster, filter).await?.items.pop()
        }
        _ => None,
    };
    let (filter, after) = (CoverFilter { node: id(), ..CoverFilter::default() }, v.input.after()?);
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
        access: app.access_part(actor, Some(cluster), filter, after).await?,
        activity: app.activity(actor, Some(cluster), logins, (None, RECENT_LOGINS)).await?,
        drift,
        question: Fields::fill(fields, &v.input, refusal.as_ref()),
        command: show::command(&["keyvouch", "explain", &target, &key, "--cluster", cluster]),
        answer,
    };
    with_status(refusal.as_ref(), v.show(&node.name, page))
}
