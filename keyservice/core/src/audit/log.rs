//! `serve --audit-log`: keeping an export of the audit trail current in a file.
//!
//! The file is also a witness. If it has records that the database lacks, every cluster halts, and
//! the file goes on with the database's history, so that it holds both.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write as _};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use keylist::head::Record;
use keyvouch_api::Cursor;
use keyvouch_api::audit::{AuditFilter, AuditRecord, resume_export};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::log_progress::{PERIOD, State};
use super::sql::Entry;
use crate::auth::Actor;
use crate::db::Window;
use crate::node_protocol::rollback::Seen;
use crate::service::Service;

pub struct AuditLog {
    path: PathBuf,
    file: Arc<File>,
    last: Option<Record>,
    length: u64,
}

impl AuditLog {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file =
                File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            file.try_lock()
                .map_err(|_| anyhow!("another process writes to it; give each replica its own"))?;
            let mut log = Self { path: path.into(), file: file.into(), last: None, length: 0 };
            log.read_end()?;
            ensure!(
                log.last.is_some() || log.file.metadata()?.len() == 0,
                "it is not an audit export; name a new file"
            );
            Ok(log)
        };
        open().with_context(|| format!("cannot use the audit log {}", path.display()))
    }

    fn read_end(&mut self) -> Result<()> {
        (&*self.file).rewind()?;
        self.last = resume_export(&*self.file, &self.file)?.map(|last| Entry::from(last).record());
        self.length = self.file.metadata()?.len();
        Ok(())
    }

    /// Starts anew if the file was deleted, moved or cut, as a rotation of logs does.
    fn follow_path(&mut self) -> Result<()> {
        let own = self.file.metadata()?;
        let is_own =
            |found: std::fs::Metadata| (found.dev(), found.ino()) == (own.dev(), own.ino());
        if !self.path.metadata().is_ok_and(is_own) {
            *self = Self::open(&self.path)?;
        } else if own.len() != self.length {
            self.read_end()?;
        }
        Ok(())
    }

    /// Appends new records until `stop`, and once more then.
    pub async fn keep(mut self, service: &Service, stop: impl Future<Output = ()>) {
        let progress = &service.audit_log;
        let mut stop = std::pin::pin!(stop);
        let mut is_last = false;
        loop {
            let was_failing = progress.is_failing();
            let mut written = self.follow_path();
            // While the database is down, there is nothing to add.
            if written.is_ok() && service.catch_up().await.is_ok() {
                written = self.catch_up(service).await;
            }
            if let (Err(error), false) = (&written, was_failing) {
                tracing::error!("cannot write the audit log {}: {error:#}", self.path.display());
            }
            let written =
                written.map(|()| State::WrittenUpTo(self.last.map_or(0, |last| last.seq)));
            progress.state.send_replace(Some(written.unwrap_or(State::Failing)));
            if is_last {
                return;
            }
            tokio::select! {
                _ = timeout(PERIOD, progress.is_due.notified()) => {}
                () = &mut stop => is_last = true,
            }
        }
    }

    /// Halts every cluster if the file is ahead of the database. Call it before serving nodes.
    pub async fn check(&mut self, service: &Service) -> Result<()> {
        let mut db = service.store.read().await?;
        let Some(last) = self.last else { return Ok(()) };
        if db.is_in_trail(last).await? != Some(false) {
            return Ok(());
        }
        (&*self.file).rewind()?;
        let mut records = Vec::new();
        for line in BufReader::new(&*self.file).lines() {
            let record = serde_json::from_str::<AuditRecord>(&line?).ok();
            records.extend(
                record.map(|record| (record.at, record.seal, Entry::from(record).record())),
            );
        }
        let (at, seal, _) = *records.last().context("it was emptied")?;
        let mut shared = None;
        while let (None, Some((.., record))) = (shared, records.pop()) {
            shared = (db.is_in_trail(record).await? != Some(false)).then_some(record);
        }
        let is_own =
            shared.is_some() || seal == Some(service.keyring().seal(&last.hash.to_string()));
        ensure!(is_own, "{} is another service's audit log; name a new file", self.path.display());
        let clusters =
            if at < db.settled_at().await? { Vec::new() } else { db.all_clusters().await? };
        drop(db);
        for cluster in clusters {
            let seen = Seen { record: Some(last), ..Seen::of_row(&cluster, at) };
            let halted = service.halt(Actor::named("audit-log", None), &seen).await?;
            halted.into_iter().for_each(|row| service.fleet.clusters.publish(row));
        }
        self.last = shared;
        Ok(())
    }

    async fn catch_up(&mut self, service: &Service) -> Result<()> {
        self.check(service).await?;
        loop {
            let window = Window { limit: 200, after: self.last.map(|last| Cursor::from(last.seq)) };
            let page =
                service.store.read().await?.audit(None, &AuditFilter::default(), window).await?;
            let Some(last) = page.items.last().map(Entry::record) else { return Ok(()) };
            let (mut text, keyring) = (Vec::new(), service.keyring());
            for entry in page.items {
                serde_json::to_writer(&mut text, &entry.exported(&keyring))?;
                text.push(b'\n');
            }
            let (file, length) = (self.file.clone(), text.len() as u64);
            spawn_blocking(move || (&*file).write_all(&text).and_then(|()| file.sync_data()))
                .await??;
            (self.last, self.length) = (Some(last), self.length + length);
            if page.next.is_none() {
                return Ok(());
            }
        }
    }
}
