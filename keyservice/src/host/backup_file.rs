//! The backup format, in JSON Lines: a header with the keys, the database in chunks, and a last
//! line with the hash chain of all the lines before it.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use atomic_write_file::unix::OpenOptionsExt as _;
use keylist::{Digest, Time};
use keyvouch_core::db::Db;
use keyvouch_core::db::dump::Chunk;
use keyvouch_core::signing::keyring::Keyring;
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct BackupHeader {
    pub keyvouch_backup: u32,
    pub made_at: Time,
    pub database_version: u64,
    /// The sequence number of the last audit record in the backup.
    pub records: i64,
    /// That record's hash. An older release does not write it.
    pub last_hash: Option<Digest>,
    pub keyring: Keyring,
    /// The root key in PEM, or `None` if it is kept offline.
    pub root_key: Option<String>,
    pub admin_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Trailer {
    end: Digest,
}

/// Writes the backup atomically, readable only by its owner.
pub async fn write(path: &Path, header: &BackupHeader, snapshot: &mut Db) -> Result<()> {
    let mut options = atomic_write_file::OpenOptions::new();
    let mut file = BufWriter::new(options.preserve_mode(false).mode(0o600).open(path)?);
    let mut hash = Digest::default();
    let mut line = |text: String| {
        hash = hash.then(&text);
        anyhow::Ok(writeln!(file, "{text}")?)
    };
    line(serde_json::to_string(header)?)?;
    snapshot.dump(header.database_version, |chunk| line(serde_json::to_string(chunk)?)).await?;
    writeln!(file, "{}", serde_json::to_string(&Trailer { end: hash })?)?;
    Ok(file.into_inner().map_err(|error| error.into_error())?.commit()?)
}

pub struct BackupReader {
    lines: std::io::Lines<BufReader<File>>,
    hash: Digest,
}

impl BackupReader {
    pub fn open(path: &Path) -> Result<(BackupHeader, Self)> {
        let mut lines = BufReader::new(File::open(path)?).lines();
        let first = lines.next().and_then(Result::ok).unwrap_or_default();
        let untyped: serde_json::Value = serde_json::from_str(&first).unwrap_or_default();
        let format = untyped["keyvouch_backup"].as_u64();
        let format = format.context("it is not a file that `keyvouch backup` wrote")?;
        ensure!(
            format == u64::from(FORMAT),
            "it has format {format}; restore it with a newer keyvouch"
        );
        let header = serde_json::from_str(&first)
            .ok()
            .context("its keys are damaged; use another backup")?;
        Ok((header, Self { lines, hash: Digest::default().then(first) }))
    }

    /// Returns the next chunk, or `None` once the whole file's hash has been verified.
    pub fn next(&mut self) -> Result<Option<Chunk>> {
        let line = self.lines.next().and_then(Result::ok).unwrap_or_default();
        if let Ok(chunk) = serde_json::from_str(&line) {
            self.hash = self.hash.then(line);
            return Ok(Some(chunk));
        }
        match serde_json::from_str(&line) {
            Ok(Trailer { end }) if end == self.hash => Ok(None),
            _ => bail!("it is truncated or damaged; use another backup"),
        }
    }
}
