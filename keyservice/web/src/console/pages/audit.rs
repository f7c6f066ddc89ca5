//! The audit trail, newest first.

use keylist::{Time, printable};
use keyvouch_api::audit::AuditFilter;
use keyvouch_api::past;
use keyvouch_core::audit::sql::Entry;
use serde_json::Value;

use crate::console::input::Input;
use crate::console::prelude::*;

/// The fields of a record's detail that its summary shows, if they are present.
const SUMMARY_FIELDS: [&str; 7] =
    ["person", "group", "name", "role", "account", "fingerprint", "reason"];

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage<'a> {
    req: &'a ConsoleRequest,
    command: String,
    filter: Fields,
    records: Listing<Entry>,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    let clusters = req.app.cluster_names(&req.actor).await?;
    let (records, refusal) = match filter(&req.input, req.app.now()) {
        Ok(filter) => (req.app.newest_audit(&req.actor, &filter, req.input.after()?).await?, None),
        Err(error) => (Listing::default(), Some(error)),
    };
    let fields = vec![
        Field::cluster(&clusters, Some("Any")),
        Field::line("actor", "Actor").hint("Such as ann, or token:"),
        Field::line("person", "Person").hint("By or about them"),
        Field::line("action", "Action").hint("Such as key.add"),
        Field::line("about", "About").hint("A name, id or key"),
        Field::line("since", "Since").hint("A date, or 7d"),
        Field::line("until", "Until").hint("A date, or 1h"),
    ];
    let filter = Fields::fill(fields, &req.input, refusal.as_ref());
    let words = ["keyvouch", "audit", "list"].map(String::from).into_iter().chain(filter.flags());
    let command = show::command(&Vec::from_iter(words));
    let page = AuditPage { req: &req, command, filter, records };
    with_status(refusal.as_ref(), req.show("Audit trail", page))
}

fn filter(input: &Input, now: Time) -> Result<AuditFilter> {
    let time = |name, read: fn(&str, Time) -> Result<Time, keylist::Invalid>| {
        input
            .has(name)
            .then(|| read(input.text(name), now).map_err(|error| Error::invalid(name, error)))
            .transpose()
    };
    Ok(AuditFilter {
        cluster: input.optional("cluster")?,
        actor: input.optional("actor")?,
        action: input.optional("action")?,
        about: input.optional("about")?,
        person: input.optional("person")?,
        since: time("since", past::since)?,
        until: time("until", past::until)?,
        ..Default::default()
    })
}

fn summary(record: &Entry) -> String {
    let Ok(detail) = serde_json::from_str(&record.detail) else {
        return "A large change".into();
    };
    let found = SUMMARY_FIELDS.iter().filter_map(|name| find(&detail, name));
    let shorten = |text: &str| text.parse().map_or_else(|_| text.into(), |key| show::short(&key));
    let summary = Vec::from_iter(found.map(shorten)).join(" · ");
    if summary.is_empty() { "Show".into() } else { format!("{:.120}", printable(&summary)) }
}

fn detail(record: &Entry) -> String {
    let text = match serde_json::from_str::<Value>(&record.detail) {
        Ok(value) => format!("{value:#}"),
        Err(_) => format!("{}…", record.detail),
    };
    Vec::from_iter(text.lines().map(printable)).join("\n")
}

/// Finds the first string field called `name`, at any depth.
fn find<'v>(value: &'v Value, name: &str) -> Option<&'v str> {
    match value {
        Value::Object(fields) => (fields.get(name).and_then(Value::as_str))
            .or_else(|| fields.values().find_map(|inner| find(inner, name))),
        Value::Array(items) => find(items.first()?, name),
        _ => None,
    }
}
