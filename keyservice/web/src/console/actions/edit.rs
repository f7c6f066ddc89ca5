//! Forms that change a grant's terms, or a node's name or labels.

use keyvouch_api::effects::Effects;
use keyvouch_api::grants::ChangeGrant;
use keyvouch_api::nodes::{Node, Relabel, RenameNode};
use keyvouch_core::access::effects::WithEffects;
use keyvouch_core::grants::AnyGrant;
use keyvouch_core::grants::editing::{EditGrant, EditKeyGrant};
use keyvouch_core::nodes::RelabelNode;
use keyvouch_core::nodes::renaming::GiveNodeNewName;

use super::{Form, FormAction, Review, argument, authorize, cli_args, expiry_fields};
use crate::console::field::Control;
use crate::console::pages::grant;
use crate::console::prelude::*;

pub struct EditGrantForm;

impl EditGrantForm {
    async fn run(req: &ConsoleRequest, is_dry_run: bool) -> Result<(Facts, Option<Effects>)> {
        let input = &req.input;
        let request = ChangeGrant {
            ttl: input.optional("ttl")?,
            expires_at: input.optional("expires_at")?,
            never_expires: Some(input.has("never_expires")),
            nodes: input.optional("nodes")?,
            all_nodes: Some(input.has("all_nodes")),
            options: input.optional("options")?.or(input.has("no_options").then(String::new)),
            reason: input.optional("reason")?,
            force: Some(input.has("force")),
            dry_run: Some(is_dry_run),
        };
        let (cluster, id) = (req.cluster(), input.text("id"));
        Ok(if let (AnyGrant::Key(_), _) = grant::load(req).await? {
            let changed = req.run(WithEffects(EditKeyGrant(cluster, id, request))).await?;
            (Facts::of_key_grant(&changed.item), changed.effects)
        } else {
            let changed = req.run(WithEffects(EditGrant(cluster, id, request))).await?;
            (Facts::of_team_grant(&changed.item), changed.effects)
        })
    }
}

impl FormAction for EditGrantForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageGrants(Some(req.cluster()))).await?;
        let noun = match grant::load(req).await?.0 {
            AnyGrant::Key(_) => "key",
            AnyGrant::Team(..) => "grant",
            AnyGrant::Short(_) => {
                return Err(Error::conflict("a short grant cannot be changed").hint("remove it"));
            }
        };
        let others = vec![
            Field::line("nodes", "Only on these nodes").hint("Such as role=worker,zone!=b or name=web-1."),
            Field::check("all_nodes", "Or on all nodes"),
            Field::reason(),
            Field::line("options", "sshd options").hint("They replace all that it has.").advanced(),
            Field::check("no_options", "Or no options").advanced(),
            Field::check("force", "Change it all the same")
                .hint("Even if a != term keeps no node out, or nodes lose their last break-glass key.")
                .advanced(),
        ];
        let id = req.input.text("id");
        Ok(Form {
            title: format!("Change a grant in {}", req.cluster()),
            intro: "What you leave empty stays as it is.",
            button_label: "Change grant",
            fields: [expiry_fields(), others].concat(),
            cli_args: cli_args(&[&noun, &"set", &req.cluster(), &id]),
            cancel: paths::grant(req.cluster(), id),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (facts, effects) = Self::run(req, true).await?;
        let review =
            Review { advice: "The grant will have these terms.", facts, ..Review::default() };
        Ok(Some(review.with_effects(effects)))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        Self::run(req, false).await?;
        Ok(Done::new("Grant changed", "Each node follows with its next list.")
            .link("See the grant", paths::grant(req.cluster(), req.input.text("id"))))
    }
}

pub struct RenameNodeForm;

impl RenameNodeForm {
    fn change(req: &ConsoleRequest, is_dry_run: bool) -> Result<WithEffects<GiveNodeNewName<'_>>> {
        let request = RenameNode { name: req.input.required("name")?, dry_run: Some(is_dry_run) };
        Ok(WithEffects(GiveNodeNewName(req.cluster(), req.input.text("node"), request)))
    }
}

impl FormAction for RenameNodeForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageNodes(req.cluster())).await?;
        let node = req.app.node(&req.actor, req.cluster(), req.input.text("node")).await?;
        let new = argument(req, "name");
        Ok(Form {
            title: format!("Rename {}", node.name),
            intro: "The grants and settings that name the node follow it.",
            button_label: "Rename",
            fields: vec![Field::line("name", "New name").required().without_flag()],
            cli_args: cli_args(&[&"node", &"rename", &req.cluster(), &node.name, &new]),
            cancel: paths::node(req.cluster(), &node.id),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let changed = req.run(Self::change(req, true)?).await?;
        let summary = format!("The node will be called {}.", changed.item.name);
        Ok(Some(Review { summary, ..Review::default() }.with_effects(changed.effects)))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let node = req.run(Self::change(req, false)?).await?.item;
        Ok(Done::new("Node renamed", format!("It is now called {}.", node.name))
            .link("See the node", paths::node(req.cluster(), &node.id)))
    }
}

pub struct LabelNodeForm;

impl LabelNodeForm {
    /// The node, and the change that gives it the form's labels and no others.
    async fn change(req: &ConsoleRequest) -> Result<(Node, RelabelNode<'_>)> {
        let name = req.input.text("node");
        let node = req.app.node(&req.actor, req.cluster(), name).await?;
        let removed = node.labels.keys().map(|key| (key.clone(), None));
        let kept = req.input.labels("labels")?.into_iter().map(|(key, value)| (key, Some(value)));
        let request = Relabel { labels: removed.chain(kept).collect(), dry_run: None };
        Ok((node, RelabelNode(req.cluster(), name, request)))
    }
}

impl FormAction for LabelNodeForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageNodes(req.cluster())).await?;
        let node = req.app.node(&req.actor, req.cluster(), req.input.text("node")).await?;
        let mut cli_args = cli_args(&[&"node", &"label", &req.cluster(), &node.name]);
        match Self::change(req).await.ok().filter(|_| req.input.is_sent) {
            Some((_, RelabelNode(.., request))) => {
                cli_args.extend(request.labels.iter().map(|label| match label {
                    (key, Some(value)) => format!("{key}={value}"),
                    (key, None) => format!("{key}-"),
                }))
            }
            None => cli_args.push("KEY=VALUE".into()),
        }
        let labels =
            Field::new(Control::Words, "labels", "Labels").hint("Such as role=worker, zone=a.");
        Ok(Form {
            title: format!("Label {}", node.name),
            intro: "Grants choose their nodes by label, so this may change who gets in.",
            button_label: "Set labels",
            fields: vec![labels.first(Some(show::labels(&node.labels))).without_flag()],
            cli_args,
            cancel: paths::node(req.cluster(), &node.id),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (before, change) = Self::change(req).await?;
        let (after, review) = Review::of(req, change).await?;
        let labels = |node: &Node| {
            Some(show::labels(&node.labels))
                .filter(|text| !text.is_empty())
                .unwrap_or("None".into())
        };
        let facts =
            Facts::default().with("Labels now", labels(&before)).with("Afterwards", labels(&after));
        Ok(Some(Review { advice: "The node follows with its next list.", facts, ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let node = req.run(Self::change(req).await?.1).await?;
        Ok(Done::shown_at("Labels set", paths::node(req.cluster(), &node.id)))
    }
}
