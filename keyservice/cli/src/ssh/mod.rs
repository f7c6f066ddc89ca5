//! The commands that reach nodes with the system's `ssh`.

mod config;
mod connection;
mod fresh_keys;
mod hosts;
mod login;
mod probe;
mod proxy;
mod settings;
mod short_grants;
mod signals;
mod tasks;
mod temp_file;
mod tunnel;

use anyhow::Result;

use crate::{Global, Session};

#[derive(clap::Subcommand)]
pub enum Command {
    Ssh(login::Ssh),
    Tunnel(tunnel::Tunnel),
    Probe(probe::Probe),
    Hosts(hosts::Hosts),
    KnownHosts(hosts::KnownHosts),
    SshConfig(config::SshConfig),
    SshSettings(settings::SshSettings),
    #[command(hide = true)]
    SshProxy(proxy::Proxy),
    TaskResolver(tasks::Resolver),
    #[command(subcommand)]
    ShortGrant(short_grants::Command),
}

impl Command {
    pub(super) fn run(self, global: &Global) -> Result<()> {
        let session = || Session::open(global);
        match self {
            Self::Ssh(command) => login::exit(session().and_then(|s| command.run(s.client()?))),
            Self::Tunnel(command) => command.run(&session()?),
            Self::Probe(command) => command.run(&session()?),
            Self::Hosts(command) => command.run(&session()?),
            Self::KnownHosts(command) => command.run(session()?.client()?),
            Self::SshConfig(command) => command.run(global, session()?.client()?),
            Self::SshSettings(command) => command.run(&session()?),
            Self::SshProxy(command) => login::exit(command.run(global)),
            Self::TaskResolver(command) => command.run(&session()?),
            Self::ShortGrant(command) => command.run(&session()?),
        }
    }
}
