//! Runs `ssh` through any jump hosts with all host keys pinned, and reads failures from its logs.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use backon::ConstantBuilder;
use keyvouch_api::shell::shell_word;
use keyvouch_api::ssh::{Hop, Route};
use rustix::process::{Pid, Signal, kill_process_group};

use super::temp_file::TempFile;

pub const NO_SSH: &str = "cannot run ssh; install OpenSSH's client";
/// The pause before a login is retried. A node without the agent refreshes its list for an unknown
/// key about once in this time.
pub const RETRY_DELAY: Duration = Duration::from_millis(1100);
/// How to retry a login on a node that may not have received the short grant yet.
pub const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(RETRY_DELAY).with_max_times(2);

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
pub enum LoginStep {
    Grant,
    /// Connecting, until the node presents its host key.
    Dial,
    HostKey,
    Authentication,
    Session,
}

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct LoginFailure {
    pub step: LoginStep,
    pub detail: String,
}

pub struct SshConnection<'a> {
    route: &'a Route,
    /// One ssh log for each hop.
    pub logs: Vec<TempFile>,
    known_hosts: TempFile,
    /// The ssh options that apply to every hop.
    options: Vec<String>,
}

/// Quotes a command for ProxyCommand. It doubles `%`, which ssh expands before the shell runs.
pub fn command_line(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ").replace('%', "%%")
}

/// ssh runs a ProxyCommand with `$SHELL`, and csh would misread the nested quotes of several jumps.
pub fn ssh() -> Command {
    let mut ssh = Command::new("ssh");
    ssh.env("SHELL", "/bin/sh");
    ssh
}

/// Quotes one word, such as a path, for an ssh option. It doubles `%`, which ssh would expand.
pub fn quote_config_word(word: &str) -> Result<String> {
    let is_unsafe = |c: char| c.is_control() || "\"\\$".contains(c);
    ensure!(
        !word.contains(is_unsafe),
        "ssh cannot be given {word}; use a path without \", \\ or $"
    );
    Ok(format!("\"{}\"", word.replace('%', "%%")))
}

impl<'a> SshConnection<'a> {
    pub fn new(route: &'a Route) -> Result<Self> {
        // List host keys by node id: a node cannot choose it, and it stays unique in lower case.
        let pins = route.hops().flat_map(|Hop { host, .. }| {
            host.host_keys.iter().map(move |key| format!("{} {key}\n", host.id))
        });
        Ok(Self {
            route,
            logs: route.hops().map(|_| TempFile::with_text("")).collect::<Result<_>>()?,
            known_hosts: TempFile::with_text(&pins.collect::<String>())?,
            options: OPTIONS.map(String::from).into(),
        })
    }

    /// A connection that never prompts, and gives up on a hop that is silent for `timeout`.
    pub fn unattended(route: &'a Route, timeout: Duration, log_level: &str) -> Result<Self> {
        let mut connection = Self::new(route)?;
        let seconds = timeout.as_secs().max(1);
        connection.options.extend([
            "BatchMode=yes".into(),
            format!("LogLevel={log_level}"),
            format!("ConnectTimeout={seconds}"),
            format!("ServerAliveInterval={}", seconds.div_ceil(3)),
            "ServerAliveCountMax=2".into(),
        ]);
        Ok(connection)
    }

    /// Builds the `ssh` command for the target node. The caller may append a remote command.
    pub fn to_target(&self, key: &str, jump_key: &str, options: &[&str]) -> Result<Command> {
        let mut ssh = ssh();
        ssh.args(options).args(self.arguments(self.route.jumps.len(), key, jump_key)?);
        Ok(ssh)
    }

    /// The `ssh -W` command that reaches hop number `to` through the jump hosts before it. Returns
    /// `None` for hop 0, which is reached directly.
    pub fn through_jumps(&self, to: usize, jump_key: &str) -> Result<Option<Vec<String>>> {
        let (Some(jump), Some(hop)) = (to.checked_sub(1), self.route.hops().nth(to)) else {
            return Ok(None);
        };
        let forward = vec!["ssh".into(), "-W".into(), hop.host.address.to_string()];
        Ok(Some([forward, self.arguments(jump, jump_key, jump_key)?].concat()))
    }

    fn arguments(&self, index: usize, key: &str, jump_key: &str) -> Result<Vec<String>> {
        let Hop { host, account, .. } = self.route.jumps.get(index).unwrap_or(&self.route.target);
        let mut options = self.options.clone();
        options.extend([
            format!("HostKeyAlias={}", host.id),
            format!("UserKnownHostsFile={}", quote_config_word(&self.known_hosts.path)?),
            format!("IdentityFile={}", quote_config_word(key)?),
        ]);
        let proxy = self.through_jumps(index, jump_key)?;
        options.extend(proxy.map(|words| format!("ProxyCommand={}", command_line(&words))));
        let log = &self.logs[index].path;
        let port = host.address.port().to_string();
        let first = ["-F", "/dev/null", "-E", log, "-l", account.as_str(), "-p", &port];
        let options = options.iter().flat_map(|option| ["-o", option]);
        Ok(first.into_iter().chain(options).chain([host.address.host()]).map(Into::into).collect())
    }

