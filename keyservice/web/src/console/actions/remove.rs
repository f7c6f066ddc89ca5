//! Forms that remove a grant, a node or a join token.

use keylist::head::EndConnections;
use keyvouch_core::access::pages::AnyGrant;
use keyvouch_core::grants::RemoveGrant;
use keyvouch_core::join_tokens::RemoveJoinToken;
use keyvouch_core::keys::RemoveKey;
use keyvouch_core::nodes::RemoveNode;
use keyvouch_core::ssh::ending::RemoveShortGrant;

use super::{DonePage, Form, FormAction, Review, authorize, back_to_cluster, cli_args};
use crate::console::pages::grant;
use crate::console::prelude::*;

/// A form whose CLI equivalent is `keyvouch NOUN remove CLUSTER NAME`.
fn form(req: &ConsoleRequest, title: String, noun: &str, name: &str, cancel: String) -> Form {
    let cli_args = cli_args(&[&noun, &"remove", &req.cluster(), &name]);
    Form {
        title,
        button_label: "Remove",
        is_destructive: true,
        cli_args,
        cancel,
        ..Form::default()
    }
}

fn done(req: &ConsoleRequest, title: &'static str, summary: &str, tab: &str) -> PageResult {
    let links = vec![back_to_cluster(req, tab)];
    req.show(title, DonePage { title, summary: summary.into(), links, ..DonePage::default() })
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
        let (grant, access) = grant::load(req).await?;
        let connections = match req.app.cluster(&req.actor, req.cluster()).await?.end_connections {
            EndConnections::Ungranted => "Connections that no other grant allows are ended.",
            _ => "Open connections stay open.",
        };
        let mut warnings = Vec::new();
        if access.items.iter().any(|row| row.break_glass) {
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
            access: vec![("Access that ends", access)],
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> PageResult {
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
        let filter = EffectiveGrantFilter { node: Some(node.id.clone()), ..Default::default() };
        let mut access = req.app.access_page(&req.actor, Some(req.cluster()), filter, None).await?;
        access.items.retain(|row| !row.break_glass);
        Ok(Some(Review {
            summary:
                "From its next list on, this node lets in break-glass keys only. To come back, \
                      it must enrol again."
                    .into(),
            facts: Facts::default()
                .with("Node", &node.name)
                .maybe("Address", node.ssh_address)
                .with("Last seen", node.last_seen.as_ref().map_or("Never".into(), show::relative)),
            access: vec![("Access that ends", access)],
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> PageResult {
        req.run(RemoveNode(req.cluster(), req.input.text("node"))).await?;
        done(req, "Node removed", "It goes on receiving revocations.", "")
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

    async fn perform(req: &ConsoleRequest) -> PageResult {
        req.run(RemoveJoinToken(req.cluster(), req.input.text("id"))).await?;
        done(req, "Join token removed", "Nodes that enrolled with it stay.", "/join-tokens")
    }
}
