//! An event as a Slack message: a sentence, and a link to the console. There is never a button,
//! since whoever pressed it would not have signed in.

use keyvouch_api::approvals::{AccessRequest, RequestState};
use keyvouch_api::csv::one_line;
use keyvouch_api::events::EventBody;
use serde::Deserialize;
use serde_json::{Value, json};

pub fn message(event: &EventBody, service_url: &str) -> Value {
    let data = serde_json::from_str(event.data.get()).unwrap_or_default();
    let (sentence, path) = describe(&event.kind, &data);
    // Slack reads `<...>` as a link or a mention anywhere. `plain_text` turns off its other markup.
    let text = format!("{:.1000}", keylist::printable(&sentence).as_ref());
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text = &text[..text.floor_char_boundary(3000)];
    let url = format!("{service_url}/console/{path}");
    json!({
        "text": format!("{text} {url}"),
        "mrkdwn": false,
        "parse": "none",
        "unfurl_links": false,
        "unfurl_media": false,
        "blocks": [
            { "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } },
            { "type": "context", "elements": [{ "type": "mrkdwn", "text": format!("<{url}|Open in keyvouch>"), "verbatim": true }] },
        ],
    })
}

/// The sentence, and the path of its page below `/console/`.
fn describe(kind: &str, data: &Value) -> (String, String) {
    let first =
        |pointers: &[&str]| pointers.iter().find_map(|pointer| one_line(data.pointer(pointer)?));
    let text = |pointer: &str| first(&[pointer]).unwrap_or_default();
    let [cluster, node, id] = ["/cluster", "/node", "/id"].map(text);
    let actor = text("/actor");
    let actor =
        actor.rsplit_once('/').map_or(&*actor, |(name, _)| name).trim_start_matches("person:");
    let target = first(&["/person", "/fingerprint"]).unwrap_or_default();
    let [login, in_cluster] =
        [format!("{}@{node} in {cluster}", text("/account")), format!("clusters/{cluster}")];
    let who = first(&["/person", "/bot", "/fingerprint"]).unwrap_or_default();
    match kind {
        _ if let Ok(request) = AccessRequest::deserialize(&data["detail"]) => {
            (of_request(kind, actor, &request), format!("requests/{}", request.id))
        }
        "login.start" => (format!("{who} logged in as {login}."), in_cluster + "/logins"),
        "login.end" => {
            (format!("The login of {who} as {login} has ended."), in_cluster + "/logins")
        }
        "receipt.complete" => (
            format!("Every node has confirmed the revocation of {target}."),
            format!("revocations/{id}"),
        ),
        "receipt.stall" => (
            format!("The revocation of {target} is not complete, so it may still get in."),
            format!("revocations/{id}"),
        ),
        "drift.change" => (
            format!(
                "The scan of {node} in {cluster} has changed. Key lines that bypass keyvouch there: {}.",
                text("/strays")
            ),
            in_cluster + "/drift",
        ),
        "audit.checkpoint" => {
            (format!("The audit trail's checkpoint is {}.", text("/checkpoint")), "audit".into())
        }
        "events.gap" => {
            (format!("Some events are no longer kept: {}.", text("/missing")), "audit".into())
        }
        "webhook.test" => (format!("{actor} is testing this webhook."), "webhooks".into()),
        _ => {
            let about = [
                "person",
                "group",
                "bot",
                "name",
                "fingerprint",
                "revocation/person",
                "revocation/fingerprint",
                "node/name",
            ];
            let about = about
                .iter()
                .find_map(|field| first(&[&format!("/detail/{field}")]))
                .map(|name| format!(" for {name}"));
            let place = first(&["/cluster"]).map(|name| format!(" in {name}"));
            let sentence = format!(
                "{actor} did {kind}{}{}.",
                about.unwrap_or_default(),
                place.unwrap_or_default()
            );
            let receipt = first(&["/detail/revocation/id"]).map(|id| format!("revocations/{id}"));
            (sentence, receipt.unwrap_or(format!("audit?action={kind}")))
        }
    }
}

fn of_request(kind: &str, actor: &str, request: &AccessRequest) -> String {
    let what = format!("{} in {}", request.subject(), request.cluster);
    let whose = format!("the request of {} for {what}", request.requester());
    match (kind, request.state) {
        ("request.create", _) => {
            let reason = request
                .reason
                .as_ref()
                .map(|reason| format!(" Reason: {reason}"))
                .unwrap_or_default();
            format!(
                "{} asks for {what}, and needs approval by {}.{reason}",
                request.requester(),
                request.needs()
            )
        }
        (_, RequestState::Pending) => {
            format!("{actor} approved {whose}, which needs more approvals.")
        }
        (
            _,
            RequestState::Approved
            | RequestState::Denied
            | RequestState::Cancelled
            | RequestState::Used,
        ) => format!("{actor} {} {whose}.", request.state),
        (_, RequestState::Expired) => format!("Nobody decided {whose} in time."),
        (_, RequestState::Ended) => {
            format!("The request of {} for {what} has ended.", request.requester())
        }
    }
}
