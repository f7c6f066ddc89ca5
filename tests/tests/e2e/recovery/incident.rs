//! A rollback of the service's whole disk.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Key, Node, Ran, Run, Service};
use serde_json::json;

/// A service whose whole data directory can be rolled back, and its one node.
pub struct Incident {
    pub service: Service,
    pub node: Node,
}

impl Incident {
    /// Keys 0 and 1 are granted, and then the snapshot is taken.
    pub fn begin() -> Self {
        Self::with(&[])
    }

    pub fn with(arguments: &[&str]) -> Self {
        let service = Service::on_sqlite(arguments).and_prod(json!({}));
        service.grant_numbered(0..2);
        let mut incident = Self { node: Node::enrolled(&service, "web-1"), service };
        incident.snapshot();
        incident
    }

    pub fn path(&self, name: &str) -> String {
        self.service.directory.path().join(name).to_str().unwrap().to_owned()
    }

    fn copy(&mut self, from: &str, to: &str) {
        self.service.stop();
        let _ = fs::remove_dir_all(self.path(to));
        Command::new("cp").args(["-a", &self.path(from), &self.path(to)]).run().ok();
        self.service.restart();
    }

    pub fn snapshot(&mut self) {
        self.copy("data", "snapshot");
    }

    pub fn export(&self) {
        fs::write(self.path("export"), self.service.cli(&["audit", "list", "-o", "jsonl"]).ok())
            .unwrap();
    }

    /// Exports the audit trail, and then restores the snapshot.
    pub fn roll_back(&mut self) {
        self.export();
        self.copy("snapshot", "data");
    }

    pub fn resume(&self, cluster: &str) -> Ran {
        self.service.cli(&["cluster", "resume", cluster, "--replay", &self.path("export")])
    }

    pub fn revoke_key_1(&self) -> String {
        let id = self.service.revoke(&Key::numbered(1));
        self.node.sync();
        id
    }

    pub fn rotate_signing_key(&mut self) {
        self.service.on_host(&["rotate", "signing-key"]).ok();
        self.service.restart();
    }

    #[track_caller]
    pub fn assert_key_1_alone_is_refused(&self) {
        self.node.sync();
        assert_eq!([0, 1].map(|number| self.node.admits(&Key::numbered(number))), [true, false]);
    }
}
