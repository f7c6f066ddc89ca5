//! A machine with sudo, and a service with the group `sre`.

use keyvouch_tests::{Key, Machine, Ran, Service, eventually};
use serde_json::{Value, json};

use crate::support::team::Typist;

pub const SUDOERS: &str = "/etc/sudoers.d/keyvouch";

pub struct Site {
    pub machine: Machine,
    pub service: Service,
}

/// Adds a person, and returns their key.
pub fn person(service: &Service, name: &str) -> Key {
    let key = Key::ed25519();
    service.post("/v1/people", json!({ "name": name })).expect(201);
    service
        .post(&format!("/v1/people/{name}/keys"), json!({ "public_key": key.line() }))
        .expect(201);
    key
}

impl Site {
    /// Wired, but not opted in. `None` if the test must be skipped.
    pub fn plain() -> Option<Self> {
        let machine = Machine::new().filter(Machine::add_sudo)?;
        let service = Service::with_prod(json!({ "refresh_after": "0s" }));
        service.does("group create sre");
        machine.enroll(&service, &format!("--ssh-address {}:2222", machine.address));
        machine.helper("install --force").ok();
        Some(Self { machine, service })
    }

    /// Opted in, with no daemon running.
    pub fn new() -> Option<Self> {
        Self::plain().inspect(|site| drop(site.machine.helper("install --accounts").ok()))
    }

    /// Starts what systemd would. Returns the process id of `accounts --watch`.
    pub fn start_daemons(&self) -> u32 {
        self.machine.start("keyvouch-helper agent");
        self.machine.start("keyvouch-helper enforce");
        self.machine.start("keyvouch-helper accounts --watch")
    }

    /// Adds a person to `sre`, and returns their key.
    pub fn member(&self, name: &str) -> Key {
        let key = person(&self.service, name);
        self.service.patch("/v1/groups/sre", json!({ "add": [name] })).expect(200);
        key
    }

    /// Gives `sre` their own accounts on these terms, and returns the grant's id.
    pub fn grant(&self, mut terms: Value) -> String {
        (terms["group"], terms["own_account"]) = ("sre".into(), true.into());
        self.service.post("/v1/clusters/prod/grants", terms).expect(201)["id"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Fetches the list, as a lookup does: without waiting for the accounts.
    pub fn fetch(&self) {
        self.machine.helper(&format!("keys -- root {}", Key::numbered(0))).ok();
    }

    /// Fetches the list, and runs `accounts` once.
    pub fn apply(&self) -> Ran {
        self.fetch();
        self.machine.helper("accounts")
    }

    /// Runs a command that has no `'` in it over ssh.
    pub fn run(&self, login: &str, key: &Key, command: &str) -> Ran {
        self.machine.sh(&format!("{} '{command}'", self.machine.ssh(login, key, "")))
    }

    /// Whether sshd lets the key in. PAM's refusal of an account looks different from that of a key.
    pub fn admits(&self, login: &str, key: &Key) -> bool {
        self.run(login, key, "true").succeeded()
    }

    /// Whether sudo would run this command for the account, however someone has got into it.
    pub fn may_sudo(&self, login: &str, command: &str) -> bool {
        self.machine.sh(&format!("sudo -l -U {login} {command}")).succeeded()
    }

    pub fn is_expired(&self, login: &str) -> bool {
        self.machine.sh(&format!("getent shadow {login} | cut -d: -f8")).ok() != "\n"
    }

    /// Whether a process with just this command line runs there.
    pub fn runs(&self, command: &str) -> bool {
        let lines = self
            .machine
            .sh("for p in /proc/[0-9]*; do tr '\\0' ' ' <$p/cmdline || :; echo; done")
            .stdout;
        lines.lines().any(|line| line.trim() == command)
    }

    pub fn await_sudo(&self, login: &str, key: &Key) {
        eventually("sudo works", || self.run(login, key, "sudo -n id -u").stdout == "0\n");
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        self.machine.sh("pwck -rq && grpck -r && visudo -c").ok();
    }
}
