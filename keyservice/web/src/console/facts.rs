//! Lists of labelled values, such as "Account: core", for grant pages and previews of changes.

use std::fmt::Display;

use askama::Template;
use keylist::accounts::Privileges;
use keylist::{Name, Time};
use keyvouch_api::approvals::{AccessRequest, RequestState, describe_approvers};
use keyvouch_api::bots::Bot;
use keyvouch_api::clusters::Cluster;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::roles::{HeldRole, RoleBinding, Token};
use keyvouch_api::ssh::SshSettings;
use keyvouch_api::workloads::Claims;
use keyvouch_core::grants::AnyGrant;
use keyvouch_core::groups::HeldGrant;

use super::show;

#[derive(Default, Template)]
#[template(path = "facts.html")]
pub struct Facts(Vec<(&'static str, String)>);

impl askama::filters::HtmlSafe for Facts {}

impl Facts {
    pub fn with(self, label: &'static str, value: impl Display) -> Self {
        self.maybe(label, Some(value))
    }

    pub fn maybe(mut self, label: &'static str, value: Option<impl Display>) -> Self {
        self.0.extend(value.map(|value| (label, value.to_string())));
        self
    }

    fn on_nodes(
        self,
        nodes: Option<impl Display>,
        matched: Option<u64>,
        is_break_glass: bool,
    ) -> Self {
        let nodes = nodes.map_or("All".into(), |nodes| nodes.to_string());
        let matched = matched.map(|count| format!(" ({} now)", show::count(count, "node")));
        self.with("Nodes", nodes + &matched.unwrap_or_default()).maybe(
            "Break-glass",
            is_break_glass.then_some("Holds even once a node's list has expired"),
        )
    }

    pub fn expires(self, at: Option<Time>) -> Self {
        let describe = |at| format!("{} ({})", show::instant(&at), show::relative(&at));
        self.with("Expires", at.map_or("Never".into(), describe))
    }

    fn privileges(self, privileges: &Privileges) -> Self {
        self.maybe("Privileges", Some(privileges).filter(|privileges| !privileges.is_empty()))
    }

    fn made(self, at: &Time, by: &str) -> Self {
        self.with("Made", format!("{} by {}", show::instant(at), show::actor(by)))
    }

    fn last_used(self, at: Option<Time>) -> Self {
        self.with("Last login", at.as_ref().map_or("None confirmed".into(), show::relative))
    }

    pub fn of_key_grant(grant: &KeyGrant) -> Self {
        Self::default()
            .with("Fingerprint", grant.fingerprint)
            .with("Type", show::key_type(&grant.public_key))
            .maybe("Comment", grant.note.as_ref())
            .maybe("Person", grant.person.as_ref())
            .with("Account", &grant.account)
            .maybe("Refused", grant.refused.as_deref().map(show::sentence))
            .on_nodes(grant.nodes.as_ref(), grant.nodes_matched, grant.break_glass)
            .maybe("Options", grant.options.as_ref())
            .expires(grant.expires_at)
            .maybe("Reason", grant.reason.as_ref())
    }

    pub fn of_team_grant(grant: &TeamGrant) -> Self {
        let account = grant.account.as_ref().map_or("Each person's own", |a| a.as_str());
        Self::default()
            .maybe("Person", grant.person.as_ref())
            .maybe("Group", grant.group.as_ref())
            .maybe("Bot", grant.bot.as_ref())
            .with("Account", account)
            .privileges(&grant.privileges)
            .maybe("On request", grant.max_ttl.map(|most| format!("For {most} at a time")))
            .maybe(
                "Approval by",
                grant.approvals.map(|count| describe_approvers(&grant.approvers, count)),
            )
            .on_nodes(grant.nodes.as_ref(), grant.nodes_matched, grant.break_glass)
            .maybe("Options", grant.options.as_ref())
            .expires(grant.expires_at)
            .maybe("Reason", grant.reason.as_ref())
    }

    pub fn of_cluster(cluster: &Cluster) -> Self {
        let approval = cluster
            .approvals
            .map(|count| format!("By {}", describe_approvers(&cluster.approvers, count)));
        Self::default()
            .with("Longest outage", cluster.max_offline)
            .with("Refresh after", cluster.refresh_after)
            .with("Smallest RSA key", format!("{} bits", cluster.min_rsa_bits))
            .with("End connections", show::variant_name(&cluster.end_connections))
            .with("Keep logins for", cluster.login_retention)
            .with("Approval", approval.unwrap_or("Operators need none".into()))
            .maybe("Owner", cluster.owner.as_ref())
    }

    pub fn of_ssh_settings(
        SshSettings { account, jump, jump_account, attach }: &SshSettings,
    ) -> Self {
        Self::default()
            .with("Usual account", account.as_ref().map_or("Each person's own", |it| it.as_str()))
            .with("Jump host", jump.as_ref().map_or("None", |it| it.as_str()))
            .maybe("Account on it", jump_account.as_ref())
            .maybe("Containers", attach.as_ref())
    }

    pub fn of_role(binding: &RoleBinding) -> Self {
        Self::default()
            .maybe("Person", binding.person.as_ref())
            .maybe("Group", binding.group.as_ref())
            .maybe("Bot", binding.bot.as_ref())
            .with("Role", show::role(&binding.role, &binding.cluster))
            .expires(binding.expires_at)
    }

    pub fn of_token(token: &Token) -> Self {
        Self::default()
            .with("Name", &token.name)
            .maybe("Person", token.person.as_ref())
            .maybe("Bot", token.bot.as_ref())
            .roles(&token.holds)
            .expires(token.expires_at)
    }

    pub fn claims(self, issuer: &Name, claims: &Claims) -> Self {
        self.with("Issuer", issuer).with("Claims", show::claim_terms(claims).join(" and "))
    }

    pub fn roles(self, roles: &[HeldRole]) -> Self {
        let roles = Vec::from_iter(roles.iter().map(|held| show::role(&held.role, &held.cluster)));
        self.with("Roles", if roles.is_empty() { "None".into() } else { roles.join(", ") })
    }

    pub fn bots_grants(self, bot: &Bot) -> Self {
        bot.grants.iter().fold(self, |facts, held| {
            facts.with("Gets in as", show::entrance(&held.cluster, &held.grant))
        })
    }

    pub fn groups_holdings(
        self,
        group: &Name,
        (grants, roles): (Vec<HeldGrant>, Vec<RoleBinding>),
    ) -> Self {
        let grants =
            grants.iter().map(|held| ("Gets in as", show::entrance(&held.cluster, &held.grant)));
        let roles =
            roles.iter().map(|held| ("Has the role", show::role(&held.role, &held.cluster)));
        grants
            .chain(roles)
            .fold(self.with("Group", group), |facts, (label, text)| facts.with(label, text))
    }

    pub fn of_request(request: &AccessRequest) -> Self {
        let to_log_in = request.account.as_ref();
        let end = match request.state {
            RequestState::Pending => "Expires",
            RequestState::Approved => "Ends",
            _ => "Closed",
        };
        Self::default()
            .maybe("Reason", request.reason.as_ref())
            .with("Cluster", &request.cluster)
            .maybe(
                "Account",
                to_log_in.map(|account| {
                    format!("{account}{}", if request.sudo { ", with sudo" } else { "" })
                }),
            )
            .maybe(
                "Nodes",
                to_log_in.map(|_| request.nodes.as_ref().map_or("All", |nodes| nodes.as_str())),
            )
            .maybe("For", to_log_in.map(|_| format!("{}, from the approval", request.ttl)))
            .with("Approval by", request.needs())
            .with(
                "Asked",
                format!(
                    "{} ({})",
                    show::instant(&request.created_at),
                    show::relative(&request.created_at)
                ),
            )
            .with(
                end,
                format!(
                    "{} ({})",
                    show::instant(&request.expires_at),
                    show::relative(&request.expires_at)
                ),
            )
    }

    pub fn of_grant(grant: &AnyGrant) -> Self {
        match grant {
            AnyGrant::Key(grant) => Self::of_key_grant(grant)
                .maybe("Owner", grant.owner.as_ref())
                .made(&grant.created_at, &grant.created_by)
                .last_used(grant.last_used_at),
            AnyGrant::Team(grant, (people, keys)) => {
                let covered =
                    format!("{} of {}", show::count(keys, "key"), show::count(people, "person"));
                Self::of_team_grant(grant)
                    .maybe("Covers", grant.max_ttl.is_none().then_some(covered))
                    .maybe("Owner", grant.owner.as_ref())
                    .made(&grant.created_at, &grant.created_by)
                    .last_used(grant.last_used_at)
            }
            AnyGrant::Short(grant) => Self::default()
                .with("Fingerprint", grant.fingerprint)
                .maybe("Person", grant.person.as_ref())
                .maybe("Bot", grant.bot.as_ref())
                .with("Account", &grant.account)
                .privileges(&grant.privileges)
                .with("Node", &grant.node)
                .maybe("Job", grant.workload.as_ref())
                .maybe("Connections end", grant.approved_until.as_ref().map(show::instant))
                .maybe("Options", grant.options.as_ref())
                .expires(Some(grant.expires_at))
                .maybe("Reason", grant.reason.as_ref())
                .made(&grant.created_at, &grant.created_by),
        }
    }
}
