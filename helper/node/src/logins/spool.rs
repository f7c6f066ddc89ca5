//! A bounded queue of login events to upload to the service, with one file per event.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::Result;
use keylist::limits;
use keylist::protocol::{LoginEvent, LoginsRequest};
use keyvouch_lookup::clock::uptime;
use keyvouch_lookup::state::StateDir;
use rustix::fs::{FallocateFlags, fallocate};

use crate::service::ServiceClient;

const FOLDER: &str = "spool";
/// This file grows by one byte for each dropped event, so that counting needs no lock.
const DROPPED: &str = "spool-dropped";
const MAX_EVENTS: usize = 5000;

/// Adds an event, or counts it as dropped. Nothing is flushed, since a login is waiting.
pub fn add(state: &StateDir, event: &LoginEvent) {
    let write = || {
        let folder = state.folder(FOLDER)?;
        if fs::read_dir(&folder)?.count() >= MAX_EVENTS {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let at = event.ended_at.unwrap_or(event.started_at).unix_ms();
        let path =
            folder.join(format!("{at:015}-{}-{}", event.id, u8::from(event.ended_at.is_some())));
        let temporary = path.with_extension("new");
        let written = fs::write(&temporary, serde_json::to_vec(event)?);
        written
            .and_then(|()| fs::rename(&temporary, path))
            .inspect_err(|_| _ = fs::remove_file(&temporary))
    };
    if write().is_err() {
        count_drop(state);
    }
}

fn counter(state: &StateDir) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(state.path(DROPPED))
}

fn count_drop(state: &StateDir) {
    let _ = counter(state).and_then(|mut file| file.write_all(b"."));
}

pub fn dropped(state: &StateDir) -> u64 {
    fs::metadata(state.path(DROPPED)).map_or(0, |file| file.len())
}

fn files(state: &StateDir) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(state.path(FOLDER)).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_none())
}

pub fn waiting(state: &StateDir) -> usize {
    files(state).count()
}

pub fn is_empty(state: &StateDir) -> bool {
    files(state).next().is_none()
}

/// Uploads all events, oldest first, and deletes each once the service has it. An event that is
/// sent twice counts once.
pub async fn upload(state: &StateDir, service: &ServiceClient) -> Result<()> {
    // Reserve space now, so that drops can still be counted when the disk is full.
    let _ = counter(state)
        .map(|file| fallocate(file, FallocateFlags::KEEP_SIZE, dropped(state), 16 * 1024));
    let mut files: Vec<_> = files(state).collect();
    files.sort();
    let mut rest = &files[..];
    loop {
        let batch;
        (batch, rest) = rest.split_at(rest.len().min(limits::LOGIN_EVENTS));
        let events = batch.iter().filter_map(|path| {
            let event = fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok());
            // Count an unreadable file as dropped (a power cut damaged it), unless another upload
            // has just deleted it.
            if event.is_none() && fs::remove_file(path).is_ok() {
                count_drop(state);
            }
            event
        });
        let events = events.collect();
        // Send the uptime only with the last batch. It makes the service close all logins from
        // earlier boots, whose real end events may still be queued.
        let uptime_ms = uptime().as_millis().try_into().ok().filter(|_| rest.is_empty());
        service
            .call::<()>("logins", &LoginsRequest { events, dropped: dropped(state), uptime_ms })
            .await?;
        batch.iter().for_each(|path| _ = fs::remove_file(path));
        if rest.is_empty() {
            return Ok(());
        }
    }
}
