//! The overview page: all clusters, and the problems that need attention.

use keylist::Name;
use keyvouch_api::health::{ClusterHealth, Concern};
use keyvouch_core::db::MOST_COUNTED;
use keyvouch_core::keys::pages::KeyGrantFilter;
use keyvouch_core::sso::settings::SsoAlerts;

use crate::console::charts::Marks;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    req: &'a ConsoleRequest,
    attention: Attention,
    clusters: Listing<ClusterHealth>,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    if !req.may_view_any() {
        let path = if req.is_switched() { "/console/me?switched=1" } else { "/console/me" };
        return redirect(path);
    }
    let clusters = req.app.overview(&req.actor, req.input.after()?).await?;
    let mut attention = Attention::new(&clusters.items);
    let failing = req.app.failing_webhooks().await?;
    attention.items.splice(
        ..0,
        (failing > 0).then(|| AttentionItem {
            cluster: None,
            severity: "warning",
            title: format!("Deliveries fail for {}", show::count(failing, "webhook")),
            advice: "The events wait, and are sent in order once the receiver answers.".into(),
            path: if req.may(Action::ManageWebhooks) {
                "/console/webhooks"
            } else {
                "/console/audit?action=webhook"
            }
            .into(),
        }),
    );
    attention.items.splice(..0, sso_items(&req.app.sso_alerts().await?));
    req.show("Overview", OverviewPage { req: &req, attention, clusters })
}

/// The "Needs attention" list, with the most serious concern first.
#[derive(Template)]
#[template(path = "attention.html")]
pub struct Attention {
    pub items: Vec<AttentionItem>,
    shows_cluster_names: bool,
}

impl askama::filters::HtmlSafe for Attention {}

pub struct AttentionItem {
    /// `None` if it concerns the whole service.
    cluster: Option<Name>,
    /// The item's CSS class: `danger`, `warning` or `info`.
    severity: &'static str,
    title: String,
    advice: String,
    path: String,
}

impl Attention {
    /// How many items are visible. The rest are collapsed.
    const SHOWN: usize = 8;

    pub fn new(clusters: &[ClusterHealth]) -> Self {
        let all =
            clusters.iter().flat_map(|health| health.concerns.iter().map(move |c| (c, health)));
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|(concern, _)| *concern);
        Self {
            items: all.into_iter().map(|(c, health)| item(c, &health.cluster)).collect(),
            shows_cluster_names: clusters.len() > 1,
        }
    }
}

fn sso_items(alerts: &SsoAlerts) -> Vec<AttentionItem> {
    let people = |count| show::count(count, "person");
    let concerns = [
        alerts.is_failing.then(|| {
            ("danger", "Asking the identity provider fails".into(), "Leavers may go unnoticed.")
        }),
        (alerts.waiting > 0).then(|| {
            let title = format!("The identity provider objects to {}", people(alerts.waiting));
            ("danger", title, "They keep their access until an admin confirms that.")
        }),
        (alerts.groups_unknown > 0).then(|| {
            let title = format!("The groups of {} are unknown", people(alerts.groups_unknown));
            ("warning", title, "They keep those that they have.")
        }),
    ];
    let item = |(severity, title, advice): (_, _, &str)| AttentionItem {
        cluster: None,
        severity,
        title,
        advice: advice.into(),
        path: "/console/sso".into(),
    };
    concerns.into_iter().flatten().map(item).collect()
}

fn item(concern: &Concern, cluster: &Name) -> AttentionItem {
    let capped = |count: &u64, noun| match *count > MOST_COUNTED {
        true => format!("Over {}", show::count(MOST_COUNTED, noun)),
        false => show::count(count, noun),
    };
    let days = |span: keylist::Span| show::count(u64::from(span.secs() / 86_400), "day");
    let in_cluster = |rest: &str| paths::cluster(cluster) + rest;
    let (severity, title, advice, path) = match concern {
        Concern::RolledBack => (
            "danger",
            "Suspected rollback".into(),
            format!(
                "A node holds a list that the database does not know. Nothing is signed until an \
                 admin runs `keyvouch cluster resume {cluster} --replay audit.jsonl` with an export of \
                 the audit trail, or `keyvouch cluster resume {cluster} --accept-loss` without one."
            ),
            in_cluster(""),
        ),
        Concern::Unconfirmed { oldest, count } => (
            "danger",
            format!("{} not complete", show::count(count, "revocation")),
            "A revoked key may still get in, or still be connected.".into(),
            if *count == 1 { paths::receipt(oldest) } else { "/console/revocations".into() },
        ),
        Concern::NotWired { nodes } => (
            "danger",
            format!("sshd does not ask keyvouch on {}", show::count(nodes, "node")),
            "No grant works there. Run `keyvouch-helper doctor` on each.".into(),
            in_cluster("/drift"),
        ),
        Concern::KrlUnread { nodes } => (
            "danger",
            format!("sshd ignores revocations on {}", show::count(nodes, "node")),
            "A revoked key in a key file works there. Run `keyvouch-helper doctor` on each.".into(),
            in_cluster("/drift"),
        ),
        Concern::CannotEndConnections { nodes } => (
            "danger",
            format!("Connections cannot be ended on {}", show::count(nodes, "node")),
            format!(
                "No revocation can be complete. `keyvouch node list {cluster}` names the nodes."
            ),
            in_cluster(""),
        ),
        Concern::StrayKeys { nodes } => (
            "warning",
            format!("Stray keys on {}", show::count(nodes, "node")),
            "sshd there also reads keys that keyvouch did not grant.".into(),
            in_cluster("/drift"),
        ),
        Concern::AccountProblems { nodes } => (
            "warning",
            format!("Personal accounts are not as granted on {}", show::count(nodes, "node")),
            format!(
                "One is missing or clashes, or lacks a right. `keyvouch node list {cluster}` names the nodes."
            ),
            in_cluster(""),
        ),
        Concern::ExpiredNodes { count } => (
            "warning",
            format!("{} with an expired list", show::count(count, "node")),
            "Only break-glass keys get in there.".into(),
            in_cluster("?state=expired"),
        ),
        Concern::NoBreakGlass { nodes } => (
            "warning",
            match nodes {
                0 => "No break-glass key".into(),
                _ => format!("No break-glass key works on {}", show::count(nodes, "node")),
            },
            "After a long outage, nobody could get in.".into(),
            in_cluster("/keys"),
        ),
        Concern::KeysEnding { count } => (
            "info",
            format!("{} about to expire", capped(count, "key")),
            format!("Within {}.", days(KeyGrantFilter::ENDING)),
            in_cluster("/keys?show=ending"),
        ),
        Concern::GrantsEnding { count } => (
            "info",
            format!("{} about to expire", show::count(count, "grant")),
            format!("To people or groups, within {}.", days(KeyGrantFilter::ENDING)),
            in_cluster("/grants"),
        ),
        Concern::KeysUnused { count } => (
            "info",
            format!("{} unused", capped(count, "key")),
            format!("No confirmed login for {}.", days(KeyGrantFilter::UNUSED)),
            in_cluster("/keys?show=unused"),
        ),
    };
    AttentionItem { cluster: Some(cluster.clone()), severity, title, advice, path }
}
