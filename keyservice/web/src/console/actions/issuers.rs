//! Forms that add and remove an issuer, and the join rules that admit its tokens.

use keyvouch_api::workloads::{
    AddIssuer, AddJoinRule, Claims, JoinRule, parse_claim, unique_claims,
};
use keyvouch_api::{Paging, limits};
use keyvouch_core::change::DryRun;
use keyvouch_core::workloads::issuers::RemoveIssuer;
use keyvouch_core::workloads::join_rules::{MakeJoinRule, RemoveJoinRule};

use super::{Form, FormAction, Review, argument, authorize, cli_args};
use crate::console::field::Control;
use crate::console::input::Input;
use crate::console::prelude::*;

const ALL: Paging = Paging { limit: Some(limits::PAGE), after: None };

/// The fields that say which tokens a trust or a join rule admits.
pub(super) async fn claim_fields(req: &ConsoleRequest) -> Result<Vec<Field>> {
    let issuers =
        req.app.issuers(&req.actor, ALL).await?.items.into_iter().map(|issuer| issuer.name);
    Ok(vec![
        Field::choice("issuer", "Issuer", issuers).hint("Add one on the page of bots.").required(),
        Field::new(Control::Lines, "claim", "Claims")
            .hint("NAME=VALUE on each line, such as repository_id=4711.")
            .required(),
    ])
}

pub(super) fn force_field() -> Field {
    Field::check("force", "Go on all the same")
        .hint("Even if anyone can get the issuer's tokens, and no claim names an owner by its id.")
        .advanced()
}

pub(super) fn claims(input: &Input) -> Result<Claims> {
    unique_claims(input.each_line("claim", parse_claim)?)
        .map_err(|error| Error::invalid("claim", error))
}

pub struct IssuerForm;

impl FormAction for IssuerForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManageBots)?;
        let mut cli_args =
            cli_args(&[&"issuer", &"add", &argument(req, "name"), &argument(req, "url")]);
        cli_args.extend(
            ["jwks", "ca"]
                .iter()
                .filter(|field| req.input.has(field))
                .map(|field| format!("--{field}=FILE")),
        );
        Ok(Form {
            title: "New issuer".into(),
            intro: "Its tokens get no right until a trust or a join rule names it.",
            button_label: "Add issuer",
            is_immediate: true,
            fields: vec![
                Field::line("name", "Name").hint("Such as github.").required().without_flag(),
                Field::line("url", "URL").hint("The iss of its tokens.").required().without_flag(),
                Field::new(Control::Area, "jwks", "Public keys")
                    .hint("As a JWK set. Empty means by discovery.")
                    .advanced(),
                Field::new(Control::Area, "ca", "Certificates")
                    .hint("In PEM, if the system does not trust the issuer's.")
                    .advanced(),
            ],
            cli_args,
            cancel: paths::BOTS.into(),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let input = &req.input;
        let jwks = input.has("jwks").then(|| serde_json::from_str(input.text("jwks"))).transpose();
        let jwks = jwks.map_err(|_| {
            Error::invalid("jwks", r#"is not a JWK set, which looks like {"keys": [...]}"#)
        })?;
        req.run(AddIssuer {
            name: input.required("name")?,
            url: input.required("url")?,
            jwks,
            ca: input.optional("ca")?,
        })
        .await?;
        Ok(Done::shown_at("Issuer added", paths::BOTS))
    }
}

pub struct RemoveIssuerForm;

impl FormAction for RemoveIssuerForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManageBots)?;
        let name = req.app.issuer(&req.actor, req.input.text("issuer")).await?.name;
        Ok(Form::removal(
            format!("Remove the issuer {name}"),
            "Remove",
            &[&"issuer", &"remove", &name],
            paths::BOTS,
        ))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let ConsoleRequest { app, actor, input, .. } = req;
        let issuer = app.issuer(actor, input.text("issuer")).await?;
        let mut facts = Facts::default().with("URL", &issuer.url);
        for bot in app.bots(actor, ALL).await?.items {
            facts = facts.maybe(
                "Trusted by",
                bot.trusts.iter().any(|it| it.issuer == issuer.name).then_some(&bot.name),
            );
        }
        for cluster in app.cluster_names(actor).await? {
            let rules = app.join_rules(actor, cluster.as_str(), ALL).await?.items;
            facts = facts.maybe(
                "Enrols nodes in",
                rules.iter().any(|it| it.issuer == issuer.name).then_some(cluster),
            );
        }
        let advice = "Its trusts and join rules go, and its jobs' tokens and connections end. Nodes that have enrolled stay.";
        Ok(Some(Review { advice, facts, ..Review::default() }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveIssuer(req.input.text("issuer"))).await?;
        Ok(Done::new("Issuer removed", "Its tokens are no longer taken.")
            .link("See the bots", paths::BOTS))
    }
}

