//! Records of open connections. Only root may write them, since they name the processes to signal.

use std::fs;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use keylist::protocol::LoginEvent;
use keyvouch_lookup::clock::ClockReading;
use keyvouch_lookup::config::Config;
use keyvouch_lookup::state::StateDir;
use serde::{Deserialize, Serialize};

use super::process::ProcessIdentity;
use super::spool;

#[derive(Serialize, Deserialize)]
pub struct Connection {
    pub monitor: ProcessIdentity,
    pub opened: ClockReading,
    /// One event for each key that authenticated the connection.
    pub logins: Vec<LoginEvent>,
    /// Whether the enforcer has seen that it rests on an approval.
    #[serde(default)]
    pub is_approved: bool,
}

pub struct ConnectionRecords(PathBuf);

impl ConnectionRecords {
    /// Opens or creates the records' directory. Fails if another user could write to it.
    pub fn open(config: &Config) -> Result<Self> {
        let path = config.run_dir().join("connections");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.with_context(|| format!("cannot make {}; run as root", path.display()))?;
        for path in [config.run_dir(), &path] {
            let found = fs::symlink_metadata(path)?;
            let is_own =
                found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
            ensure!(is_own, "others can write {}; make it root's, with mode 0700", path.display());
        }
        Ok(Self(path))
    }

    pub fn all(&self) -> Vec<Connection> {
        let names =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| self.get(name.to_str()?.parse().ok()?)).collect()
    }

    pub fn get(&self, monitor: u32) -> Option<Connection> {
        serde_json::from_slice(&fs::read(self.0.join(monitor.to_string())).ok()?).ok()
    }

    /// Writes the connection's record without flushing it: a login may be waiting, and records are
    /// useless after a reboot.
    pub fn put(&self, connection: &Connection) -> Result<()> {
        let path = self.0.join(connection.monitor.id.to_string());
        // Use a temporary file per process, since the PAM hook and the enforcer may both write.
        let temporary = path.with_extension(std::process::id().to_string());
        let json = serde_json::to_vec(connection)?;
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary);
        let written = file.and_then(|mut file| file.write_all(&json));
        written.and_then(|()| fs::rename(&temporary, &path)).with_context(|| {
            let _ = fs::remove_file(&temporary);
            format!("cannot write {}", path.display())
        })
    }

    /// Queues an end event for each of the connection's logins, and deletes its record.
    pub fn close(&self, config: &Config, connection: Connection) -> Result<()> {
        let lasted = connection.opened.age().unwrap_or_default();
        let ended =
            |login: LoginEvent| LoginEvent { ended_at: Some(login.started_at + lasted), ..login };
        let _ = fs::remove_file(self.0.join(connection.monitor.id.to_string()));
        StateDir::as_owner(config.state_dir(), |state| {
            connection.logins.into_iter().for_each(|login| spool::add(&state, &ended(login)));
            Ok(())
        })
    }

    /// The directory's modification time, which changes when a record is added or removed.
    pub fn modified(&self) -> Option<std::time::SystemTime> {
        fs::metadata(&self.0).ok()?.modified().ok()
    }
}
