//! Nodes that `keyvouch ssh` can reach, and people who request access to them.

use std::fs;
use std::process::Command;

use keyvouch_tests::{
    Daemon, Key, Node, Ran, Run, Service, Sshd, bare_command, eventually, scratch, user,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A node of `prod` that has reported its sshd's address and host key. It has no agent.
pub struct Host {
    pub sshd: Sshd,
    pub node: Node,
}

impl Host {
    pub fn start(service: &Service, name: &str, labels: Value) -> Self {
        let node = Node::blank();
        Self { sshd: Sshd::start(&node), node }.enrolled(service, name, labels)
    }

    pub fn enrolled(self, service: &Service, name: &str, labels: Value) -> Self {
        let token = service.join_token("prod", json!({ "labels": labels }));
        let (address, key) = (self.address(), self.sshd.host_key.file());
        self.node
            .enroll(&[&service.url, "--ssh-address", &address, "--host-key", key], &token, name)
            .ok();
        self.node.set("timeout", "60s");
        self
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.sshd.port)
    }
}

/// A service with the cluster `prod`, whose nodes refresh at every lookup.
pub fn prod() -> Service {
    Service::with_prod(json!({ "refresh_after": "0s" }))
}

/// A node with no sshd, which reports `address` and a host key.
pub fn claim(service: &Service, name: &str, address: &str) -> Node {
    let (node, key, token) = (Node::blank(), Key::ed25519(), service.join_token("prod", json!({})));
    node.enroll(&[&service.url, "--ssh-address", address, "--host-key", key.file()], &token, name)
        .ok();
    node
}

pub trait Caller {
    fn program(&self) -> Command;

    /// `keyvouch` with these space-separated arguments, in which `ME` is the tests' account.
    fn line(&self, line: &str) -> Command {
        let mut command = self.program();
        // No jump may depend on the user's shell.
        command.env("SHELL", "/bin/false");
        command.args(line.split_whitespace().map(|word| match word.strip_prefix("ME") {
            Some(rest) => user() + rest,
            None => word.into(),
        }));
        command
    }

    fn says(&self, line: &str) -> Ran {
        self.line(line).run()
    }
}

impl Caller for Service {
    fn program(&self) -> Command {
        self.command()
    }
}

/// Someone who has signed in, and has no role.
pub struct Person {
    pub key: Key,
    home: TempDir,
}

impl Person {
    pub fn join(service: &Service, name: &str) -> Self {
        let person = Self { key: Key::ed25519(), home: scratch() };
        let invitation = service.says(&format!("person invite {name}")).ok();
        person
            .says(&format!(
                "login {} --invitation {invitation} {}",
                service.url,
                dash_i(&person.key)
            ))
            .ok();
        person
    }

    /// A person with an on-request grant for the tests' account on these terms, and the grant's id.
    pub fn on_request(service: &Service, name: &str, terms: &str) -> (Self, String) {
        let person = Self::join(service, name);
        let add =
            format!("grant add prod --person {name} --account ME --on-request {terms} -o json");
        (person, service.says(&add).json()["id"].as_str().unwrap().to_owned())
    }

    pub fn another_key(&self) -> Key {
        let key = Key::ed25519();
        self.says(&format!("person key add {}", key.private.display())).ok();
        key
    }
}

impl Caller for Person {
    fn program(&self) -> Command {
        bare_command(&self.home)
    }
}

pub fn dash_i(key: &Key) -> String {
    format!("-i {}", key.private.display())
}

/// The short grants that are in force.
pub fn short_grants(service: &Service) -> Vec<Value> {
    service.says("short-grant list prod -o json").json()["items"].as_array().unwrap().clone()
}

/// The details of the audit records of one action, as text.
pub fn audited(service: &Service, action: &str) -> String {
    let records = service.get("/v1/audit").expect(200);
    let records = records["items"].as_array().unwrap().iter();
    records.filter(|record| record["action"] == action).map(|r| r["detail"].to_string()).collect()
}

/// A command in the background, once it has printed `ready`.
pub struct Running {
    pub daemon: Daemon,
    _logs: TempDir,
}

impl Running {
    #[track_caller]
    pub fn until(ready: &str, command: &mut Command) -> Self {
        Self::try_until(ready, command).unwrap()
    }

    fn try_until(ready: &str, command: &mut Command) -> Result<Self, String> {
        let logs = scratch();
        let mut daemon = Daemon::start(command, &logs.path().join("log"));
        eventually(ready, || daemon.log().contains(ready) || !daemon.is_running());
        let log = daemon.log();
        if log.contains(ready) { Ok(Self { daemon, _logs: logs }) } else { Err(log) }
    }

    /// A session that lasts until its connection ends.
    pub fn session(caller: &impl Caller, arguments: &str) -> Self {
        Self::try_session(caller, arguments).unwrap()
    }

    pub fn try_session(caller: &impl Caller, arguments: &str) -> Result<Self, String> {
        let mut ssh = caller.line(&format!("ssh {arguments} --"));
        Self::try_until("ready", ssh.arg("while echo ready; do sleep 0.2; done"))
    }

    /// Whether a session still prints.
    pub fn goes_on(&mut self) -> bool {
        let size = self.daemon.log().len();
        eventually("it prints or ends", || {
            self.daemon.log().len() > size + 12 || !self.daemon.is_running()
        });
        self.daemon.is_running()
    }

    #[track_caller]
    pub fn await_end(&mut self) {
        eventually("the command has ended", || !self.daemon.is_running());
    }
}

impl Drop for Running {
    /// Sends SIGTERM, since SIGKILL would leave the child ssh running.
    fn drop(&mut self) {
        self.daemon.end(rustix::process::Signal::TERM);
    }
}

/// A process's descendants, nearest first.
pub fn descendants(of: u32) -> Vec<u32> {
    let parent_of = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok()?;
        Some((entry.file_name().to_str()?.parse::<u32>().ok()?, parent))
    };
    let all: Vec<_> = fs::read_dir("/proc").unwrap().flatten().filter_map(parent_of).collect();
    let (mut found, mut next) = (vec![of], 0);
    while let Some(&id) = found.get(next) {
        found.extend(all.iter().filter(|(_, parent)| *parent == id).map(|(child, _)| child));
        next += 1;
    }
    found.split_off(1)
}

/// The arguments of the ssh that a `keyvouch ssh` runs.
pub fn ssh_arguments(session: &Running) -> Vec<String> {
    let line = fs::read_to_string(format!("/proc/{}/cmdline", descendants(session.daemon.id())[0]));
    line.unwrap().split('\0').map(Into::into).collect()
}

/// Copies the first fresh key that these ssh arguments name, as its user could.
pub fn copy_fresh_key(argument: &str) -> Key {
    let (key, path) = (Key::ed25519(), argument.split("IdentityFile=\"").nth(1).unwrap());
    fs::write(&key.private, fs::read(path.split('"').next().unwrap()).unwrap()).unwrap();
    fs::write(&key.public, Command::new("ssh-keygen").arg("-yf").arg(&key.private).run().ok())
        .unwrap();
    key
}

/// The fresh key that a session has for its target.
pub fn fresh_key(session: &Running) -> Key {
    copy_fresh_key(ssh_arguments(session).iter().find(|a| a.starts_with("IdentityFile=")).unwrap())
}
