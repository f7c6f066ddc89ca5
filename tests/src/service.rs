//! A running `keyvouch serve`, and its REST API and CLI.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use reqwest::blocking::Client;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::own_address;
use crate::{Daemon, Key, Postgres, Ran, Run, binary, eventually, scratch, user};

pub struct Service {
    pub daemon: Daemon,
    pub url: String,
    /// The admin's.
    pub token: String,
    http: Client,
    arguments: Vec<String>,
    pub directory: TempDir,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    /// Asserts the status, and returns the body.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Asserts the status, and that the problem's detail holds `text`.
    #[track_caller]
    pub fn refused(self, status: u16, text: &str) {
        let body = self.expect(status);
        assert!(
            body["detail"].as_str().is_some_and(|detail| detail.contains(text)),
            "expected {text:?} in {body}"
        );
    }
}

impl Service {
    /// A new service with the cluster `prod`, which has these settings beside its name.
    pub fn with_prod(settings: Value) -> Self {
        Self::start(&[]).and_prod(settings)
    }

    pub fn and_prod(self, mut settings: Value) -> Self {
        settings["name"] = "prod".into();
        self.post("/v1/clusters", settings).expect(201);
        self
    }

    /// A new, empty service with these further arguments to `serve`. It is on SQLite, unless
    /// the test runs under [`Postgres::as_default_engine`].
    pub fn start(arguments: &[&str]) -> Self {
        match Postgres::default_database() {
            Some(url) => {
                Self::in_directory(scratch(), &[&["--database", &url], arguments].concat())
            }
            None => Self::on_sqlite(arguments),
        }
    }

    /// A new, empty service on a new database.
    pub fn on(postgres: &Postgres, arguments: &[&str]) -> Self {
        Self::in_directory(scratch(), &[&["--database", &postgres.database()], arguments].concat())
    }

    /// For a test that reaches into the database's file.
    pub fn on_sqlite(arguments: &[&str]) -> Self {
        Self::in_directory(scratch(), arguments)
    }

    /// Another replica of a service on PostgreSQL, at an address of its own.
    pub fn replica(&self) -> Self {
        self.replica_with(&[])
    }

    pub fn replica_with(&self, arguments: &[&str]) -> Self {
        let directory = scratch();
        for name in ["keys/keyring.json", "database.url", "admin.token"] {
            let copy = directory.path().join("data").join(name);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(self.data_dir().join(name), copy).unwrap();
        }
        Self::in_directory(directory, arguments)
    }

    /// Serves `data` in this directory, whether it exists or not.
    pub fn in_directory(directory: TempDir, arguments: &[&str]) -> Self {
        let listen = format!("{}:0", own_address(&directory));
        Self::at(&listen, directory, arguments)
    }

    /// The same at an `IP:PORT`, such as that of the service which it replaces.
    pub fn at(listen: &str, directory: TempDir, arguments: &[&str]) -> Self {
        let arguments = Vec::from_iter(arguments.iter().map(|&a| a.to_owned()));
        let daemon = launch(&directory, listen, &arguments);
        let data = directory.path().join("data");
        let read = |name| fs::read_to_string(data.join(name)).unwrap().trim().to_owned();
        let (url, token, http) = (read("url"), read("admin.token"), client(&data));
        Self { daemon, url, token, http, arguments, directory }
    }

    /// The URL of its database, unless that is SQLite.
    pub fn database_url(&self) -> Option<String> {
        Some(fs::read_to_string(self.data_dir().join("database.url")).ok()?.trim().to_owned())
    }

    /// `keyvouch --data-dir ...` as on the service's host: for `backup`, `restore` and `rotate`.
    pub fn on_host(&self, arguments: &[&str]) -> Ran {
        bare_command(&self.directory).arg("--data-dir").arg(self.data_dir()).args(arguments).run()
    }

