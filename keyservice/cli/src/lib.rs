//! The `keyvouch` commands that call the service's REST API.

#[macro_use]
pub mod output;

mod access;
mod audit;
mod authority;
mod batch;
mod bootstrap;
mod bots;
mod client;
mod clusters;
mod config;
mod config_file;
mod connect;
mod console;
mod contexts;
mod drift;
mod effects;
mod events;
mod export;
mod grants;
mod groups;
mod holders;
mod ids;
mod import;
mod issuers;
mod job;
mod join_rules;
mod join_tokens;
mod key_file;
mod key_search;
mod keys;
mod listing;
mod logins;
mod nodes;
mod offboarding;
mod people;
mod people_import;
mod receipt;
mod requests;
mod review;
mod revocations;
mod roles;
mod saved_contexts;
mod session;
mod sign_in;
mod sign_on;
mod signer;
mod ssh;
mod sso;
mod time;
mod tokens;
mod webhooks;

use anyhow::{Result, ensure};

pub use crate::connect::GlobalArgs;
use crate::output::OutputFormat;
use crate::session::Session;
use crate::tokens::ResetAdmin;

#[derive(clap::Subcommand)]
pub enum ClientCommand {
    #[command(subcommand)]
    Cluster(clusters::ClusterCommand),
    #[command(subcommand)]
    Key(keys::KeyCommand),
    Revoke(revocations::RevokeCommand),
    #[command(subcommand)]
    Revocation(revocations::RevocationCommand),
    #[command(subcommand)]
    JoinToken(join_tokens::JoinTokenCommand),
    #[command(subcommand)]
    JoinRule(join_rules::JoinRuleCommand),
    Bootstrap(bootstrap::BootstrapCommand),
    #[command(subcommand)]
    Node(nodes::NodeCommand),
    Logins(logins::LoginsCommand),
    Import(import::ImportCommand),
    Export(export::ExportCommand),
    Drift(drift::DriftCommand),
    #[command(subcommand)]
    Person(people::PersonCommand),
    #[command(subcommand)]
    Invitation(people::InvitationCommand),
    #[command(subcommand)]
    Group(groups::GroupCommand),
    #[command(subcommand)]
    Grant(grants::GrantCommand),
    #[command(subcommand)]
    Role(roles::RoleCommand),
    #[command(subcommand)]
    Token(tokens::TokenCommand),
    #[command(subcommand)]
    Bot(bots::BotCommand),
    #[command(subcommand)]
    Issuer(issuers::IssuerCommand),
    #[command(subcommand)]
    Request(requests::RequestCommand),
    #[command(subcommand)]
    Sso(sso::SsoCommand),
    Plan(config::PlanCommand),
    Apply(config::ApplyCommand),
    #[command(subcommand)]
    Config(config::ConfigCommand),
    Access(access::AccessCommand),
    Explain(access::ExplainCommand),
    Review(review::ReviewCommand),
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    Events(events::EventsCommand),
    #[command(subcommand)]
    Webhook(webhooks::WebhookCommand),
    Console(console::ConsoleCommand),
    Login(sign_in::LoginCommand),
    /// End your current sign-in
    Logout,
    /// Show who you are to the service, and your roles
    Whoami,
    #[command(subcommand)]
    SignIn(sign_in::SignInCommand),
    #[command(subcommand)]
    Context(contexts::ContextCommand),
    #[command(flatten)]
    Ssh(ssh::RemoteCommand),
}

impl ClientCommand {
    /// Runs the command. `reset_admin` is passed in because this crate cannot open the database.
    pub fn run(self, global: GlobalArgs, reset_admin: ResetAdmin) -> Result<()> {
        ensure!(
            global.output != OutputFormat::Markdown
                || matches!(self, Self::Plan(_) | Self::Apply(_)),
            "only `plan` and `apply` print markdown; use another -o"
        );
        let session = &Session::new(global);
        match self {
            Self::Cluster(command) => command.run(session),
            Self::Key(command) => command.run(session),
            Self::Revoke(command) => command.run(session),
            Self::Revocation(command) => command.run(session),
            Self::JoinToken(command) => command.run(session),
            Self::Bootstrap(command) => command.run(session),
            Self::Node(command) => command.run(session),
            Self::Logins(command) => command.run(session),
            Self::Import(command) => command.run(session),
            Self::Export(command) => command.run(session),
            Self::Drift(command) => command.run(session),
            Self::Person(command) => command.run(session),
            Self::Invitation(command) => command.run(session),
            Self::Group(command) => command.run(session),
            Self::Grant(command) => command.run(session),
            Self::Role(command) => command.run(session),
            Self::Token(command) => command.run(session, reset_admin),
            Self::Bot(command) => command.run(session),
            Self::Issuer(command) => command.run(session),
            Self::JoinRule(command) => command.run(session),
            Self::Request(command) => command.run(session),
            Self::Events(command) => command.run(session),
            Self::Webhook(command) => command.run(session),
            Self::Sso(command) => command.run(session),
            Self::Plan(command) => command.run(session),
            Self::Apply(command) => command.run(session),
            Self::Config(command) => command.run(session),
            Self::Access(command) => command.run(session),
            Self::Explain(command) => command.run(session),
            Self::Review(command) => command.run(session),
            Self::Audit(command) => command.run(session),
            Self::Console(command) => command.run(session),
            Self::Login(command) => command.run(session),
            Self::Logout => sign_in::log_out(session),
            Self::Whoami => session.show(&["whoami"]),
            Self::SignIn(command) => command.run(session),
            Self::Context(command) => command.run(session),
            Self::Ssh(command) => command.run(session),
        }
    }
}
