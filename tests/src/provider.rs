//! A real OpenID Connect provider: `tests/provider.mjs`, which says what a test can set in it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use reqwest::Url;
use reqwest::blocking::Client;
use reqwest::header::{COOKIE, SET_COOKIE};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::console::{Shown, Visitor};
use crate::process::own_address;
use crate::{Daemon, Service, eventually, scratch, skip};

const TESTS: &str = env!("CARGO_MANIFEST_DIR");

pub struct Provider {
    pub issuer: String,
    http: Client,
    _daemon: Daemon,
    _directory: TempDir,
}

impl Provider {
    pub fn start_or_skip() -> Option<Self> {
        let folder = Path::new(TESTS).join("../target/platforms/oidc");
        if !folder.join("complete").exists() {
            skip("oidc-provider, which `tests/platforms/tools.sh oidc` installs");
            return None;
        }
        let (directory, mut node) = (scratch(), Command::new("node"));
        node.arg(format!("{TESTS}/provider.mjs"))
            .arg(folder)
            .arg(own_address(&directory).to_string());
        let mut daemon = Daemon::start(&mut node, &directory.path().join("log"));
        let mut issuer = None;
        eventually("the provider listens", || {
            assert!(daemon.is_running(), "{}", daemon.log());
            issuer = daemon
                .log()
                .lines()
                .find_map(|line| Some(line.strip_prefix("issuer ")?.to_owned()));
            issuer.is_some()
        });
        let http = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let http = http.pool_max_idle_per_host(0).timeout(None).build().unwrap();
        Some(Self { issuer: issuer?, http, _daemon: daemon, _directory: directory })
    }

    /// Changes the provider's state, and returns it.
    pub fn set(&self, changes: Value) -> Value {
        self.http
            .post(format!("{}/control", self.issuer))
            .json(&changes)
            .send()
            .unwrap()
            .json()
            .unwrap()
    }

    /// Gives the account a verified address at example.com, a user name, and these other claims.
    pub fn account(&self, name: &str, others: Value) {
        let mut claims = json!({ "email": format!("{name}@example.com"), "email_verified": true, "preferred_username": name, "team": "eng" });
        others.as_object().unwrap().iter().for_each(|(name, value)| claims[name] = value.clone());
        self.set(json!({ "accounts": { name: claims } }));
    }

    pub fn disable(&self, names: &[impl AsRef<str>]) {
        let accounts = Value::from_iter(names.iter().map(|name| (name.as_ref(), Value::Null)));
        self.set(json!({ "accounts": accounts }));
    }

    /// The body of `PUT /v1/sso`, which lets the team `eng` in, with these other settings.
    pub fn settings(&self, others: Value) -> Value {
        let secret = self.set(json!({}))["secret"].take();
        let mut settings = json!({ "issuer": self.issuer, "client_id": "keyvouch", "client_secret": secret, "allow": { "team": ["eng"] } });
        others.as_object().unwrap().iter().for_each(|(name, value)| settings[name] = value.clone());
        settings
    }

    /// Signs in at an authorization URL, as a new browser would. Returns where the provider sends it.
    pub fn authorize(&self, url: &str, account: &str) -> String {
        let (mut url, mut cookies) = (Url::parse(url).unwrap(), BTreeMap::new());
        while url.as_str().starts_with(&self.issuer) {
            let request = match url.path().starts_with("/interaction/") {
                true => self.http.post(url.clone()).body(format!("login={account}")),
                false => self.http.get(url.clone()),
            };
            let jar = Vec::from_iter(cookies.iter().map(|(name, value)| format!("{name}={value}")));
            let shown = Shown::to(request.header(COOKIE, jar.join("; ")));
            for cookie in shown.headers.get_all(SET_COOKIE) {
                let (name, value) =
                    cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
                cookies.insert(name.to_owned(), value.to_owned());
            }
            assert_eq!(shown.status, 303, "{shown:?}");
            url = url.join(shown.header("location")).unwrap();
        }
        url.into()
    }

    /// Goes from the page that set the visit's cookie to the provider, and back to the service.
    pub fn visit(&self, service: &Service, departure: &Shown, url: &str, account: &str) -> Shown {
        let cookie = departure.header("set-cookie").split(';').next().unwrap();
        let back = self.authorize(url, account);
        Visitor::stranger(service).with_cookie(cookie).get(back.strip_prefix(&service.url).unwrap())
    }

    /// Signs a new browser in to the console. Returns the service's last answer.
    pub fn sign_on(&self, service: &Service, account: &str) -> Shown {
        let departure = Visitor::stranger(service).get("/console/sso/start");
        assert_eq!(departure.status, 303, "{departure:?}");
        self.visit(service, &departure, departure.header("location"), account)
    }
}
