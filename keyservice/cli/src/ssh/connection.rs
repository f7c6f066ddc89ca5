//! One run of `ssh` along a route, with every host key pinned, and what its logs say of a failure.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keyvouch_api::shell::shell_word;
use keyvouch_api::ssh::{Hop, Route};
use rustix::process::{Pid, Signal, kill_process_group};

use super::scratch::Scratch;

pub const NO_SSH: &str = "cannot run ssh; install OpenSSH's client";
/// An agentless node refreshes for unknown keys about once in this time.
pub const REFRESH_PAUSE: Duration = Duration::from_millis(1100);
/// How often a login is tried on a node that may not have the grant yet.
pub const TRIES: usize = 3;

const OPTIONS: [&str; 6] = [
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "CheckHostIP=no",
    "UpdateHostKeys=no",
    "IdentitiesOnly=yes",
    "PreferredAuthentications=publickey",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Grant,
    /// Up to the node's showing its host key.
    Dial,
    HostKey,
    Authentication,
    Session,
}

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub step: Step,
    pub detail: String,
}

pub struct Connection<'a> {
    route: &'a Route,
    /// One for each hop.
    pub logs: Vec<Scratch>,
    known_hosts: Scratch,
    /// For every hop.
    options: Vec<String>,
}

/// A command line as ssh takes one, which expands `%` before a shell sees it.
pub fn command_line(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ").replace('%', "%%")
}

/// One word of an ssh option that expands `%`.
pub fn config_word(word: &str) -> Result<String> {
    let is_odd = |c: char| c.is_control() || "\"\\$".contains(c);
    ensure!(!word.contains(is_odd), "ssh cannot be given {word}; use a path without \", \\ or $");
    Ok(format!("\"{}\"", word.replace('%', "%%")))
}

impl<'a> Connection<'a> {
    pub fn new(route: &'a Route) -> Result<Self> {
        // By id, which no node chooses and no two share, even in ssh's lower case.
        let pins = route.hops().flat_map(|Hop { host, .. }| {
            host.host_keys.iter().map(move |key| format!("{} {key}\n", host.id))
        });
        Ok(Self {
            route,
            logs: route.hops().map(|_| Scratch::holding("")).collect::<Result<_>>()?,
            known_hosts: Scratch::holding(&pins.collect::<String>())?,
            options: OPTIONS.map(String::from).into(),
        })
    }

    /// With nobody to answer a prompt, and each hop given up after `timeout` of silence.
    pub fn unattended(route: &'a Route, timeout: Duration, log_level: &str) -> Result<Self> {
        let (mut connection, seconds) = (Self::new(route)?, timeout.as_secs().max(1));
        connection.options.extend([
            "BatchMode=yes".into(),
            format!("LogLevel={log_level}"),
            format!("ConnectTimeout={seconds}"),
            format!("ServerAliveInterval={}", seconds.div_ceil(3)),
            "ServerAliveCountMax=2".into(),
        ]);
        Ok(connection)
    }

    /// `ssh` to the target with `options`; add what follows the destination.
    pub fn to_target(&self, key: &str, jump_key: &Scratch, options: &[&str]) -> Result<Command> {
        let mut ssh = Command::new("ssh");
        ssh.args(options).args(self.arguments(self.route.jumps.len(), key, jump_key)?);
        Ok(ssh)
    }

    /// The words of a command that carries its standard input and output to a hop's sshd.
    pub fn through_jumps(&self, to: usize, jump_key: &Scratch) -> Result<Option<Vec<String>>> {
        let (Some(jump), Some(hop)) = (to.checked_sub(1), self.route.hops().nth(to)) else {
            return Ok(None);
        };
        let forward = vec!["ssh".into(), "-W".into(), hop.host.address.to_string()];
        Ok(Some([forward, self.arguments(jump, &jump_key.path, jump_key)?].concat()))
    }

    fn arguments(&self, index: usize, key: &str, jump_key: &Scratch) -> Result<Vec<String>> {
        let Hop { host, account, .. } = self.route.jumps.get(index).unwrap_or(&self.route.target);
        let mut options = self.options.clone();
        options.extend([
            format!("HostKeyAlias={}", host.id),
            format!("UserKnownHostsFile={}", config_word(&self.known_hosts.path)?),
            format!("IdentityFile={}", config_word(key)?),
        ]);
        let proxy = self.through_jumps(index, jump_key)?;
        options.extend(proxy.map(|words| format!("ProxyCommand={}", command_line(&words))));
        let (log, port) = (&self.logs[index].path, host.address.port().to_string());
        let first = ["-F", "/dev/null", "-E", log, "-l", account.as_str(), "-p", &port];
        let options = options.iter().flat_map(|option| ["-o", option]);
        Ok(first.into_iter().chain(options).chain([host.address.host()]).map(Into::into).collect())
    }

