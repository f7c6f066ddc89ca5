//! Forms that make, rotate and end an API token.

use keyvouch_api::roles::{CreateToken, NewToken, RotateToken, Token, TokenAndMade};
use keyvouch_core::change::DryRun;
use keyvouch_core::tokens::{RemoveToken, ReplaceSecret};

use super::roles::{cluster_field, role, role_field};
use super::{Form, FormAction, Review, argument, cli_args};
use crate::console::prelude::*;

const LIST: &str = "/console/tokens";

fn done(title: &str, NewToken { details, token }: NewToken) -> Done {
    let end = details
        .expires_at
        .map_or("never expires".into(), |at| format!("expires {}", show::relative(&at)));
    Done::new(title, format!("The token {} {end}.", details.name))
        .secret("Its secret", token)
        .link("See the tokens", LIST)
}

async fn load(req: &ConsoleRequest) -> Result<TokenAndMade> {
    req.actor.authorize(Action::OperateAnyCluster)?;
    let token = req.app.token(&req.actor, req.input.text("id")).await?;
    req.actor.authorize(Action::end(&token.details)).map(|()| token)
}

/// What the token holds, with its bot's grants.
async fn facts(req: &ConsoleRequest, token: &Token) -> Result<Facts> {
    let facts = Facts::of_token(token);
    let Some(bot) = &token.bot else { return Ok(facts) };
    Ok(facts.bots_grants(&req.app.bot(&req.actor, bot.as_str()).await?))
}

/// Makes the user a token, or one for the bot in the path.
pub struct TokenForm;

impl TokenForm {
    fn request(ConsoleRequest { input, .. }: &ConsoleRequest) -> Result<CreateToken> {
        Ok(CreateToken {
            name: input.required("name")?,
            role: (!input.has("bot")).then(|| role(input)).transpose()?,
            bot: input.optional("bot")?,
            cluster: input.optional("cluster")?,
            ttl: input.optional("ttl")?,
        })
    }
}

impl FormAction for TokenForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let name = Field::line("name", "Name")
            .hint("What it is for, such as ci.")
            .required()
            .without_flag();
        let ttl = Field::line("ttl", "Expires after").hint("Such as 90d. Empty means never.");
        let mut form = Form {
            title: "New token".into(),
            intro: "Your token never has more rights than you, and ends with your access. For a program that should outlast you, make one on a bot's page.",
            button_label: "Make token",
            fields: vec![name.clone(), role_field(), cluster_field(), ttl.clone()],
            cli_args: cli_args(&[&"token", &"create", &argument(req, "name")]),
            cancel: LIST.into(),
            ..Form::default()
        };
        if !req.input.has("bot") {
            return req.actor.authorize(Action::OperateAnyCluster).map(|()| form);
        }
        let bot = super::bots::load(req).await?.name;
        form.cli_args.extend(cli_args(&[&"--bot", &bot]));
        Ok(Form {
            title: format!("New token for {bot}"),
            intro: "It has the bot's roles and grants, now and later.",
            fields: vec![name, ttl],
            cancel: paths::bot(bot),
            ..form
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (NewToken { details, .. }, review) = Review::of(req, Self::request(req)?).await?;
        let facts = facts(req, &details).await?;
        Ok(Some(Review { advice: "Whoever holds its secret has these rights.", facts, ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        Ok(done("Token made", req.run(Self::request(req)?).await?))
    }
}

pub struct RotateTokenForm;

impl RotateTokenForm {
    fn change(req: &ConsoleRequest) -> ReplaceSecret<'_> {
        ReplaceSecret(
            req.input.text("id"),
            RotateToken { keep_made: Some(req.input.has("keep_made")) },
        )
    }
}

impl FormAction for RotateTokenForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let token = load(req).await?.details;
        req.actor.may_rotate(&token)?;
        let keep = Field::check("keep_made", "Keep what the old secret made").hint(
            "Its tokens, join tokens, invitations and short grants. Not if it may have leaked.",
        );
        let form = Form::removal(
            format!("Rotate the token {}", token.name),
            "Rotate",
            &[&"token", &"rotate", &token.id],
            LIST,
        );
        Ok(Form {
            intro: "It gets a new secret, and the old one stops working.",
            fields: vec![keep],
            ..form
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let rotated = req.run(DryRun(Self::change(req))).await?;
        let mut warnings = Vec::new();
        if req.actor.token() == Some(&rotated.new.details.id) {
            warnings.push("you signed in with this token, so you will be signed out".into());
        }
        Ok(Some(Review {
            advice: "Whoever holds the old secret loses these rights.",
            facts: facts(req, &rotated.new.details).await?,
            ended: rotated.ended,
            warnings,
            ..Review::default()
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let new = req.run(Self::change(req)).await?.new;
        let ends_sign_in = req.actor.token() == Some(&new.details.id);
        Ok(done("Token rotated", new).ending_sign_in(ends_sign_in))
    }
}

pub struct RemoveTokenForm;

impl FormAction for RemoveTokenForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        let token = load(req).await?.details;
        Ok(Form::removal(
            format!("End the token {}", token.name),
            "End token",
            &[&"token", &"remove", &token.id],
            LIST,
        ))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let TokenAndMade { details, made } = load(req).await?;
        let ((), review) = Review::of(req, RemoveToken(details.id.as_str())).await?;
        let advice = "It stops working at once, and so do the credentials that it made.";
        Ok(Some(Review { advice, facts: facts(req, &details).await?, ended: made, ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveToken(req.input.text("id"))).await?;
        Ok(Done::new("Token ended", "It no longer works.").link("See the tokens", LIST))
    }
}