    /// Trusts the authority that `ca.pem` holds now.
    pub fn reload_authority(&mut self) {
        self.http = client(&self.data_dir());
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// `IP:PORT`.
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Stops it with SIGTERM, and asserts a clean exit.
    pub fn stop(&mut self) {
        assert!(self.daemon.end(Signal::TERM).success());
    }

    /// Starts it again at the same address, killing it first if it runs.
    pub fn restart(&mut self) {
        self.daemon.end(Signal::KILL);
        self.daemon = launch(&self.directory, self.address(), &self.arguments);
    }

    /// A client that trusts the service's authority, for requests that the other methods cannot make.
    pub fn http(&self) -> &Client {
        &self.http
    }

    pub fn call_as(&self, token: &str, method: &str, path: &str, body: Option<&Value>) -> Reply {
        let request = self
            .http
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
            .bearer_auth(token);
        let response =
            if let Some(body) = body { request.json(body) } else { request }.send().unwrap();
        Reply { status: response.status().as_u16(), body: response.json().unwrap_or_default() }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.call_as(&self.token, "GET", path, None)
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.call_as(&self.token, "POST", path, Some(&body))
    }

    pub fn patch(&self, path: &str, body: Value) -> Reply {
        self.call_as(&self.token, "PATCH", path, Some(&body))
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.call_as(&self.token, "PUT", path, Some(&body))
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.call_as(&self.token, "DELETE", path, None)
    }

    /// Lets a key into the tests' account in `prod`, on these further terms. Returns the grant's id.
    pub fn grant(&self, key: &Key, mut terms: Value) -> String {
        terms["public_key"] = key.line().into();
        terms.as_object_mut().unwrap().entry("account").or_insert(user().into());
        self.post("/v1/clusters/prod/keys", terms).expect(201)["id"].as_str().unwrap().to_owned()
    }

    /// Lets these of the [`Key::numbered`] keys into the tests' account in `prod`.
    pub fn grant_numbered(&self, numbers: std::ops::Range<usize>) {
        let account = user();
        let keys: Vec<_> = numbers
            .map(|n| json!({ "account": account, "public_key": Key::numbered(n) }))
            .collect();
        for keys in keys.chunks(10_000) {
            self.post("/v1/clusters/prod/keys/batch", json!({ "keys": keys })).expect(201);
        }
    }

    /// Revokes a key's line in all clusters. Returns the revocation's id.
    pub fn revoke(&self, line: &str) -> String {
        let revoked = self.post("/v1/revocations", json!({ "public_key": line, "force": true }));
        revoked.expect(201)["id"].as_str().unwrap().to_owned()
    }

    pub fn join_token(&self, cluster: &str, terms: Value) -> String {
        let made = self.post(&format!("/v1/clusters/{cluster}/join-tokens"), terms);
        made.expect(201)["token"].as_str().unwrap().to_owned()
    }

    /// `keyvouch` as the admin, with a home directory of its own.
    pub fn command(&self) -> Command {
        let mut command = bare_command(&self.directory);
        command.env("KEYVOUCH_URL", &self.url).env("KEYVOUCH_TOKEN", &self.token);
        command.env("KEYVOUCH_CA", self.data_dir().join("ca.pem"));
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Ran {
        self.command().args(arguments).run()
    }
}

/// `keyvouch` with nothing in its environment but `PATH` and this home directory.
pub fn bare_command(home: &TempDir) -> Command {
    let mut command = Command::new(binary("keyvouch"));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path());
    command
}

fn client(data: &Path) -> Client {
    let ca = reqwest::Certificate::from_pem(&fs::read(data.join("ca.pem")).unwrap()).unwrap();
    let http = Client::builder().tls_certs_only([ca]).no_proxy().timeout(None);
    http.pool_idle_timeout(std::time::Duration::from_secs(2)).build().unwrap()
}

fn launch(directory: &TempDir, listen: &str, arguments: &[String]) -> Daemon {
    let data = directory.path().join("data");
    let _ = fs::remove_file(data.join("url"));
    let mut command = bare_command(directory);
    command.args(["serve", "--listen", listen, "--data-dir"]).arg(&data).args(arguments);
    let mut daemon = Daemon::start(&mut command, &directory.path().join("log"));
    eventually("the service listens", || {
        assert!(daemon.is_running(), "the service did not start");
        data.join("url").exists()
    });
    daemon
}