    /// A hop's refusal of its key, or ssh's of a host key.
    pub fn refusal(&self) -> Option<Failure> {
        self.route.hops().zip(&self.logs).find_map(|(hop, log)| refusal(hop, &log.text()))
    }

    /// Whether it was refused by a node that may not have had the grant yet.
    pub fn was_too_early(&self) -> bool {
        self.route.hops().zip(&self.logs).any(|(hop, log)| {
            !hop.confirmed
                && refusal(hop, &log.text()).is_some_and(|f| f.step == Step::Authentication)
        })
    }

    /// Why an unattended run failed, from logs of level DEBUG1 or, less exactly, VERBOSE.
    pub fn failure(&self, timed_out: bool) -> Failure {
        if let Some(refusal) = self.refusal() {
            return refusal;
        }
        let logs = Vec::from_iter(self.logs.iter().map(Scratch::text));
        let stuck = logs.iter().position(|log| !log.contains("Authenticated to "));
        let step = match stuck {
            Some(index) if logs[index].contains("is known and matches") => Step::Authentication,
            Some(_) => Step::Dial,
            None => Step::Session,
        };
        let index = stuck.unwrap_or(self.route.jumps.len());
        // A jump that could not dial knows more than the hop that it left waiting.
        let undialled = logs[..index].iter().flat_map(|log| log.lines());
        let undialled = undialled.rev().find(|line| line.contains("open failed"));
        let is_news = |line: &&str| {
            let routine = ["debug", "OpenSSH_", "Authenticated", "Transferred", "Bytes per"];
            !routine.iter().any(|start| line.starts_with(start))
        };
        let said = undialled.or(logs[index].lines().find(is_news));
        let cause = said.unwrap_or(if timed_out { "no answer in time" } else { "ssh ended" });
        let host = &self.route.jumps.get(index).unwrap_or(&self.route.target).host;
        Failure { step, detail: format!("{} at {}: {cause:.200}", host.name, host.address) }
    }
}

/// The step at which this log of ssh says that one side refused the other.
pub fn refused_step(log: &str) -> Option<Step> {
    let says = |texts: [&str; 2]| texts.iter().any(|text| log.contains(text));
    if says(["HOST IDENTIFICATION HAS CHANGED", "Host key verification failed"]) {
        Some(Step::HostKey)
    } else {
        says([": Permission denied (", "Too many authentication"]).then_some(Step::Authentication)
    }
}

fn refusal(Hop { host, account, grant, .. }: &Hop, log: &str) -> Option<Failure> {
    let (step, name, cluster) = (refused_step(log)?, &host.name, &host.cluster);
    let detail = match step {
        Step::HostKey if host.has_held_keys => format!(
            "the host key of {name} has changed, and the one that it reported is held back; \
             an operator can check it and run `keyvouch node accept-host-keys {cluster} {name}`"
        ),
        Step::HostKey => format!(
            "the host key at {} is not that of {name}, so someone may be posing as it; \
             if the key was changed on purpose, run `keyvouch-helper host-keys` on the node",
            host.address
        ),
        _ => format!(
            "{name} refused the key of grant {grant} (Permission denied); check that the account \
             {account} exists there, and run `keyvouch-helper status` on the node"
        ),
    };
    Some(Failure { step, detail })
}

/// An `ssh` in the background, killed with those of its jumps when dropped.
pub struct Background(Child);

impl Background {
    pub fn start(ssh: &mut Command, stdin: Stdio) -> Result<Self> {
        let ssh = ssh.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        ssh.spawn().map(Self).context(NO_SSH)
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    /// Waits until it has ended, `is_done` holds, or `timeout` has passed.
    pub fn wait(&mut self, timeout: Duration, mut is_done: impl FnMut() -> bool) {
        let start = Instant::now();
        while self.status().is_none() && !is_done() && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another's; and ssh has hung up on its proxy.
        if self.status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}
