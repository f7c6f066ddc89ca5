//! The node's settings. They come only from a file, since sshd strips the environment.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use keylist::trust::Root;
use keylist::{Digest, Span, VerifyingKey};
use serde::{Deserialize, Serialize};

pub const DEFAULT_PATH: &str = "/etc/keyvouch/helper.toml";
pub const DEFAULT_RUN_DIR: &str = "/run/keyvouch";
pub const DEFAULT_STATE_DIR: &str = "/var/lib/keyvouch";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub urls: Vec<String>,
    pub root_version: u64,
    pub root_key: VerifyingKey,
    #[serde(default)]
    pub tls_pins: Vec<Digest>,
    /// Certificates that replace `tls_pins`, for a service behind a proxy that terminates TLS.
    pub ca_file: Option<PathBuf>,
    pub proxy: Option<String>,
    pub(crate) timeout: Option<Span>,
    pub state_dir: Option<PathBuf>,
    /// Where the root-owned records of open connections are kept.
    pub run_dir: Option<PathBuf>,
    pub sshd_config: Option<PathBuf>,
    /// If true, lookups never use the network, and rely on the agent to refresh the cache. SELinux
    /// needs this, since it denies network access to sshd's key command.
    pub agent_only: Option<bool>,
    /// If true, the node makes personal accounts, and an own-account grant opens no other.
    pub accounts: Option<bool>,
    /// What is wrong with the file, if these are the last good settings instead.
    #[serde(skip)]
    pub fault: Option<String>,
}

impl Config {
    pub fn new(urls: Vec<String>, pin: &Root) -> Self {
        Self {
            urls,
            root_version: pin.version,
            root_key: pin.key,
            tls_pins: pin.tls.clone(),
            ca_file: None,
            proxy: None,
            timeout: None,
            state_dir: None,
            run_dir: None,
            sshd_config: None,
            agent_only: None,
            accounts: None,
            fault: None,
        }
    }

    /// Reads the file as it is. [`Self::load`] also survives an error in it.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| {
            format!("cannot read {}, which `keyvouch-helper enroll` writes", path.display())
        })?;
        let config = toml::from_str::<Self>(&text)
            .map_err(|error| anyhow!("line {}: {}", line_of(&error, &text) + 1, error.message()));
        config.and_then(Self::checked).with_context(|| format!("fix {}", path.display()))
    }

    pub fn checked(self) -> Result<Self> {
        ensure!(!self.urls.is_empty(), "`urls` is empty; name the service");
        for url in &self.urls {
            ensure!(url.starts_with("https://"), "the URL {url} must begin with https://");
        }
        let plain = |proxy: &String| proxy.starts_with("http://");
        ensure!(self.proxy.iter().all(plain), "`proxy` must be http://HOST:PORT");
        ensure!(!self.timeout().is_zero(), "`timeout` must be 1s or more");
        let paths = [&self.state_dir, &self.run_dir, &self.ca_file, &self.sshd_config];
        for path in paths.into_iter().flatten() {
            ensure!(path.is_absolute(), "the path {} must begin with /", path.display());
        }
        Ok(self)
    }

    pub fn pin(&self) -> Root {
        let tls = self.tls_pins.clone();
        Root { version: self.root_version, key: self.root_key, tls, urls: Vec::new() }
    }

    /// The time limit for a whole lookup.
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(2), Duration::from)
    }

    pub fn manages_accounts(&self) -> bool {
        self.accounts == Some(true)
    }

    pub fn state_dir(&self) -> &Path {
        self.state_dir.as_deref().unwrap_or(Path::new(DEFAULT_STATE_DIR))
    }

    pub fn run_dir(&self) -> &Path {
        self.run_dir.as_deref().unwrap_or(Path::new(DEFAULT_RUN_DIR))
    }
}

/// The line of `text` that an error is about, counted from 0.
pub(crate) fn line_of(error: &toml::de::Error, text: &str) -> usize {
    let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
    before.matches('\n').count()
}
