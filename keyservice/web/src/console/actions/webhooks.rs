//! Forms that add, test and remove a webhook.

use keyvouch_api::events::{AddWebhook, NewWebhook, Webhook, WebhookFormat};
use keyvouch_core::change::DryRun;
use keyvouch_core::events::webhooks::RemoveWebhook;

use super::{Form, FormAction, Review, argument, cli_args};
use crate::console::field::Control;
use crate::console::input::words;
use crate::console::prelude::*;

const LIST: &str = "/console/webhooks";

fn review(advice: &'static str, webhook: &Webhook) -> Result<Option<Review>> {
    let events = if webhook.events.is_empty() { "All".into() } else { webhook.events.join(", ") };
    let facts = Facts::default()
        .with("URL", &webhook.url)
        .with("Events", events)
        .with("Format", show::variant_name(&webhook.format));
    Ok(Some(Review { advice, facts, ..Review::default() }))
}

async fn load(req: &ConsoleRequest) -> Result<Webhook> {
    req.app.webhook(&req.actor, req.input.text("id")).await
}

pub struct WebhookForm;

impl WebhookForm {
    fn request(ConsoleRequest { input, .. }: &ConsoleRequest) -> Result<AddWebhook> {
        let format = if input.text("format") == "slack" {
            WebhookFormat::Slack
        } else {
            WebhookFormat::Standard
        };
        let events = words(input.text("event")).map(Into::into).collect();
        Ok(AddWebhook { url: input.required("url")?, events: Some(events), format: Some(format) })
    }
}

impl FormAction for WebhookForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManageWebhooks)?;
        Ok(Form {
            title: "New webhook".into(),
            intro: "The service delivers events to it from now on, in order and signed.",
            button_label: "Add webhook",
            fields: vec![
                Field::line("url", "URL").required().without_flag(),
                Field::new(Control::Words, "event", "Events")
                    .hint("Types or families, such as request, receipt.stall. Empty means all."),
                Field::choice("format", "Format", ["standard", "slack"]),
            ],
            cli_args: cli_args(&[&"webhook", &"add", &argument(req, "url")]),
            cancel: LIST.into(),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let new = req.run(DryRun(Self::request(req)?)).await?;
        review(
            "Nobody's access changes. The receiver learns of these events in every cluster.",
            &new.webhook,
        )
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let NewWebhook { webhook, secret } = req.run(Self::request(req)?).await?;
        Ok(Done::new("Webhook added", "It gets the events from now on.")
            .secret("The secret of its signatures", secret)
            .link("Test it", format!("{LIST}/{}/test", webhook.id))
            .link("See the webhooks", LIST))
    }
}

pub struct TestWebhookForm;

impl FormAction for TestWebhookForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let id = load(req).await?.id;
        let cli_args = cli_args(&[&"webhook", &"test", &id]);
        Ok(Form {
            title: "Test a webhook".into(),
            button_label: "Send a test event",
            cli_args,
            cancel: LIST.into(),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        review("The receiver gets one event that stands for no change.", &load(req).await?)
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        match req.app.test_webhook(&req.actor, req.input.text("id")).await?.error {
            Some(error) => {
                Err(Error::conflict(format!("the receiver did not take the test event: {error}")))
            }
            None => Ok(Done::new("Webhook tested", "The receiver took the test event.")
                .link("See the webhooks", LIST)),
        }
    }
}

pub struct RemoveWebhookForm;

impl FormAction for RemoveWebhookForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let id = load(req).await?.id;
        Ok(Form::removal("Remove a webhook", "Remove", &[&"webhook", &"remove", &id], LIST))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        review("It gets no more events, not even those that are waiting for it.", &load(req).await?)
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveWebhook(req.input.text("id"))).await?;
        Ok(Done::new("Webhook removed", "It gets no more events.").link("See the webhooks", LIST))
    }
}
