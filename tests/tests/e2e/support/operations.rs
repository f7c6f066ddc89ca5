//! Nodes that always ask the service, metrics, and backups.

use std::fs;

use keyvouch_tests::{Key, Node, Postgres, Ran, Run, Service, bare_command, scratch};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const KEYS: &str = "/v1/clusters/prod/keys";

/// Settings under which every lookup asks the service.
pub fn always_asking() -> Value {
    json!({ "refresh_after": "0s" })
}

/// A node of `prod` with a long timeout, so that lookups do not time out under load.
pub fn node_of(service: &Service, name: &str) -> Node {
    let node = Node::enrolled(service, name);
    node.set("timeout", "60s");
    node
}

pub fn admits<const N: usize>(node: &Node, numbers: [usize; N]) -> [bool; N] {
    numbers.map(|number| node.admits(&Key::numbered(number)))
}

/// Runs each line as the admin's `keyvouch`, and asserts that it succeeds.
#[track_caller]
pub fn does(service: &Service, lines: &str) {
    for line in lines.lines().filter(|line| !line.trim().is_empty()) {
        service.cli(&Vec::from_iter(line.split_whitespace())).ok();
    }
}

/// One field of each item of a listing.
#[track_caller]
pub fn listed(service: &Service, path: &str, field: &str) -> Vec<Value> {
    let listing = service.get(path).expect(200);
    listing["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// The value of the series with this name and these labels, after `keyvouch_`.
pub fn metric(service: &Service, series: &str) -> Option<f64> {
    let start = format!("keyvouch_{series} ");
    metrics(service).lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

pub fn metrics(service: &Service) -> String {
    service.http().get(format!("{}/metrics", service.url)).send().unwrap().text().unwrap()
}

/// Runs `serve` on `data` in this directory. It is expected to fail.
pub fn serve(directory: &TempDir, arguments: &[&str]) -> Ran {
    let mut command = bare_command(directory);
    command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]);
    command.arg(directory.path().join("data")).args(arguments).run()
}

/// Appends a record of `prod` with the right hash, as anyone can who holds the export.
pub fn forge(export: &str, action: &str, detail: &Value) -> String {
    let mut record: Value = serde_json::from_str(export.lines().last().unwrap()).unwrap();
    let previous: keylist::Digest = record["hash"].as_str().unwrap().parse().unwrap();
    record["seq"] = (record["seq"].as_i64().unwrap() + 1).into();
    (record["action"], record["cluster"], record["detail"]) =
        (action.into(), "prod".into(), detail.clone());
    let head = Value::from_iter(
        ["seq", "at", "actor", "address", "action", "cluster"].map(|name| record[name].clone()),
    );
    record["hash"] = previous.then(format!("{head}{detail}")).to_string().into();
    format!("{export}{record}\n")
}

/// A folder for backups and audit exports, which outlives the service.
pub struct Safe(TempDir);

impl Safe {
    pub fn new() -> Self {
        Self(scratch())
    }

    /// A new folder with a fresh backup of the service, named `backup`.
    pub fn with_backup_of(service: &Service) -> Self {
        let safe = Self::new();
        service.on_host(&["backup", &safe.path("backup")]).ok();
        safe
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes a file. Returns its path.
    pub fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// Exports the audit trail to `export`. Returns its path.
    pub fn export(&self, service: &Service) -> String {
        self.write("export", &service.cli(&["audit", "list", "-o", "jsonl"]).ok())
    }

    /// Replaces the service with a restore of `backup` and a fresh export, on the test's engine.
    #[track_caller]
    pub fn replay(&self, lost: Service) -> (Service, String) {
        let export = self.export(&lost);
        self.replace_from(lost, &export)
    }

    #[track_caller]
    pub fn replace_from(&self, lost: Service, export: &str) -> (Service, String) {
        let database = Postgres::default_database();
        let engine = database.iter().flat_map(|url| ["--database", url]);
        self.replace(lost, &Vec::from_iter(engine.chain(["--replay", export])))
    }

    /// Restores `backup` to `data` in the directory.
    pub fn restore(&self, directory: &TempDir, arguments: &[&str]) -> Ran {
        let mut command = bare_command(directory);
        command.args(["restore", &self.path("backup"), "--data-dir"]);
        command.arg(directory.path().join("data")).args(arguments).run()
    }

    /// Replaces the service with a restore of `backup`. Also returns the output of `restore`.
    #[track_caller]
    pub fn replace(&self, lost: Service, arguments: &[&str]) -> (Service, String) {
        let (address, directory) = (lost.address().to_owned(), scratch());
        let ran = self.restore(&directory, arguments);
        let said = ran.stderr.clone() + &ran.ok();
        drop(lost);
        (Service::at(&address, directory, &[]), said)
    }
}
