//! The stream of events, and the webhooks that deliver it.

use keylist::{Name, Time};
use serde_json::value::RawValue;

requests! {
    pub struct AddWebhook {
        /// HTTPS, or plain HTTP on loopback.
        pub url: String,
        /// The types to deliver, such as `revocation.create`, or `request` for a whole family. By default, all.
        pub events: Option<Vec<String>>,
        pub format: Option<WebhookFormat>,
    }
}

queries! {
    pub struct EventFilter {
        /// The `cursor` of the event or the page to go on from. By default, the oldest event is first.
        pub after: Option<String>,
        pub since: Option<Time>,
        /// Types or families of them, separated by commas.
        pub types: Option<String>,
    }
}

replies! {
    /// What has happened. This is the body of a delivery.
    pub struct EventBody {
        /// An audit action, or the type of something that the service has observed.
        #[serde(rename = "type")]
        pub kind: String,
        pub timestamp: Time,
        /// For an audit action, its record.
        #[schema(value_type = Object)]
        pub data: Box<RawValue>,
    }

    pub struct StreamedEvent {
        #[serde(rename = "type")]
        pub kind: String,
        pub timestamp: Time,
        #[schema(value_type = Object)]
        pub data: Box<RawValue>,
        /// The same as the `webhook-id` of its deliveries.
        pub id: String,
        pub cursor: String,
    }

    pub struct EventPage {
        pub items: Vec<StreamedEvent>,
        /// Where to go on. It is past the events that the filter left out.
        pub cursor: String,
        /// Whether there may be more events already.
        pub more: bool,
    }

    #[derive(Copy, Default, PartialEq, Eq)]
    #[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
    #[serde(rename_all = "snake_case")]
    pub enum WebhookFormat {
        /// `{type, timestamp, data}`
        #[default]
        #[serde(alias = "json")]
        Standard,
        /// A sentence, with a link to the console
        Slack,
    }

    pub struct Webhook {
        pub id: Name,
        /// For Slack, only the start of it, since the rest is a secret.
        pub url: String,
        /// Empty for all events.
        pub events: Vec<String>,
        pub format: WebhookFormat,
        pub delivered_at: Option<Time>,
        /// Since when every delivery has failed, and why the last one did.
        pub failing_since: Option<Time>,
        pub error: Option<String>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct NewWebhook {
        #[serde(flatten)]
        pub webhook: Webhook,
        /// The key of its signatures. It is returned only once.
        pub secret: String,
    }

    pub struct WebhookTest {
        pub delivered: bool,
        pub error: Option<String>,
    }
}
