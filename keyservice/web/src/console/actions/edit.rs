//! Forms that change a grant's terms, or a node's name.

use keyvouch_api::effects::Effects;
use keyvouch_api::grants::ChangeGrant;
use keyvouch_api::nodes::RenameNode;
use keyvouch_core::access::effects::WithEffects;
use keyvouch_core::grants::AnyGrant;
use keyvouch_core::grants::editing::{EditGrant, EditKeyGrant};
use keyvouch_core::nodes::renaming::GiveNodeNewName;

use super::{DonePage, Form, FormAction, Review, argument, authorize, cli_args, expiry_fields};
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
            Field::line("reason", "Reason").hint("For the audit trail. Nodes never see it."),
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

    async fn perform(req: &ConsoleRequest) -> PageResult {
        Self::run(req, false).await?;
        let done = DonePage {
            title: "Grant changed",
            summary: "Each node follows with its next list.".into(),
            links: vec![(
                "See the grant".into(),
                paths::grant(req.cluster(), req.input.text("id")),
            )],
            ..DonePage::default()
        };
        req.show(done.title, done)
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

    async fn perform(req: &ConsoleRequest) -> PageResult {
        let node = req.run(Self::change(req, false)?).await?.item;
        let done = DonePage {
            title: "Node renamed",
            summary: format!("It is now called {}.", node.name),
            links: vec![("See the node".into(), paths::node(req.cluster(), &node.id))],
            ..DonePage::default()
        };
        req.show(done.title, done)
    }
}
