//! Forms that grant access to a key, a person or a group.

use keyvouch_api::{grants, keys};
use keyvouch_core::auth::action::Action;
use keyvouch_core::change::DryRun;
use keyvouch_core::error::{Error, Result};
use keyvouch_core::grants::GrantAccess;
use keyvouch_core::keys::GrantKey;

use super::{Done, Form, FormAction, Review, back_to_cluster, words};
use crate::console::field::{Field, attach_to_field};
use crate::console::input::Input;
use crate::console::pages::grant::Facts;
use crate::console::visit::{ConsoleRequest, Page};
use crate::console::{paths, show};

/// Checks that the actor may perform `action`, and that the cluster in the path exists.
pub(super) async fn authorize(v: &ConsoleRequest, action: Action<'_>) -> Result<()> {
    v.actor.authorize(action)?;
    v.app.cluster(&v.actor, v.cluster()).await.map(drop)
}

/// The optional fields that all grants share.
fn optional_fields() -> Vec<Field> {
    vec![
        Field::line("ttl", "Expires after").hint("Such as 8h or 90d. Empty means never."),
        Field::line("reason", "Reason").hint("For the audit trail. Nodes never see it."),
        Field::line("nodes", "Only on these nodes")
            .hint("Such as role=worker,zone!=b or name=web-1.")
            .advanced(),
        Field::line("options", "sshd options")
            .hint("As in authorized_keys, such as restrict,pty.")
            .advanced(),
        Field::check("break_glass", "Break-glass")
            .hint("Holds even once a node's list has expired.")
            .advanced(),
    ]
}

fn account() -> Field {
    Field::line("account", "Account").hint("The login name on the nodes, such as core.")
}

pub struct AddKey;

impl AddKey {
    fn request(input: &Input) -> Result<keys::AddKey> {
        Ok(keys::AddKey {
            public_key: input.required("public_key")?,
            account: input.required("account")?,
            person: input.optional("person")?,
            options: input.optional("options")?,
            nodes: input.optional("nodes")?,
            ttl: input.optional("ttl")?,
            expires_at: None,
            break_glass: Some(input.has("break_glass")),
            reason: input.optional("reason")?,
            note: None,
        })
    }
}

impl FormAction for AddKey {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        authorize(v, Action::ManageGrants(Some(v.cluster()))).await?;
        let person = Field::line("person", "Whose key it is")
            .hint("It grants nothing more, and the key stops with them.");
        Ok(Form {
            title: format!("Add a key to {}", v.cluster()),
            intro: "Let one key into one account.",
            button_label: "Add key",
            fields: [vec![Field::public_key(), account().required(), person], optional_fields()]
                .concat(),
            words: words(&[&"key", &"add", &v.cluster(), &"KEY.pub"]),
            cancel: paths::cluster(v.cluster()) + "/keys",
            ..Form::default()
        })
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let key =
            v.app.run(&v.actor, DryRun(GrantKey(v.cluster(), Self::request(&v.input)?))).await?;
        let advice = match key.created {
            true => {
                "Check the fingerprint against what `ssh-keygen -l -f KEY.pub` prints for its owner."
            }
            false => "This key has the same grant already. Adding it again only renews its expiry.",
        };
        let facts = Facts::of_key_grant(&key.grant);
        Ok(Some(Review { advice, facts, warnings: key.warnings, ..Review::default() }))
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        let key = v.app.run(&v.actor, GrantKey(v.cluster(), Self::request(&v.input)?)).await?;
        let keys::KeyGrant { fingerprint, account, .. } = &key.grant;
        let done = Done {
            title: "Key added",
            summary: format!("{fingerprint} can now log in as {account} in {}.", v.cluster()),
            links: vec![
                ("See the key".into(), paths::key(fingerprint)),
                back_to_cluster(v, "/keys"),
            ],
            warnings: key.warnings,
            ..Done::default()
        };
        done.show(v)
    }
}

pub struct AddGrant;

const HOLDERS: [&str; 3] = ["person", "group", "bot"];

impl AddGrant {
    fn request(input: &Input) -> Result<grants::AddGrant> {
        if HOLDERS.iter().filter(|holder| input.has(holder)).count() != 1 {
            return Err(Error::invalid("person", "give either a person, a group or a bot"));
        }
        if input.has("account") == input.has("own_account") {
            return Err(Error::invalid("account", "give an account, or else tick the box below"));
        }
        Ok(grants::AddGrant {
            person: input.optional("person")?,
            group: input.optional("group")?,
            bot: input.optional("bot")?,
            account: input.optional("account")?,
            own_account: Some(input.has("own_account")),
            options: input.optional("options")?,
            nodes: input.optional("nodes")?,
            ttl: input.optional("ttl")?,
            expires_at: None,
            break_glass: Some(input.has("break_glass")),
            reason: input.optional("reason")?,
            on_request: Some(input.has("on_request")),
            max_ttl: None,
            needs_reason: None,
            tasks_only: None,
        })
    }
}

impl FormAction for AddGrant {
    async fn form(v: &ConsoleRequest) -> Result<Form> {
        authorize(v, Action::ManageGrants(Some(v.cluster()))).await?;
        let holder = vec![
            Field::line("person", "Person"),
            Field::line("group", "Or a group"),
            account(),
            Field::check("own_account", "Each person into the account of their own login name"),
        ];
        let on_request = Field::check("on_request", "On request only")
            .hint("Admits no key, but lets them ask for an hour at a time with keyvouch ssh.");
        let bot = Field::line("bot", "To a bot instead").hint("A bot's grant must be on request.");
        Ok(Form {
            title: format!("Grant access to {}", v.cluster()),
            intro: "Let a person or a group in with every key that is registered on them, now or later.",
            button_label: "Grant access",
            fields: [holder, optional_fields(), vec![on_request.advanced(), bot.advanced()]]
                .concat(),
            words: words(&[&"grant", &"add", &v.cluster()]),
            cancel: paths::cluster(v.cluster()) + "/grants",
            ..Form::default()
        })
    }

    async fn review(v: &ConsoleRequest) -> Result<Option<Review>> {
        let holder = HOLDERS.into_iter().find(|holder| v.input.has(holder)).unwrap_or_default();
        let preview =
            v.app.run(&v.actor, DryRun(GrantAccess(v.cluster(), Self::request(&v.input)?))).await;
        let preview = preview.map_err(|error| attach_to_field(holder, error))?;
        let summary = match (preview.created, preview.grant.max_ttl) {
            (false, _) => {
                "They have the same grant already. Adding it again only renews its expiry.".into()
            }
            (true, Some(_)) => "It lets them ask for short grants on these terms.".into(),
            (true, None) => format!("It covers {} now.", show::count(preview.keys as u64, "key")),
        };
        let facts = Facts::of_team_grant(&preview.grant);
        Ok(Some(Review { summary, facts, warnings: preview.warnings, ..Review::default() }))
    }

    async fn perform(v: &ConsoleRequest) -> Page {
        let added = v.app.run(&v.actor, GrantAccess(v.cluster(), Self::request(&v.input)?)).await?;
        let grant = ("See the grant".into(), paths::grant(v.cluster(), &added.grant.id));
        let done = Done {
            title: "Access granted",
            summary: match added.grant.max_ttl {
                Some(_) => "They can now ask for short grants with keyvouch ssh.".into(),
                None => format!("The grant covers {} now.", show::count(added.keys as u64, "key")),
            },
            links: vec![grant, back_to_cluster(v, "/grants")],
            warnings: added.warnings,
            ..Done::default()
        };
        done.show(v)
    }
}
