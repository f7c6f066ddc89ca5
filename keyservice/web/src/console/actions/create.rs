//! Forms that create a cluster, a join token or an invitation.

use keylist::Labels;
use keyvouch_api::clusters::ClusterSettings;
use keyvouch_api::join_tokens::CreateJoinToken;
use keyvouch_api::sign_ins::{Invitation, Invite};
use keyvouch_core::clusters::CreateCluster;
use keyvouch_core::join_tokens::MakeJoinToken;

use super::{DonePage, Form, FormAction, authorize, back_to_cluster, cli_args};
use crate::console::field;
use crate::console::field::Control;
use crate::console::prelude::*;

/// The field's value as a CLI argument, or `placeholder` if it is empty or looks like a flag.
fn argument_or<'a>(req: &'a ConsoleRequest, field: &str, placeholder: &'a str) -> &'a str {
    Some(req.input.echo(field))
        .filter(|text| !text.is_empty() && !text.starts_with('-'))
        .unwrap_or(placeholder)
}

pub struct ClusterForm;

impl FormAction for ClusterForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::CreateCluster)?;
        Ok(Form {
            title: "New cluster".into(),
            intro: "A cluster is a set of nodes that share one list of keys.",
            button_label: "Create cluster",
            is_immediate: true,
            fields: vec![
                Field::line("name", "Name")
                    .hint("Such as prod. It cannot be changed.")
                    .required()
                    .without_flag(),
                Field::line("max_offline", "Longest outage").hint(
                    "How long nodes go on with a list that they cannot refresh. Empty means 7d.",
                ),
            ],
            cli_args: cli_args(&[&"cluster", &"create", &argument_or(req, "name", "NAME")]),
            cancel: paths::HOME.into(),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> PageResult {
        let name = Some(req.input.required("name")?);
        let max_offline = req.input.optional("max_offline")?;
        let settings = ClusterSettings { name, max_offline, ..Default::default() };
        let cluster = req.run(CreateCluster(settings)).await?;
        redirect(&paths::cluster(cluster.name))
    }
}

pub struct JoinTokenForm;

fn labels(text: &str) -> Result<Labels> {
    let invalid = |cause: keylist::Invalid| Error::invalid("label", cause);
    let label = |word: &str| {
        let hint = || Error::invalid("label", "must be KEY=VALUE, such as `role=worker`");
        let (key, value) = word.split_once('=').ok_or_else(hint)?;
        Ok((key.parse().map_err(invalid)?, value.parse().map_err(invalid)?))
    };
    let pairs = field::words(text).map(label).collect::<Result<Vec<_>>>()?;
    keyvouch_api::labels::unique(pairs).map_err(invalid)
}

impl FormAction for JoinTokenForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageJoinTokens(req.cluster())).await?;
        Ok(Form {
            title: format!("Add nodes to {}", req.cluster()),
            intro: "Make a join token. Any machine that holds it can enrol as a node of this cluster.",
            button_label: "Make join token",
            is_immediate: true,
            fields: vec![
                Field::new(Control::Words, "label", "Labels")
                    .hint("For the nodes that enrol with it, such as role=worker, zone=a."),
                Field::line("ttl", "Expires after").hint("Such as 1h or 90d. Empty means 24h."),
                Field::line("uses", "Number of nodes").hint("Empty means any number."),
                Field::check("ephemeral", "For autoscaling")
                    .hint("A name that is taken gets a suffix."),
            ],
            cli_args: cli_args(&[&"join-token", &"create", &req.cluster()]),
            cancel: paths::cluster(req.cluster()),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> PageResult {
        let not_a_count = |_| Error::invalid("uses", "must be a whole number, such as 3");
        let request = CreateJoinToken {
            labels: Some(labels(req.input.text("label"))?),
            ttl: req.input.optional("ttl")?,
            uses: req.input.optional("uses").map_err(not_a_count)?,
            ephemeral: Some(req.input.has("ephemeral")),
            replace: None,
        };
        let made = req.run(MakeJoinToken(req.cluster(), request)).await?;
        let enroll =
            format!("keyvouch-helper enroll {} --token-file join.token", show::command(&made.urls));
        let done = DonePage {
            title: "Join token made",
            summary: format!(
                "It is shown this once, and expires {}.",
                show::relative(&made.join_token.expires_at)
            ),
            secrets: vec![
                ("Save it on each node as join.token", made.token),
                (
                    "Then enrol the node and wire its sshd, as root",
                    format!("{enroll} && keyvouch-helper install"),
                ),
            ],
            links: vec![back_to_cluster(req, "")],
            ..DonePage::default()
        };
        req.show(done.title, done)
    }
}

pub struct InvitationForm;

impl FormAction for InvitationForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManagePeople)?;
        Ok(Form {
            title: "Invite a person".into(),
            intro: "An invitation lets its holder register one key as that person, with all their access.",
            button_label: "Make invitation",
            is_immediate: true,
            fields: vec![
                Field::line("person", "Name")
                    .hint("A login name or an e-mail address.")
                    .required()
                    .without_flag(),
                Field::line("ttl", "Expires after").hint("7d at most. Empty means 24h."),
                Field::line("login", "Login name")
                    .hint("Their own account on nodes. Empty means their name."),
                Field::new(Control::Words, "group", "Groups")
                    .hint("To put them in, such as sre, oncall."),
                Field::check("existing", "It is for someone who has a key already")
                    .hint("Whoever uses the invitation gets all of that person's access."),
            ],
            cli_args: cli_args(&[&"person", &"invite", &argument_or(req, "person", "NAME")]),
            cancel: "/console/people".into(),
            ..Form::default()
        })
    }

    async fn perform(req: &ConsoleRequest) -> PageResult {
        let group = |word: &str| word.parse().map_err(|cause| Error::invalid("group", cause));
        let request = Invite {
            person: req.input.required("person")?,
            ttl: req.input.optional("ttl")?,
            login: req.input.optional("login")?,
            groups: field::words(req.input.text("group")).map(group).collect::<Result<_>>()?,
            existing: Some(req.input.has("existing")),
            force: None,
        };
        let made = req.run(request).await.map_err(|error| match error.code {
            _ if error.is_about("existing") => {
                error.hint("if it is for that person, tick this, and else choose another name")
            }
            Code::Conflict if error.is_about("login") => error.hint("choose another"),
            _ => error,
        })?;
        let Invitation { person, expires_at, .. } = made.invitation;
        let done = DonePage {
            title: "Invitation made",
            summary: format!("It is shown this once, and expires {}.", show::relative(&expires_at)),
            secrets: vec![
                ("Send it to them in private", made.token),
                ("They paste it at", format!("{}{}", req.audience, paths::SIGN_IN)),
            ],
            links: vec![(format!("See {person}"), paths::person(&person))],
            warnings: made.warnings,
        };
        req.show(done.title, done)
    }
}
