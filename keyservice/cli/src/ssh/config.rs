//! `keyvouch ssh-config`: prints an ssh_config file that lets plain ssh reach nodes by name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keylist::{Account, Name};
use keyvouch_api::sign_ins::Caller;
use keyvouch_api::ssh::Host;

use super::connection::{command_line, quote_config_word};
use super::hosts;
use super::own_keys::{identity_file, read_public_key};
use crate::config_file::ConfigFile;
use crate::connect::GlobalArgs;
use crate::output::say;
use crate::saved_contexts::Contexts;
use crate::session::Session;
use crate::signer::default_key_files;

/// Print an ssh_config include that makes ssh, scp, rsync and Ansible work by node name
#[derive(clap::Args)]
#[command(after_help = "\
Each node is NODE.CLUSTER, and also NODE if no other that you can see has that name.
A connection with no standing grant asks for a short one: for the key that you signed in with, or for that of -i.
With an API token and no -i, or with --standing, it relies on your standing grants.

Examples:
  keyvouch ssh-config prod --account core > ~/.ssh/keyvouch.conf
  scp -F ~/.ssh/keyvouch.conf notes.txt web-1:")]
pub struct SshConfigCommand {
    /// Only this cluster's nodes [default: all nodes that you can reach]
    cluster: Option<Name>,
    /// The account to log in to when the ssh command names no user
    #[arg(long)]
    account: Option<Account>,
    /// The key to log in with
    #[arg(short, long, value_name = "KEY")]
    identity: Option<PathBuf>,
    /// Never request a short grant, and rely on the grants that you already have
    #[arg(long)]
    standing: bool,
}

fn absolute_path(path: &Path) -> Result<String> {
    let path = std::path::absolute(path)?.into_os_string().into_string().ok();
    path.filter(|path| !path.contains(char::is_control)).context("a path is not plain text")
}

/// The start of a command line that runs this program again, against the same service.
fn this_command(global: &GlobalArgs) -> Result<Vec<String>> {
    let mut words = vec![absolute_path(&std::env::current_exe()?)?];
    let has_url = std::env::var_os("KEYVOUCH_URL").is_some();
    let current = Contexts::load()?.current.filter(|_| !has_url);
    match (&global.context, &global.data_dir, &current) {
        (Some(name), ..) | (None, None, Some(name)) => words.push(format!("--context={name}")),
        (None, Some(dir), _) => words.push(format!("--data-dir={}", absolute_path(dir)?)),
        (None, None, None) => {}
    }
    Ok(words)
}

impl SshConfigCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        // Another cluster's config may stand beside this one, so names must be unique among all.
        let hosts = hosts::fetch(client, None, None)?;
        let is_wanted =
            |host: &Host| self.cluster.as_ref().is_none_or(|only| *only == host.cluster);
        let clusters = BTreeSet::from_iter(
            hosts.iter().filter(|host| is_wanted(host)).map(|host| &host.cluster),
        );
        if clusters.is_empty() {
            // This fails with the cause, unless the cluster is merely empty.
            hosts::fetch(client, self.cluster.as_ref(), None)?;
        }
        for cluster in clusters {
            let own = Vec::from_iter(hosts.iter().filter(|host| host.cluster == *cluster));
            hosts::save(client, cluster, None, &own)?;
        }
        let key = self.identity.as_deref().map(read_public_key).transpose()?;
        let needs_short_grant = !self.standing
            && (key.is_some() || client.get::<Caller>(&["whoami"])?.person.is_some());
        let this = this_command(&session.global)?;
        let mut shared = Vec::from(
            ["StrictHostKeyChecking yes", "CheckHostIP no", "UpdateHostKeys no"].map(String::from),
        );
        shared.extend(["User", "Global"].map(|scope| format!("{scope}KnownHostsFile /dev/null")));
        if let Some(account) = &self.account {
            let is_plain = !account.as_str().contains(['"', '\\', '%']);
            ensure!(
                is_plain,
                "--account: ssh_config cannot hold this name; give it to ssh instead"
            );
            shared.push(format!("User \"{account}\""));
        }
        // To name one key turns off ssh's usual ones, which may be needed in an outage.
        let files = match (&self.identity, &client.endpoint.key_file) {
            (Some(only), _) => vec![only.clone()],
            (None, Some(own)) => [own.clone()]
                .into_iter()
                .chain(default_key_files().filter(|it| it != own))
                .collect(),
            (None, None) => Vec::new(),
        };
        for path in files {
            shared.push(format!("IdentityFile {}", quote_config_word(&identity_file(&path)?)?));
        }
        shared.extend(self.identity.is_some().then(|| "IdentitiesOnly yes".into()));

        say("# Made by `keyvouch ssh-config`. Make it again when nodes come, go or move.");
        for (host, names) in
            hosts.iter().zip(hosts::names(&hosts)).filter(|(host, _)| is_wanted(host))
        {
            let Host { id, cluster, name, address, .. } = host;
            let known_hosts =
                this.iter().map(|word| quote_config_word(word)).collect::<Result<Vec<_>>>()?;
            let mut lines = vec![
                format!("HostName {}", address.host()),
                format!("Port {}", address.port()),
                format!("HostKeyAlias {id}"),
                format!("KnownHostsCommand {} known-hosts {cluster} {id}", known_hosts.join(" ")),
            ];
            let is_jump = |other: &&Host| {
                other.cluster == *cluster && Some(&other.name) == host.jump.as_ref()
            };
            if needs_short_grant {
                let mut words = vec!["ssh-proxy".into(), cluster.to_string(), name.to_string()];
                words.extend(key.iter().map(|key| format!("--public-key={key}")));
                words.extend(host.jump.is_none().then(|| format!("--else={address}")));
                let command = command_line(&[&this[..], &words].concat());
                lines.push(format!("ProxyCommand {command} --account='%r'"));
            } else if let Some(jump) = hosts.iter().find(is_jump) {
                lines.push(format!("ProxyJump {}", jump.id));
            }
            say("");
            say(format!("Host {}", names.join(" ")));
            lines.iter().chain(&shared).for_each(|line| say(format!("    {line}")));
        }
        Ok(())
    }
}
