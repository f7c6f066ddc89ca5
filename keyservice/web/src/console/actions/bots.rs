//! Forms that make and remove a bot, and that let jobs sign in as it.

use keyvouch_api::bots::{Bot, CreateBot};
use keyvouch_api::workloads::{AddTrust, Trust};
use keyvouch_core::bots::RemoveBot;
use keyvouch_core::change::DryRun;
use keyvouch_core::workloads::trusts::{RemoveTrust, TrustIssuer};

use super::issuers::{claim_fields, claims, force_field};
use super::{Form, FormAction, Review, argument, cli_args};
use crate::console::prelude::*;

pub(super) async fn load(req: &ConsoleRequest) -> Result<Bot> {
    req.actor.authorize(Action::ManageBots)?;
    req.app.bot(&req.actor, req.input.text("bot")).await
}

pub struct BotForm;

impl FormAction for BotForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManageBots)?;
        Ok(Form {
            title: "New bot".into(),
            intro: "A bot is a program's identity. It starts with no role, grant or token.",
            button_label: "Create bot",
            is_immediate: true,
            fields: vec![
                Field::line("name", "Name").hint("Such as deploy.").required().without_flag(),
            ],
            cli_args: cli_args(&[&"bot", &"create", &argument(req, "name")]),
            cancel: paths::BOTS.into(),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let bot = req.run(CreateBot { name: req.input.required("name")? }).await?;
        Ok(Done::shown_at("Bot made", paths::bot(bot.name)))
    }
}

pub struct RemoveBotForm;

impl FormAction for RemoveBotForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let name = load(req).await?.name;
        Ok(Form::removal(
            format!("Remove the bot {name}"),
            "Remove",
            &[&"bot", &"remove", &name],
            paths::bot(&name),
        ))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let bot = load(req).await?;
        let ((), review) = Review::of(req, RemoveBot(bot.name.as_str())).await?;
        let advice = "Its roles, grants, trusts and tokens go, and its connections end.";
        Ok(Some(Review { advice, ended: bot.tokens, ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveBot(req.input.text("bot"))).await?;
        Ok(Done::new("Bot removed", "Its tokens no longer work.").link("See the bots", paths::BOTS))
    }
}

fn facts(trust: &Trust, bot: &Bot) -> Facts {
    Facts::default().claims(&trust.issuer, &trust.claims).roles(&bot.roles).bots_grants(bot)
}

pub struct TrustForm;

impl TrustForm {
    fn change(req: &ConsoleRequest) -> Result<TrustIssuer<'_>> {
        let input = &req.input;
        let request = AddTrust {
            issuer: input.required("issuer")?,
            claims: claims(input)?,
            force: Some(input.has("force")),
        };
        Ok(TrustIssuer(input.text("bot"), request))
    }
}

impl FormAction for TrustForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let name = load(req).await?.name;
        Ok(Form {
            title: format!("Let jobs sign in as {name}"),
            intro: "A job then needs no stored secret, only its platform's token.",
            button_label: "Trust",
            fields: [claim_fields(req).await?, vec![force_field()]].concat(),
            cli_args: cli_args(&[&"bot", &"trust", &name]),
            cancel: paths::bot(name),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (trust, _) = req.run(DryRun(Self::change(req)?)).await?;
        let advice =
            "Any job whose token has these claims gets all that the bot has, now and later.";
        Ok(Some(Review { advice, facts: facts(&trust, &load(req).await?), ..Review::default() }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let (trust, _) = req.run(Self::change(req)?).await?;
        Ok(Done::shown_at("Trust added", paths::bot(trust.bot)))
    }
}

pub struct DistrustForm;

impl FormAction for DistrustForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let (name, id) = (load(req).await?.name, req.input.text("id"));
        Ok(Form::removal(
            format!("Remove a trust of {name}"),
            "Remove",
            &[&"bot", &"distrust", &name, &id],
            paths::bot(&name),
        ))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (bot, id) = (load(req).await?, req.input.text("id"));
        let trust = bot.trusts.iter().find(|trust| trust.id.as_str() == id);
        let trust = trust.ok_or_else(|| Error::not_found("trust with the id", id, "bot show"))?;
        let advice =
            "The jobs with these claims lose all that the bot has, and their connections end.";
        Ok(Some(Review { advice, facts: facts(trust, &bot), ..Review::default() }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let bot = req.input.text("bot");
        req.run(RemoveTrust(bot, req.input.text("id"))).await?;
        Ok(Done::shown_at("Trust removed", paths::bot(bot)))
    }
}
