//! The form that asks for approval to log in.

use keyvouch_api::approvals::CreateRequest;
use keyvouch_core::change::DryRun;

use super::{Form, FormAction, Review, argument, cli_args};
use crate::console::prelude::*;

pub struct RequestForm;

impl RequestForm {
    fn request(ConsoleRequest { input, .. }: &ConsoleRequest) -> Result<CreateRequest> {
        Ok(CreateRequest {
            cluster: input.required("cluster")?,
            account: input.required("account")?,
            nodes: input.optional("nodes")?,
            ttl: input.optional("ttl")?,
            reason: input.required("reason")?,
            sudo: input.has("sudo").then_some(true),
        })
    }
}

impl FormAction for RequestForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::SelfService)?;
        Ok(Form {
            title: "Ask to log in".into(),
            intro: "Once it is approved, you log in with keyvouch ssh.",
            button_label: "Ask",
            fields: vec![
                Field::line("cluster", "Cluster").required().without_flag(),
                Field::line("account", "Account").required(),
                Field::line("reason", "Reason").hint("The approvers read it.").required(),
                Field::line("nodes", "Only on these nodes")
                    .hint("Such as name=web-1. Empty means all that you may ask for."),
                Field::line("ttl", "For how long").hint("From the approval. Empty means 1h."),
                Field::check("sudo", "With sudo"),
            ],
            cli_args: cli_args(&[&"request", &"create", &argument(req, "cluster")]),
            cancel: "/console/requests".into(),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (request, is_new) = req.run(DryRun(Self::request(req)?)).await?;
        let advice = if is_new {
            "This access begins when it is approved."
        } else {
            "You have asked for this already."
        };
        Ok(Some(Review { advice, facts: Facts::of_request(&request), ..Review::default() }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let (request, _) = req.run(Self::request(req)?).await?;
        Ok(Done::shown_at("Request made", paths::request(request.id)))
    }
}
