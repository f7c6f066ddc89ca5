//! `keyvouch webhook`: has the service deliver events.

use anyhow::{Result, bail};
use keyvouch_api::events::{AddWebhook, NewWebhook, Webhook, WebhookFormat, WebhookTest};

use crate::ids::id_of;
use crate::output::{Tabular, enum_name, note, or_dash, say};
use crate::session::Session;
use crate::time::relative;

/// Have the service deliver events to a URL, in order and signed
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch webhook add https://siem.example.com/keyvouch > webhook.secret
  keyvouch webhook add https://hooks.slack.com/services/T0/B0/X --format slack --event request --event receipt.stall")]
pub enum WebhookCommand {
    /// Add a webhook, and print the secret of its signatures alone on stdout
    Add {
        url: String,
        /// A type of event to deliver, or a family such as `request` [default: all]
        #[arg(long = "event", alias = "events", value_name = "TYPE", value_delimiter = ',')]
        events: Vec<String>,
        #[arg(long, value_enum, default_value = "standard")]
        format: WebhookFormat,
    },
    /// List webhooks, and how their deliveries are going
    List,
    /// Send a test event now, and fail unless the receiver takes it
    Test { id: String },
    /// Remove a webhook
    Remove { id: String },
}

impl WebhookCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add { url, events, format } => {
                let request = AddWebhook { url, events: Some(events), format: Some(format) };
                session.print_secret(&session.client()?.post(&["webhooks"], &request)?, |NewWebhook { webhook, secret }| {
                    say(secret);
                    note(format!("The secret is shown only now. Try the webhook: keyvouch webhook test {}", webhook.id));
                })
            }
            Self::List => session.list::<Webhook>(
                &["webhooks"],
                &(),
                "No webhooks. Add one: keyvouch webhook add URL",
            ),
            Self::Test { id } => {
                let id = id_of::<Webhook>(session, &["webhooks"], id)?;
                let test: WebhookTest =
                    session.client()?.post(&["webhooks", &id, "test"], &serde_json::json!({}))?;
                session.print(&test, |_| ())?;
                match test.error {
                    Some(error) => bail!("the receiver did not take the test event: {error}"),
                    None => session.done("The receiver took the test event."),
                }
            }
            Self::Remove { id } => {
                let id = id_of::<Webhook>(session, &["webhooks"], id)?;
                session.remove(&["webhooks", &id], &format!("Removed webhook {id}."))
            }
        }
    }
}

impl Tabular for Webhook {
    const HEADER: &[&str] = &["ID", "URL", "FORMAT", "EVENTS", "LAST DELIVERY", "FAILING"];

    fn row(&self) -> Vec<String> {
        let events = if self.events.is_empty() { "all".into() } else { self.events.join(",") };
        let failing = self
            .failing_since
            .map(|since| format!("first {}: {}", relative(since), or_dash(&self.error)));
        cells![
            self.id,
            self.url,
            enum_name(self.format),
            events,
            relative(self.delivered_at),
            or_dash(&failing)
        ]
    }
}
