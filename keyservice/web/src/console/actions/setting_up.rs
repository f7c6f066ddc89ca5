//! Forms that create a cluster, a join token or an invitation.

use axum::response::{IntoResponse, Redirect};
use keylist::Labels;
use keyvouch_api::clusters::ClusterSettings;
use keyvouch_api::{join_tokens, sign_ins};
use keyvouch_core::auth::action::Action;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::join_tokens::MakeJoinToken;

use super::granting::authorize;
use super::{Done, Form, FormAction, back_to_cluster, words};
use crate::console::field::{Control, Field};
use crate::console::visit::{ConsoleRequest, Page};
use crate::console::{field, paths, show};

/// The field's value as a CLI argument, or `placeholder` if it is empty or looks like a flag.
fn argument_or<'a>(v: &'a ConsoleRequest, field: &str, placeholder: &'a str) -> &'a str {
    Some(v.input.echo(field))
        .filter(|text| !text.is_empty() && !text.starts_with('-'))
        .unwrap_or(placeholder)
}

pub struct CreateCluster;

impl FormAction for CreateCluster {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        v.actor.authorize(Action::CreateCluster)?;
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
            words: words(&[&"cluster", &"create", &argument_or(v, "name", "NAME")]),
            cancel: paths::HOME.into(),
            ..Form::default()
        })
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        let name = Some(v.input.required("name")?);
        let max_offline = v.input.optional("max_offline")?;
        let settings = ClusterSettings { name, max_offline, ..ClusterSettings::default() };
        let cluster = v.app.run(&v.actor, keyvouch_core::clusters::CreateCluster(settings)).await?;
        Ok(Redirect::to(&paths::cluster(cluster.name)).into_response())
    }
}

pub struct CreateJoinToken;

fn labels(text: &str) -> Result<Labels> {
    let invalid = |cause: keylist::Invalid| Error::invalid("label", cause);
    let label = |word: &str| {
        let hint = || Error::invalid("label", "must be KEY=VALUE, such as `role=worker`");
        let (key, value) = word.split_once('=').ok_or_else(hint)?;
        Ok((key.parse().map_err(invalid)?, value.parse().map_err(invalid)?))
    };
    field::words(text).map(label).collect()
}

impl FormAction for CreateJoinToken {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        authorize(v, Action::ManageJoinTokens(v.cluster())).await?;
        Ok(Form {
            title: format!("Add nodes to {}", v.cluster()),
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
            words: words(&[&"join-token", &"create", &v.cluster()]),
            cancel: paths::cluster(v.cluster()),
            ..Form::default()
        })
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        let not_a_count = |_| Error::invalid("uses", "must be a whole number, such as 3");
        let request = join_tokens::CreateJoinToken {
            labels: Some(labels(v.input.text("label"))?),
            ttl: v.input.optional("ttl")?,
            uses: v.input.optional("uses").map_err(not_a_count)?,
            ephemeral: Some(v.input.has("ephemeral")),
            replace: None,
        };
        let made = v.app.run(&v.actor, MakeJoinToken(v.cluster(), request)).await?;
        let enroll =
            format!("keyvouch-helper enroll {} --token-file join.token", show::command(&made.urls));
        let done = Done {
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
            links: vec![back_to_cluster(v, "")],
            ..Done::default()
        };
        done.show(v)
    }
}

pub struct Invite;

impl FormAction for Invite {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        v.actor.authorize(Action::ManagePeople)?;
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
            words: words(&[&"person", &"invite", &argument_or(v, "person", "NAME")]),
            cancel: "/console/people".into(),
            ..Form::default()
        })
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        let group = |word: &str| word.parse().map_err(|cause| Error::invalid("group", cause));
        let request = sign_ins::Invite {
            person: v.input.required("person")?,
            ttl: v.input.optional("ttl")?,
            login: v.input.optional("login")?,
            groups: field::words(v.input.text("group")).map(group).collect::<Result<_>>()?,
            existing: Some(v.input.has("existing")),
            force: None,
        };
        let made = v.app.run(&v.actor, request).await.map_err(|error| match error.code {
            _ if error.is_about("existing") => {
                error.hint("if it is for that person, tick this, and else choose another name")
            }
            Code::Conflict if error.is_about("login") => error.hint("choose another"),
            _ => error,
        })?;
        let sign_ins::Invitation { person, expires_at, .. } = made.invitation;
        let done = Done {
            title: "Invitation made",
            summary: format!("It is shown this once, and expires {}.", show::relative(&expires_at)),
            secrets: vec![
                ("Send it to them in private", made.token),
                ("They paste it at", format!("{}{}", v.app.audience(&v.host), paths::SIGN_IN)),
            ],
            links: vec![(format!("See {person}"), paths::person(&person))],
            warnings: made.warnings,
        };
        done.show(v)
    }
}