    /// The failure, if a hop refused the user's key or ssh refused a hop's host key.
    pub fn refusal(&self) -> Option<LoginFailure> {
        self.route.hops().zip(&self.logs).find_map(|(hop, log)| refusal(hop, &log.text()))
    }

    /// Whether a node that had not yet confirmed the short grant refused the key. A retry may work.
    pub fn refused_before_sync(&self) -> bool {
        self.route.hops().zip(&self.logs).any(|(hop, log)| {
            !hop.confirmed
                && refusal(hop, &log.text()).is_some_and(|f| f.step == LoginStep::Authentication)
        })
    }

    /// Works out from ssh's logs which hop and step failed. This is most exact at log level DEBUG1.
    pub fn failure(&self, timed_out: bool) -> LoginFailure {
        if let Some(refusal) = self.refusal() {
            return refusal;
        }
        let logs = Vec::from_iter(self.logs.iter().map(TempFile::text));
        let failed_hop = logs.iter().position(|log| !log.contains("Authenticated to "));
        let step = match failed_hop {
            Some(index) if logs[index].contains("is known and matches") => {
                LoginStep::Authentication
            }
            Some(_) => LoginStep::Dial,
            None => LoginStep::Session,
        };
        let index = failed_hop.unwrap_or(self.route.jumps.len());
        // If a jump host could not reach the next hop, the jump host's log has the clearer error.
        let connect_error = logs[..index].iter().flat_map(|log| log.lines());
        let connect_error = connect_error.rev().find(|line| line.contains("open failed"));
        let is_error = |line: &&str| {
            let routine = ["debug", "OpenSSH_", "Authenticated", "Transferred", "Bytes per"];
            !routine.iter().any(|start| line.starts_with(start))
        };
        let logged = connect_error.or(logs[index].lines().find(is_error));
        let cause = logged.unwrap_or(if timed_out { "no answer in time" } else { "ssh ended" });
        let host = &self.route.jumps.get(index).unwrap_or(&self.route.target).host;
        LoginFailure { step, detail: format!("{} at {}: {cause:.200}", host.name, host.address) }
    }
}

/// Finds in an ssh log whether ssh refused the host key, or the server refused the user's key.
pub fn refused_step(log: &str) -> Option<LoginStep> {
    let says = |texts: [&str; 2]| texts.iter().any(|text| log.contains(text));
    if says(["HOST IDENTIFICATION HAS CHANGED", "Host key verification failed"]) {
        Some(LoginStep::HostKey)
    } else {
        says([": Permission denied (", "Too many authentication"])
            .then_some(LoginStep::Authentication)
    }
}

fn refusal(Hop { host, account, grant, .. }: &Hop, log: &str) -> Option<LoginFailure> {
    let step = refused_step(log)?;
    let name = &host.name;
    let cluster = &host.cluster;
    let detail = match step {
        LoginStep::HostKey if host.has_held_keys => format!(
            "the host key of {name} has changed, and the one that it reported has not been accepted; \
             an operator can check it and run `keyvouch node accept-host-keys {cluster} {name}`"
        ),
        LoginStep::HostKey => format!(
            "the host key at {} is not that of {name}, so someone may be posing as it; \
             if the key was changed on purpose, run `keyvouch-helper host-keys` on the node",
            host.address
        ),
        _ => format!(
            "{name} refused the key of grant {grant} (Permission denied); check that the account \
             {account} exists there, and run `keyvouch-helper doctor` on the node"
        ),
    };
    Some(LoginFailure { step, detail })
}

/// A background `ssh` process. Dropping this kills it and the `ssh` processes for its jump hosts.
pub struct BackgroundSsh(Child);

impl BackgroundSsh {
    pub fn start(ssh: &mut Command, stdin: Stdio) -> Result<Self> {
        let ssh = ssh.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        ssh.spawn().map(Self).context(NO_SSH)
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    /// Waits until ssh exits, `is_done` returns true, or `timeout` passes.
    pub fn wait(&mut self, timeout: Duration, mut is_done: impl FnMut() -> bool) {
        let start = Instant::now();
        while self.status().is_none() && !is_done() && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for BackgroundSsh {
    fn drop(&mut self) {
        // Kill only a running ssh: an exited one has hung up its proxy, and its pid may be reused.
        if self.status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}
