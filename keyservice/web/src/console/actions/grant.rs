//! Forms that grant access to a key, a person or a group.

use keyvouch_api::grants::AddGrant;
use keyvouch_api::keys::{AddKey, KeyGrant};
use keyvouch_core::grants::GrantAccess;
use keyvouch_core::keys::GrantKey;

use super::{Form, FormAction, Review, authorize, cli_args, holder_field};
use crate::console::field::{Control, attach_to_field};
use crate::console::input::Input;
use crate::console::prelude::*;

fn optional_fields() -> Vec<Field> {
    vec![
        Field::line("ttl", "Expires after").hint("Such as 8h or 90d. Empty means never."),
        Field::reason(),
        Field::line("nodes", "Only on these nodes")
            .hint("Such as role=worker,zone!=b or name=web-1.")
            .advanced(),
        Field::line("options", "sshd options")
            .hint("As in authorized_keys, such as restrict,pty.")
            .advanced(),
        Field::check("break_glass", "Break-glass")
            .hint("Holds even once a node's list has expired.")
            .advanced(),
        Field::check("force", "Grant it all the same")
            .hint("Even if a != term keeps no node out, or an older grant outlasts it.")
            .advanced(),
    ]
}

fn account() -> Field {
    Field::line("account", "Account").hint("The login name on the nodes, such as core.")
}

pub struct AddKeyForm;

impl AddKeyForm {
    fn request(input: &Input) -> Result<AddKey> {
        Ok(AddKey {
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
            force: Some(input.has("force")),
        })
    }
}

impl FormAction for AddKeyForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageGrants(Some(req.cluster()))).await?;
        let person = Field::line("person", "Whose key it is")
            .hint("It grants nothing more, and the key stops with them.");
        Ok(Form {
            title: format!("Add a key to {}", req.cluster()),
            intro: "Let one key into one account.",
            button_label: "Add key",
            fields: [vec![Field::public_key(), account().required(), person], optional_fields()]
                .concat(),
            cli_args: cli_args(&[&"key", &"add", &req.cluster(), &"KEY.pub"]),
            cancel: paths::cluster(req.cluster()) + "/keys",
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let change = GrantKey(req.cluster(), Self::request(&req.input)?);
        let (key, begins) =
            req.app.preview_grant(&req.actor, change, req.cluster(), |key| &key.grant.id).await?;
        let advice = match key.created {
            true => {
                "Check the fingerprint against what `ssh-keygen -l -f KEY.pub` prints for its owner."
            }
            false => "This key has the same grant already. Adding it again only renews its expiry.",
        };
        let facts = Facts::of_key_grant(&key.grant);
        Ok(Some(
            Review { advice, facts, warnings: key.warnings, ..Review::default() }.beginning(begins),
        ))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let key = req.run(GrantKey(req.cluster(), Self::request(&req.input)?)).await?;
        let KeyGrant { fingerprint, account, nodes_matched, .. } = &key.grant;
        let nodes = show::count(nodes_matched.unwrap_or_default(), "node");
        let summary =
            format!("{fingerprint} is granted {account} in {}, on {nodes} now.", req.cluster());
        let done = Done::new("Key added", summary).link("See the key", paths::key(fingerprint));
        Ok(done.back_to_cluster(req, "/keys").warnings(key.warnings))
    }
}

pub struct AddGrantForm;

impl AddGrantForm {
    fn request(input: &Input) -> Result<AddGrant> {
        holder_field(input)?;
        if input.has("account") == input.has("own_account") {
            return Err(Error::invalid("account", "give an account, or else tick the box below"));
        }
        Ok(AddGrant {
            person: input.optional("person")?,
            group: input.optional("group")?,
            bot: input.optional("bot")?,
            account: input.optional("account")?,
            own_account: Some(input.has("own_account")),
            sudo: Some(input.has("sudo")),
            sudo_commands: input.each_line("sudo_command", str::parse)?,
            unix_groups: input.each_word("unix_group", str::parse)?,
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
            approvers: input.optional("approvers")?,
            approvals: input.number("approvals")?,
            force: Some(input.has("force")),
        })
    }
}

impl FormAction for AddGrantForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageGrants(Some(req.cluster()))).await?;
        let holder = vec![
            Field::line("person", "Person"),
            Field::line("group", "Or a group"),
            account(),
            Field::check("own_account", "Each person into the account of their own login name"),
            Field::check("sudo", "With sudo in that account")
                .hint("Any command, on the nodes that manage accounts."),
            Field::new(Control::Lines, "sudo_command", "Or sudo for these commands")
                .hint("One on each line, by its full path.")
                .advanced(),
            Field::new(Control::Words, "unix_group", "Unix groups")
                .hint("Such as adm or docker.")
                .advanced(),
        ];
        let on_request = Field::check("on_request", "On request only")
            .hint("Admits no key, but lets them ask for an hour at a time with keyvouch ssh.");
        let approvers = Field::line("approvers", "Approvers")
            .hint("With on request: the group whose members must approve each request.");
        let approvals = Field::line("approvals", "Approvals")
            .hint("How many of them must approve. One by default.");
        let bot = Field::line("bot", "To a bot instead").hint("A bot's grant must be on request.");
        Ok(Form {
            title: format!("Grant access to {}", req.cluster()),
            intro: "Let a person or a group in with every key that is registered on them, now or later.",
            button_label: "Grant access",
            fields: [
                holder,
                optional_fields(),
                [on_request, approvers, approvals, bot].map(Field::advanced).into(),
            ]
            .concat(),
            cli_args: cli_args(&[&"grant", &"add", &req.cluster()]),
            cancel: paths::cluster(req.cluster()) + "/grants",
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let holder = holder_field(&req.input)?;
        let change = GrantAccess(req.cluster(), Self::request(&req.input)?);
        let preview =
            req.app.preview_grant(&req.actor, change, req.cluster(), |added| &added.grant.id).await;
        let (preview, begins) = preview.map_err(|error| attach_to_field(holder, error))?;
        let summary = match (preview.created, preview.grant.max_ttl) {
            (false, _) => {
                "They have the same grant already. Adding it again only renews its expiry.".into()
            }
            (true, Some(_)) => "It lets them ask for short grants on these terms.".into(),
            (true, None) => format!("It covers {} now.", show::count(preview.keys as u64, "key")),
        };
        let facts = Facts::of_team_grant(&preview.grant);
        Ok(Some(
            Review { summary, facts, warnings: preview.warnings, ..Review::default() }
                .beginning(begins),
        ))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let added = req.run(GrantAccess(req.cluster(), Self::request(&req.input)?)).await?;
        let nodes = show::count(added.grant.nodes_matched.unwrap_or_default(), "node");
        let summary = match added.grant.max_ttl {
            Some(_) => format!("They can now ask for short grants with keyvouch ssh, on {nodes}."),
            None => format!(
                "The grant covers {} on {nodes} now.",
                show::count(added.keys as u64, "key")
            ),
        };
        let done = Done::new("Access granted", summary)
            .link("See the grant", paths::grant(req.cluster(), &added.grant.id));
        Ok(done.back_to_cluster(req, "/grants").warnings(added.warnings))
    }
}
