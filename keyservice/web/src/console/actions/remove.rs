//! Forms that remove a grant, a node or a join token.

use keylist::head::{EndConnections, NodeStatus};
use keyvouch_api::nodes::NodeRemoval;
use keyvouch_core::grants::{AnyGrant, RemoveGrant};
use keyvouch_core::join_tokens::RemoveJoinToken;
use keyvouch_core::keys::RemoveKey;
use keyvouch_core::nodes::removal::RemoveNode;
use keyvouch_core::ssh::ending::RemoveShortGrant;

use super::{Form, FormAction, Review, authorize};
use crate::console::pages::grant;
use crate::console::prelude::*;

/// A form whose CLI equivalent is `keyvouch NOUN remove CLUSTER NAME`.
fn form(req: &ConsoleRequest, title: String, noun: &str, name: &str, cancel: String) -> Form {
    Form::removal(title, "Remove", &[&noun, &"remove", &req.cluster(), &name], cancel)
}

fn done(req: &ConsoleRequest, title: &str, summary: &str, tab: &str) -> Result<Done> {
    Ok(Done::new(title, summary).back_to_cluster(req, tab))
}

pub struct RemoveGrantForm;

impl RemoveGrantForm {
    async fn find(req: &ConsoleRequest) -> Result<AnyGrant> {
        req.app.any_grant(&req.actor, req.cluster(), &req.input.required("id")?).await
    }
}

impl FormAction for RemoveGrantForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageGrants(Some(req.cluster()))).await?;
        let noun = match Self::find(req).await? {
            AnyGrant::Key(_) => "key",
            AnyGrant::Team(..) => "grant",
            AnyGrant::Short(_) => "short-grant",
        };
        let title = format!("Remove a grant from {}", req.cluster());
        let id = req.input.text("id");
        Ok(form(req, title, noun, id, paths::grant(req.cluster(), id)))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (grant, filter) = grant::load(req).await?;
        let (ConsoleRequest { app, actor, .. }, cluster, id) =
            (req, req.cluster(), req.input.text("id"));
        let (((), ends), is_break_glass) = match &grant {
            AnyGrant::Key(grant) => (
                app.preview_removal(actor, RemoveKey(cluster, id), filter).await?,
                grant.break_glass,
            ),
            AnyGrant::Team(grant, _) => (
                app.preview_removal(actor, RemoveGrant(cluster, id), filter).await?,
                grant.break_glass,
            ),
            AnyGrant::Short(_) => {
                (app.preview_removal(actor, RemoveShortGrant(cluster, id), filter).await?, false)
            }
        };
        let connections = match req.app.cluster(&req.actor, req.cluster()).await?.end_connections {
            EndConnections::Ungranted => "Connections that no other grant allows are ended.",
            _ => "Open connections stay open.",
        };
        let mut warnings = Vec::new();
        if is_break_glass {
            warnings.push(
                "this is a break-glass grant; keep another, as a way in after a long outage".into(),
            );
        }
        if matches!(&grant, AnyGrant::Team(grant, _) if grant.max_ttl.is_some()) {
            warnings.push("the short grants that were asked for under it end too".into());
        }
        Ok(Some(Review {
            summary: format!(
                "Other grants of the same keys still hold. {connections} For a key that must never \
                 work again, revoke it instead."
            ),
            facts: Facts::of_grant(&grant),
            warnings,
            ..Review::default()
        }.ending(ends)))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let cluster = req.cluster();
        let id = req.input.text("id");
        let tab = match Self::find(req).await? {
            AnyGrant::Key(_) => req.run(RemoveKey(cluster, id)).await.map(|()| "/keys"),
            AnyGrant::Team(..) => req.run(RemoveGrant(cluster, id)).await.map(|()| "/grants"),
            AnyGrant::Short(_) => req.run(RemoveShortGrant(cluster, id)).await.map(|()| "/access"),
        };
        done(req, "Grant removed", "Each node drops it with its next list.", tab?)
    }
}

pub struct RemoveNodeForm;

impl FormAction for RemoveNodeForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageNodes(req.cluster())).await?;
        let node = req.app.node(&req.actor, req.cluster(), req.input.text("node")).await?;
        let title = format!("Remove {} from {}", node.name, req.cluster());
        Ok(form(req, title, "node", node.id.as_str(), paths::node(req.cluster(), &node.id)))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let node = req.app.node(&req.actor, req.cluster(), req.input.text("node")).await?;
        let is_active = node.status == NodeStatus::Active;
        let change = RemoveNode(
            req.cluster(),
            node.id.as_str(),
            NodeRemoval { destroyed: Some(!is_active) },
        );
        let filter = AccessFilter { node: Some(node.id.clone()), ..req.in_cluster()? };
        let ((), ends) = req.app.preview_removal(&req.actor, change, filter).await?;
        let destroyed = Field::check("destroyed", "The machine and its disk are gone")
            .hint("No receipt then waits for it. The audit trail records your word.");
        Ok(Some(Review {
            summary: match is_active {
                true => format!(
                    "From its next list on, this node lets in break-glass keys only. If it is cut off, it goes by \
                     the list that it holds until {}. To come back, it must enrol again.",
                    show::deadline(&node.list_expires_by)
                ),
                false => "This node was removed already, but may still be running.".into(),
            },
            facts: Facts::default()
                .with("Node", &node.name)
                .maybe("Address", node.ssh_address)
                .with("Last seen", node.last_seen.as_ref().map_or("Never".into(), show::relative)),
            fields: vec![if is_active { destroyed } else { destroyed.required() }],
            ..Review::default()
        }.ending(ends)))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let is_destroyed = req.input.has("destroyed");
        req.run(RemoveNode(
            req.cluster(),
            req.input.text("node"),
            NodeRemoval { destroyed: Some(is_destroyed) },
        ))
        .await?;
        let summary = if is_destroyed {
            "No receipt waits for it."
        } else {
            "It goes on receiving revocations."
        };
        done(req, "Node removed", summary, "")
    }
}

pub struct RemoveJoinTokenForm;

impl FormAction for RemoveJoinTokenForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageJoinTokens(req.cluster())).await?;
        let title = format!("Remove a join token from {}", req.cluster());
        let cancel = paths::cluster(req.cluster()) + "/join-tokens";
        Ok(form(req, title, "join-token", req.input.text("id"), cancel))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let token = req.app.join_token(&req.actor, req.cluster(), req.input.text("id")).await?;
        Ok(Some(Review {
            summary:
                "No more nodes can enrol with it, not even those of an image or an autoscaling \
                      group that holds it. Nodes that have enrolled stay."
                    .into(),
            facts: Facts::default()
                .with("Join token", token.id)
                .with("Used by", show::count(u64::from(token.used), "node"))
                .expires(Some(token.expires_at)),
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveJoinToken(req.cluster(), req.input.text("id"))).await?;
        done(req, "Join token removed", "Nodes that enrolled with it stay.", "/join-tokens")
    }
}