fn facts(rule: &JoinRule) -> Facts {
    let labels = Some(show::labels(&rule.labels)).filter(|text| !text.is_empty());
    Facts::default().claims(&rule.issuer, &rule.claims).maybe("Labels", labels)
}

pub struct JoinRuleForm;

impl JoinRuleForm {
    fn change(req: &ConsoleRequest) -> Result<MakeJoinRule<'_>> {
        let input = &req.input;
        let request = AddJoinRule {
            issuer: input.required("issuer")?,
            claims: claims(input)?,
            labels: Some(input.labels("label")?),
            ephemeral: Some(input.has("ephemeral")),
            name_claim: input.optional("name_claim")?,
            force: Some(input.has("force")),
        };
        Ok(MakeJoinRule(req.cluster(), request))
    }
}

impl FormAction for JoinRuleForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::AddJoinRule(req.cluster())).await?;
        let own = vec![
            Field::new(Control::Words, "label", "Labels")
                .hint("For the nodes that enrol by it, such as role=worker."),
            Field::check("ephemeral", "For autoscaling")
                .hint("A name that is taken gets a suffix."),
            Field::line("name_claim", "The claim with the node's name")
                .hint("Empty means Kubernetes's, or else the machine chooses.")
                .advanced(),
            force_field(),
        ];
        Ok(Form {
            title: format!("Add a join rule to {}", req.cluster()),
            intro: "Machines then enrol with their platform's token, and need no secret.",
            button_label: "Add join rule",
            fields: [claim_fields(req).await?, own].concat(),
            cli_args: cli_args(&[&"join-rule", &"add", &req.cluster()]),
            cancel: paths::cluster(req.cluster()) + "/join-tokens",
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let rule = req.run(DryRun(Self::change(req)?)).await?;
        let advice = "Any machine whose token has these claims can enrol, and then learns the cluster's keys. Nobody's access changes until one does.";
        Ok(Some(Review { advice, facts: facts(&rule), ..Review::default() }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let pin = req.run(Self::change(req)?).await?.pin.unwrap_or_default();
        let setup = format!("keyvouch-helper setup {} --pin {pin} --jwt-file FILE", req.audience);
        let done = Done::new("Join rule added", "The pin in this command is no secret.");
        Ok(done.text("On each node, as root", setup).back_to_cluster(req, "/join-tokens"))
    }
}

pub struct RemoveJoinRuleForm;

impl FormAction for RemoveJoinRuleForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let cluster = req.cluster();
        authorize(req, Action::ManageJoinTokens(cluster)).await?;
        let args: [&dyn std::fmt::Display; _] =
            [&"join-rule", &"remove", &cluster, &req.input.text("id")];
        Ok(Form::removal(
            format!("Remove a join rule from {cluster}"),
            "Remove",
            &args,
            paths::cluster(cluster) + "/join-tokens",
        ))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (rules, id) =
            (req.app.join_rules(&req.actor, req.cluster(), ALL).await?.items, req.input.text("id"));
        let rule = rules.iter().find(|rule| rule.id.as_str() == id);
        let rule =
            rule.ok_or_else(|| Error::not_found("join rule with the id", id, "join-rule list"))?;
        let advice = "No more nodes can enrol by it. Those that have enrolled stay.";
        Ok(Some(Review { advice, facts: facts(rule), ..Review::default() }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveJoinRule(req.cluster(), req.input.text("id"))).await?;
        Ok(Done::new("Join rule removed", "Nodes that enrolled by it stay.")
            .back_to_cluster(req, "/join-tokens"))
    }
}
