//! The commands that reach nodes with the system's `ssh`.

mod config;
mod connection;
mod fresh_keys;
mod hosts;
mod login;
mod own_keys;
mod probe;
mod proxy;
mod settings;
mod short_grants;
mod signals;
mod tasks;
mod temp_file;
mod tunnel;

use anyhow::Result;

use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum RemoteCommand {
    Ssh(login::SshCommand),
    Tunnel(tunnel::TunnelCommand),
    Probe(probe::ProbeCommand),
    Hosts(hosts::HostsCommand),
    KnownHosts(hosts::KnownHostsCommand),
    SshConfig(config::SshConfigCommand),
    SshSettings(settings::SshSettingsCommand),
    #[command(hide = true)]
    SshProxy(proxy::SshProxyCommand),
    TaskResolver(tasks::TaskResolverCommand),
    #[command(subcommand)]
    ShortGrant(short_grants::ShortGrantCommand),
}

impl RemoteCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Ssh(command) => login::exit(command.run(session)),
            Self::Tunnel(command) => command.run(session),
            Self::Probe(command) => command.run(session),
            Self::Hosts(command) => command.run(session),
            Self::KnownHosts(command) => command.run(session),
            Self::SshConfig(command) => command.run(session),
            Self::SshSettings(command) => command.run(session),
            Self::SshProxy(command) => login::exit(command.run(session)),
            Self::TaskResolver(command) => command.run(session),
            Self::ShortGrant(command) => command.run(session),
        }
    }
}
