//! Single sign-on and noticing leavers, against a real provider.

mod in_chromium;
mod leavers;
mod outages;
mod people;
mod sign_in;

use std::fs;

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Daemon, Key, Provider, Service, eventually};
use serde_json::{Value, json};

use crate::support::member::Member;
use crate::support::operations::always_asking;
use crate::support::team::{Typist, text};

/// A service with the cluster `prod`, whose provider lets the team `eng` in.
pub struct Company {
    pub service: Service,
    pub provider: Provider,
}

impl Company {
    pub fn new(settings: Value) -> Option<Self> {
        let provider = Provider::start_or_skip()?;
        let service = Service::with_prod(always_asking());
        service.put("/v1/sso", provider.settings(settings)).expect(200);
        Some(Self { service, provider })
    }

    /// The provider is asked about everybody each second.
    pub fn watchful() -> Option<Self> {
        Self::new(json!({ "check_every": "1s" }))
    }

    /// Signs the account in to the console, and asserts that this works.
    #[track_caller]
    pub fn signs_on(&self, account: &str) -> Visitor {
        Visitor::stranger(&self.service)
            .signed_in_by(&self.provider.sign_on(&self.service, account))
    }

    /// Makes an account with these claims, signs it in, and registers a key on its person.
    #[track_caller]
    pub fn hires(&self, account: &str, claims: Value) -> Key {
        self.provider.account(account, claims);
        self.signs_on(account);
        let key = Key::ed25519();
        let path = format!("/v1/people/{account}@example.com/keys");
        self.service.post(&path, json!({ "public_key": key.line() })).expect(201);
        key
    }

    pub fn person(&self, account: &str) -> Value {
        self.service.get(&format!("/v1/people/{account}@example.com")).expect(200)
    }

    pub fn status(&self) -> Value {
        self.service.get("/v1/sso").expect(200)
    }

    /// Waits until a whole round of questions has begun and ended.
    pub fn await_round(&self) {
        for _ in 0..2 {
            let before = self.status()["checked_at"].take();
            eventually("a round ends", || self.status()["checked_at"] != before);
        }
    }

    /// Starts `keyvouch login --sso` on a machine with no browser. Returns it, and its code.
    pub fn starts_login(&self, member: &Member, flags: &str) -> (Daemon, String) {
        let ca = self.service.data_dir().join("ca.pem");
        let line = format!("login {} --sso --ca {} {flags}", self.service.url, ca.display());
        let log = member.home.path().join("login.log");
        let _ = fs::remove_file(&log);
        let mut login = Daemon::start(member.keyvouch().args(line.split_whitespace()), &log);
        let mut code = None;
        eventually("the code is shown", || {
            assert!(login.is_running(), "{}", login.log());
            code = login
                .log()
                .split_once("type the code ")
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            code.is_some()
        });
        (login, code.unwrap())
    }

    /// Runs `keyvouch login --sso`, and confirms its code as this account. Returns what it printed.
    pub fn logs_in(&self, member: &Member, account: &str, flags: &str) -> String {
        let (mut login, code) = self.starts_login(member, flags);
        let question =
            Visitor::stranger(&self.service).post("/console/sso/confirm", &[("code", code)]);
        let url = question
            .between("class=\"button primary\" href=\"", "\"")
            .remove(0)
            .replace("&#38;", "&");
        self.provider.visit(&self.service, &question, &url, account);
        eventually("the command ends", || !login.is_running());
        login.log()
    }

    pub fn explains(&self, key: &Key) -> String {
        let line = format!("explain {}@web-1 {} -o json", keyvouch_tests::user(), key.file());
        text(&serde_json::from_str::<Value>(&self.service.types(&line).stdout).unwrap()["reason"])
    }
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "expected {phrases:?} in {text}");
}
