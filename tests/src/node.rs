//! A node: the helper's config and state in a scratch directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::{Daemon, Ran, Run, Service, binary, scratch, user};

pub struct Node {
    pub directory: TempDir,
}

impl Node {
    /// Not enrolled.
    pub fn blank() -> Self {
        Self { directory: scratch() }
    }

    /// Enrolled in `prod`, with no labels.
    pub fn enrolled(service: &Service, name: &str) -> Self {
        let node = Self::blank();
        node.enroll(&[&service.url], &service.join_token("prod", json!({})), name).ok();
        node
    }

    /// Runs `enroll`, and then points the config at nothing outside the scratch directory.
    pub fn enroll(&self, arguments: &[&str], token: &str, name: &str) -> Ran {
        let mut command = self.command();
        command.arg("enroll").args(arguments).args([
            "--token",
            token,
            "--name",
            name,
            "--state-dir",
        ]);
        let ran = command.arg(self.state("")).run();
        if ran.succeeded() {
            self.set("run_dir", self.path("run").to_str().unwrap());
            self.set("sshd_config", self.path("sshd_config").to_str().unwrap());
        }
        ran
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn config(&self) -> PathBuf {
        self.path("etc/helper.toml")
    }

    /// A path in the state directory.
    pub fn state(&self, name: &str) -> PathBuf {
        self.path("state").join(name)
    }

    /// Changes one setting of the config.
    pub fn set(&self, name: &str, value: impl Into<toml::Value>) {
        let mut config: toml::Table = fs::read_to_string(self.config()).unwrap().parse().unwrap();
        config.insert(name.into(), value.into());
        fs::write(self.path("config.new"), config.to_string()).unwrap();
        fs::rename(self.path("config.new"), self.config()).unwrap();
    }

    /// `keyvouch-helper --config ...`, with an empty environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(binary("keyvouch-helper"));
        command.env_clear().arg("--config").arg(self.config());
        command
    }

    pub fn helper(&self, arguments: &[&str]) -> Ran {
        self.command().args(arguments).run()
    }

    pub fn sync(&self) {
        self.helper(&["sync"]).ok();
    }

    /// A lookup as sshd makes it, of a `TYPE BASE64` line. Asserts exit 0; stderr has the reason.
    pub fn look_up(&self, account: &str, line: &str) -> Ran {
        let ran = self.command().args(["keys", "--", account]).args(line.split_whitespace()).run();
        assert!(ran.succeeded(), "{ran:#?}");
        ran
    }

    /// Whether a lookup prints a line for the tests' account.
    pub fn admits(&self, line: &str) -> bool {
        !self.look_up(&user(), line).stdout.is_empty()
    }

    /// Starts `agent` or `enforce`.
    pub fn start(&self, daemon: &str) -> Daemon {
        Daemon::start(self.command().arg(daemon), &self.path(&format!("{daemon}.log")))
    }
}
