//! Forms that remove a grant, a node or a join token.

use keylist::head::EndConnections;
use keyvouch_core::access::pages::AnyGrant;
use keyvouch_core::access::sql::EffectiveGrantFilter;
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::Result;
use keyvouch_core::grants::RemoveGrant;
use keyvouch_core::join_tokens::RemoveJoinToken;
use keyvouch_core::keys::RemoveKey;
use keyvouch_core::nodes::RemoveNode;
use keyvouch_core::ssh::ending::RemoveShortGrant;

use super::granting::authorize;
use super::{Done, Form, FormAction, Review, back_to_cluster, words};
use crate::console::pages::grant::{self, Facts};
use crate::console::visit::{ConsoleRequest, Page};
use crate::console::{paths, show};

/// A form whose CLI equivalent is `keyvouch NOUN remove CLUSTER NAME`.
fn form(v: &ConsoleRequest, title: String, noun: &str, name: &str, cancel: String) -> Form {
    let words = words(&[&noun, &"remove", &v.cluster(), &name]);
    Form { title, button_label: "Remove", is_destructive: true, words, cancel, ..Form::default() }
}

fn done(v: &ConsoleRequest, title: &'static str, summary: &str, tab: &str) -> Page {
    let links = vec![back_to_cluster(v, tab)];
    Done { title, summary: summary.into(), links, ..Done::default() }.show(v)
}

pub struct Grant;

impl Grant {
    async fn find(v: &ConsoleRequest) -> Result<AnyGrant> {
        v.app.any_grant(&v.actor, v.cluster(), &v.input.required("id")?).await
    }
}

impl FormAction for Grant {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        authorize(v, Action::ManageGrants(Some(v.cluster()))).await?;
        let noun = match Self::find(v).await? {
            AnyGrant::Key(_) => "key",
            AnyGrant::Team(..) => "grant",
            AnyGrant::Short(_) => "short-grant",
        };
        let title = format!("Remove a grant from {}", v.cluster());
        let id = v.input.text("id");
        Ok(form(v, title, noun, id, paths::grant(v.cluster(), id)))
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let (grant, access) = grant::load(v).await?;
        let connections = match v.app.cluster(&v.actor, v.cluster()).await?.end_connections {
            EndConnections::Ungranted => "Connections that no other grant allows are ended.",
            _ => "Open connections stay open.",
        };
        let mut warnings = Vec::new();
        if access.items.iter().any(|way| way.break_glass) {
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

    async fn perform(v: &ConsoleRequest) -> Page {
        let ConsoleRequest { app, actor, .. } = v;
        let cluster = v.cluster();
        let id = v.input.text("id");
        let tab = match Self::find(v).await? {
            AnyGrant::Key(_) => app.run(actor, RemoveKey(cluster, id)).await.map(|()| "/keys"),
            AnyGrant::Team(..) => {
                app.run(actor, RemoveGrant(cluster, id)).await.map(|()| "/grants")
            }
            AnyGrant::Short(_) => {
                app.run(actor, RemoveShortGrant(cluster, id)).await.map(|()| "/access")
            }
        };
        done(v, "Grant removed", "Each node drops it with its next list.", tab?)
    }
}

pub struct Node;

impl FormAction for Node {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        authorize(v, Action::ManageNodes(v.cluster())).await?;
        let node = v.app.node(&v.actor, v.cluster(), v.input.text("node")).await?;
        let title = format!("Remove {} from {}", node.name, v.cluster());
        Ok(form(v, title, "node", node.id.as_str(), paths::node(v.cluster(), &node.id)))
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let node = v.app.node(&v.actor, v.cluster(), v.input.text("node")).await?;
        let filter =
            EffectiveGrantFilter { node: Some(node.id.clone()), ..EffectiveGrantFilter::default() };
        let mut access = v.app.access_page(&v.actor, Some(v.cluster()), filter, None).await?;
        access.items.retain(|way| !way.break_glass);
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

    async fn perform(v: &ConsoleRequest) -> Page {
        v.app.run(&v.actor, RemoveNode(v.cluster(), v.input.text("node"))).await?;
        done(v, "Node removed", "It goes on receiving revocations.", "")
    }
}

pub struct JoinToken;

impl FormAction for JoinToken {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        authorize(v, Action::ManageJoinTokens(v.cluster())).await?;
        let title = format!("Remove a join token from {}", v.cluster());
        let cancel = paths::cluster(v.cluster()) + "/join-tokens";
        Ok(form(v, title, "join-token", v.input.text("id"), cancel))
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let token = v.app.join_token(&v.actor, v.cluster(), v.input.text("id")).await?;
        Ok(Some(Review {
            summary:
                "No more nodes can enrol with it, not even those of an image or an autoscaling \
                      group that holds it. Nodes that have enrolled stay."
                    .into(),
            facts: Facts::default()
                .with("Join token", token.id)
                .with("Used by", show::count(u64::from(token.used), "node"))
                .ending(Some(token.expires_at)),
            ..Review::default()
        }))
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        v.app.run(&v.actor, RemoveJoinToken(v.cluster(), v.input.text("id"))).await?;
        done(v, "Join token removed", "Nodes that enrolled with it stay.", "/join-tokens")
    }
}
