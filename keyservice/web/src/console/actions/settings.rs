//! Forms that change a cluster's settings.

use keyvouch_api::clusters::{ClusterSettings, end_connections};
use keyvouch_api::ssh::{ChangeSshSettings, SshSetting};
use keyvouch_core::change::DryRun;
use keyvouch_core::clusters::ChangeCluster;
use keyvouch_core::ssh::settings::SetSshSettings;

use super::{Form, FormAction, Review, cli_args};
use crate::console::field::Control;
use crate::console::prelude::*;

fn page(req: &ConsoleRequest) -> String {
    paths::cluster(req.cluster()) + "/settings"
}

pub struct SettingsForm;

impl SettingsForm {
    fn change(req: &ConsoleRequest) -> Result<ChangeCluster<'_>> {
        let input = &req.input;
        let which =
            input.has("end_connections").then(|| end_connections(input.text("end_connections")));
        let request = ClusterSettings {
            name: None,
            max_offline: input.optional("max_offline")?,
            refresh_after: input.optional("refresh_after")?,
            min_rsa_bits: input.number("min_rsa_bits")?,
            end_connections: which
                .transpose()
                .map_err(|error| Error::invalid("end_connections", error))?,
            login_retention: input.optional("login_retention")?,
            require_approval: input.optional("require_approval")?,
            approvers: input.optional("approvers")?,
            approvals: input.number("approvals")?,
        };
        Ok(ChangeCluster(req.cluster(), request))
    }
}

impl FormAction for SettingsForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ChangeCluster(req.cluster()))?;
        let old = req.app.cluster(&req.actor, req.cluster()).await?;
        let answers =
            [("false", "No"), ("true", "Yes")].map(|(value, label)| (value.into(), label.into()));
        Ok(Form {
            title: format!("Change the settings of {}", old.name),
            intro: "What you leave empty stays as it is.",
            button_label: "Save settings",
            fields: vec![
                Field::line("max_offline", "Longest outage")
                    .hint("How long nodes go on with a list that they cannot refresh.")
                    .first(Some(old.max_offline)),
                Field::line("refresh_after", "Refresh after")
                    .hint("The age of a list at which a lookup refreshes it first.")
                    .first(Some(old.refresh_after)),
                Field::line("min_rsa_bits", "Smallest RSA key")
                    .hint("In bits.")
                    .first(Some(old.min_rsa_bits)),
                Field::choice(
                    "end_connections",
                    "End connections",
                    ["revoked", "ungranted", "never"],
                )
                .hint("Those of revoked keys, also those whose grant has ended, or none.")
                .first(Some(show::variant_name(&old.end_connections))),
                Field::line("login_retention", "Keep logins for").first(Some(old.login_retention)),
                Field::new(
                    Control::Choice(answers.into()),
                    "require_approval",
                    "Operators need approval",
                )
                .hint(
                    "For short grants, and for new standing access. Only an admin can change this.",
                )
                .first(Some(old.require_approval)),
                Field::line("approvers", "Approvers")
                    .hint("A group. Without one, the other operators approve.")
                    .advanced(),
                Field::line("approvals", "Approvals")
                    .hint("How many of them must approve.")
                    .advanced(),
            ],
            cli_args: cli_args(&[&"cluster", &"set", &old.name]),
            cancel: page(req),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let (cluster, review) = Review::of(req, Self::change(req)?).await?;
        Ok(Some(Review {
            advice: "The cluster will have these settings.",
            facts: Facts::of_cluster(&cluster),
            ..review
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(Self::change(req)?).await?;
        Ok(Done::shown_at("Settings saved", page(req)))
    }
}

pub struct SshSettingsForm;

impl SshSettingsForm {
    /// The settings whose fields are empty.
    fn unset(req: &ConsoleRequest) -> impl Iterator<Item = (&'static str, SshSetting)> {
        use SshSetting::*;
        let all = [
            ("account", Account),
            ("jump", Jump),
            ("jump_account", JumpAccount),
            ("attach", Attach),
        ];
        all.into_iter().filter(|(field, _)| req.input.is_sent && !req.input.has(field))
    }

    fn change(req: &ConsoleRequest) -> Result<SetSshSettings<'_>> {
        let request = ChangeSshSettings {
            account: req.input.optional("account")?,
            jump: req.input.optional("jump")?,
            jump_account: req.input.optional("jump_account")?,
            attach: req.input.optional("attach")?,
            unset: Self::unset(req).map(|(_, setting)| setting).collect(),
        };
        Ok(SetSshSettings(req.cluster(), request))
    }
}

impl FormAction for SshSettingsForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ChangeCluster(req.cluster()))?;
        let old = req.app.ssh_settings(&req.actor, req.cluster()).await?;
        let mut cli_args = cli_args(&[&"ssh-settings", &req.cluster()]);
        cli_args.extend(
            Self::unset(req).map(|(field, _)| format!("--unset={}", field.replace('_', "-"))),
        );
        Ok(Form {
            title: format!("Change how ssh reaches {}", req.cluster()),
            intro: "What you leave empty is unset.",
            button_label: "Save settings",
            fields: vec![
                Field::line("account", "Usual account")
                    .hint("For a login that names none.")
                    .first(old.account),
                Field::line("jump", "Jump host")
                    .hint("The node through which the others are reached.")
                    .first(old.jump),
                Field::line("jump_account", "Account on it")
                    .hint("Empty means the same as on the target.")
                    .first(old.jump_account),
                Field::line("attach", "Enter a container by")
                    .hint("Such as docker exec -it {task} sh.")
                    .first(old.attach),
            ],
            cli_args,
            cancel: page(req),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let settings = req.run(DryRun(Self::change(req)?)).await?;
        let advice = "No grant changes. New short grants follow these settings, and include one on the jump host.";
        Ok(Some(Review { advice, facts: Facts::of_ssh_settings(&settings), ..Review::default() }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(Self::change(req)?).await?;
        Ok(Done::shown_at("Settings saved", page(req)))
    }
}
