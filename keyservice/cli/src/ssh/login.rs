//! `keyvouch ssh`: finds a standing grant for a node or requests a short one, then runs ssh.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backon::BackoffBuilder;
use keylist::{Account, Name};
use keyvouch_api::near_miss::did_you_mean;
use keyvouch_api::ssh::{Ask, Purpose};
use rustix::process::{Pid, kill_process};

use super::connection::{NO_SSH, RETRIES, SshConnection, refused_step};
use super::fresh_keys::{FreshKeys, REQUEST_TIMEOUT, ShortGrantArgs};
use super::own_keys::{OwnKeys, identity_file, read_public_key};
use super::signals::Signals;
use super::{hosts, tasks};
use crate::client::{ApiClient, status_of};
use crate::output;
use crate::requests::note_if_over;
use crate::session::Session;

/// The exit status that ssh uses for its own errors.
const SSH_ERROR: i32 = 255;

/// Log in to a node with ssh, by a standing grant or else by a short one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch ssh core@web-1
  keyvouch ssh web-1.prod --reason 'disk full' -- df -h
  keyvouch ssh web-1 --sudo --ttl 15m
  keyvouch ssh web-1 -- -L 8080:localhost:80 -o ServerAliveInterval=30
  keyvouch ssh web-1 --task 3f2a9c")]
pub struct SshCommand {
    #[arg(value_name = "[ACCOUNT@]NODE[.CLUSTER]", required_unless_present = "task")]
    destination: Option<String>,
    #[arg(hide = true, value_name = "COMMAND", value_parser = needs_dashes)]
    _misplaced: Option<Infallible>,
    /// The node's cluster. Needed only if several clusters have a node of that name
    #[arg(long)]
    cluster: Option<Name>,
    /// Log in with this key. A short grant for it lasts the whole of --ttl [default: your key that has a
    /// standing grant, or else a new key for this command only]
    #[arg(short, long, value_name = "KEY", conflicts_with = "task")]
    identity: Option<PathBuf>,
    /// Enter this container. If no node is given, the saved `keyvouch task-resolver` finds the node
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Also get the sudo that your on-request grant allows, until --ttl has passed or ssh ends
    #[arg(long)]
    sudo: bool,
    #[command(flatten)]
    grant_args: ShortGrantArgs,
    /// Arguments to pass to ssh after the destination: ssh options, then the remote command
    #[arg(last = true, value_name = "SSH_ARGUMENT")]
    rest: Vec<OsString>,
}

/// ssh takes a command straight after the node, but here its options could be taken for keyvouch's.
fn needs_dashes(_: &str) -> Result<Infallible, &'static str> {
    Err("put a remote command after `--`, as in `keyvouch ssh web-1 -- df -h`")
}

/// Exits as ssh does: with the remote command's status, or with 255 if the login itself failed.
pub fn exit(result: Result<i32>) -> ! {
    std::process::exit(result.unwrap_or_else(|error| {
        output::note(format!("error: {error:#}"));
        SSH_ERROR
    }))
}

impl SshCommand {
    pub fn run(self, session: &Session) -> Result<i32> {
        let client = session.client()?;
        let mut own = OwnKeys::gather(client, self.identity.as_deref())?;
        let ask = Ask { own_keys: own.fingerprints(), ..self.request(client)? };
        let (node, mut keys) = (ask.nodes[0].clone(), FreshKeys::new(client)?);
        let granted = match &self.identity {
            None => keys.request_for_target(ask, REQUEST_TIMEOUT),
            Some(path) => keys.request_grants(
                Ask { public_key: Some(read_public_key(path)?), ..ask },
                REQUEST_TIMEOUT,
            ),
        };
        let granted = granted.map_err(|error| with_suggestion(client, &node, error))?;
        let (key, jump_key) = match (granted.standing_key, &self.identity) {
            (Some(key), _) => own.identity(key).map(|path| (path.clone(), path))?,
            (None, Some(path)) => (identity_file(path)?, keys.jump.file.path.clone()),
            (None, None) => (keys.target.file.path.clone(), keys.jump.file.path.clone()),
        };
        let route = granted.routes.first().context("the service granted nothing")?;
        let signals = Signals::catch()?;
        let mut delays = RETRIES.build();
        loop {
            let connection = SshConnection::new(route)?;
            let mut ssh = connection.to_target(&key, &jump_key, &[])?;
            let status = run_in_foreground(ssh.args(&self.rest), &connection, &signals)?;
            let Some(refusal) = connection.refusal().filter(|_| status == SSH_ERROR) else {
                route
                    .target
                    .request
                    .iter()
                    .filter(|_| status == SSH_ERROR)
                    .for_each(|id| note_if_over(client, id));
                return Ok(status);
            };
            let delay =
                delays.next().filter(|_| connection.refused_before_sync()).ok_or(refusal)?;
            if let Some(signal) = signals.sleep(delay) {
                return Ok(128 + signal.as_raw());
            }
        }
    }

    fn request(&self, client: &ApiClient) -> Result<Ask> {
        let destination = self.destination.as_deref().unwrap_or_default();
        let (account, node) = match destination.rsplit_once('@') {
            Some((account, node)) => (Some(account.parse::<Account>().context("ACCOUNT")?), node),
            None => (None, destination),
        };
        let (node, task) = match (node, self.task.as_deref()) {
            ("", Some(task)) => tasks::resolve(client, task).map(|(node, id)| (node, Some(id)))?,
            (node, task) => (node.parse().context("NODE")?, task.map(tasks::id).transpose()?),
        };
        Ok(Ask {
            cluster: self.cluster.clone(),
            nodes: vec![node],
            purpose: if task.is_some() { Purpose::Task } else { Purpose::Login },
            task,
            sudo: self.sudo.then_some(true),
            ..self.grant_args.ask(account.as_ref())
        })
    }
}

/// If the service knows no such node, asks whether another was meant.
fn with_suggestion(client: &ApiClient, node: &Name, error: anyhow::Error) -> anyhow::Error {
    let hosts = (status_of(&error) == Some(404)).then(|| hosts::fetch(client, None, None).ok());
    let names = hosts::names(&hosts.flatten().unwrap_or_default()).concat();
    match did_you_mean(node.as_str(), &names).filter(|_| !names.contains(&node.to_string())) {
        Some(question) => {
            anyhow!("there is no node `{node}` that you have a role or grant for; {question}")
        }
        None => error,
    }
}

/// Runs ssh on this terminal, and returns its exit status as a shell would. Copies ssh's logs to
/// stderr, except for a refused key or host key, which the caller retries or reports more clearly.
pub fn run_in_foreground(
    ssh: &mut Command,
    connection: &SshConnection<'_>,
    signals: &Signals,
) -> Result<i32> {
    let mut child = ssh.spawn().context(NO_SSH)?;
    let mut shown = vec![0; connection.logs.len()];
    loop {
        if let Some(signal) = signals.next(Duration::from_millis(200)) {
            kill_process(Pid::from_child(&child), signal)?;
        }
        let status = child.try_wait()?;
        for (log, shown) in connection.logs.iter().zip(&mut shown) {
            let unread = log.bytes_from(*shown);
            let is_debugging = unread.starts_with(b"debug") || unread.starts_with(b"OpenSSH_");
            if is_debugging || refused_step(&String::from_utf8_lossy(&unread)).is_none() {
                let _ = std::io::stderr().write_all(&unread);
                *shown += unread.len() as u64;
            }
        }
        if let Some(status) = status {
            return Ok(status.code().or(status.signal().map(|n| 128 + n)).unwrap_or(SSH_ERROR));
        }
    }
}
