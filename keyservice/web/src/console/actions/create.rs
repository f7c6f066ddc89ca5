//! Forms that create a cluster or a join token.

use keyvouch_api::clusters::ClusterSettings;
use keyvouch_api::join_tokens::CreateJoinToken;
use keyvouch_core::clusters::CreateCluster;
use keyvouch_core::join_tokens::MakeJoinToken;

use super::{Form, FormAction, argument, authorize, cli_args};
use crate::console::field::Control;
use crate::console::prelude::*;

pub struct ClusterForm;

impl FormAction for ClusterForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::CreateCluster)?;
        Ok(Form {
            title: "New cluster".into(),
            intro: "A cluster is a set of nodes that share one list of keys.",
            button_label: "Create cluster",
            is_immediate: true,
            fields: vec![
                Field::line("name", "Name")
                    .hint("Such as prod. It cannot be changed.")
                    .required()
                    .without_flag(),
                Field::line("max_offline", "Longest outage").hint(
                    "How long nodes go on with a list that they cannot refresh. Empty means 7d.",
                ),
            ],
            cli_args: cli_args(&[&"cluster", &"create", &argument(req, "name")]),
            cancel: paths::HOME.into(),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let name = Some(req.input.required("name")?);
        let max_offline = req.input.optional("max_offline")?;
        let settings = ClusterSettings { name, max_offline, ..Default::default() };
        let cluster = req.run(CreateCluster(settings)).await?;
        Ok(Done::shown_at("Cluster made", paths::cluster(cluster.name)))
    }
}

pub struct JoinTokenForm;

impl FormAction for JoinTokenForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageJoinTokens(req.cluster())).await?;
        Ok(Form {
            title: format!("Add nodes to {}", req.cluster()),
            intro: "Make a join token. Any machine that holds it can enrol as a node of this cluster.",
            button_label: "Make join token",
            is_immediate: true,
            fields: vec![
                Field::new(Control::Words, "label", "Labels")
                    .hint("For the nodes that enrol with it, such as role=worker, zone=a."),
                Field::line("ttl", "Expires after").hint("Such as 1h or 90d. Empty means 24h."),
                Field::line("uses", "Number of nodes").hint("Empty means any number."),
                Field::check("ephemeral", "For autoscaling")
                    .hint("A name that is taken gets a suffix."),
            ],
            cli_args: cli_args(&[&"join-token", &"create", &req.cluster()]),
            cancel: paths::cluster(req.cluster()),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let request = CreateJoinToken {
            labels: Some(req.input.labels("label")?),
            ttl: req.input.optional("ttl")?,
            uses: req.input.number("uses")?,
            ephemeral: Some(req.input.has("ephemeral")),
            replace: None,
        };
        let made = req.run(MakeJoinToken(req.cluster(), request)).await?;
        let enroll =
            format!("keyvouch-helper enroll {} --token-file join.token", show::command(&made.urls));
        Ok(Done::new(
            "Join token made",
            format!("It expires {}.", show::relative(&made.join_token.expires_at)),
        )
        .secret("Save it on each node as join.token", made.token)
        .text(
            "Then enrol the node and wire its sshd, as root",
            format!("{enroll} && keyvouch-helper install"),
        )
        .back_to_cluster(req, ""))
    }
}
