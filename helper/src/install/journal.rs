//! The undo log. Each entry is written before its change is made. Rolling back a failure, ending an
//! unconfirmed trial, recovering from a kill or reboot, and `uninstall` all work the same way: they
//! undo the uncommitted entries in reverse order.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::Span;
use serde::{Deserialize, Serialize};

use super::edit::{Content, Edit, SystemRoot};
use super::services;
use crate::clock::Stamp;
use crate::state::replace;

/// The journal is not in the state directory, whose owner could use it to make root write any file.
const FOLDER: &str = "/etc/keyvouch";
const FILE: &str = "/etc/keyvouch/install.json";
const LOCK: &str = "/run/keyvouch-install.lock";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    Edit(Edit),
    /// Reloads the sshd with this config. It precedes the edits, so a rollback runs it last.
    ReloadSshd(PathBuf),
    ReloadSystemd,
    Stop(Vec<String>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub entries: Vec<Undo>,
    /// The number of committed entries. They belong to finished installs and are not rolled back.
    pub settled: usize,
    pub trial: Option<Trial>,
}

/// An install that is undone unless it is confirmed in time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub began: Stamp,
    pub uptime: Duration,
    pub length: Span,
}

impl Record {
    pub fn load(root: &SystemRoot) -> Result<Self> {
        let path = root.at(FILE)?;
        let record = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(anyhow::Error::from).and_then(|b| Ok(serde_json::from_slice(&b)?)),
        };
        record.with_context(|| format!("cannot read {}, the record of install", path.display()))
    }

    /// The configuration of the sshd that was wired.
    pub fn sshd_config(&self) -> Option<&Path> {
        self.entries.iter().rev().find_map(|undo| match undo {
            Undo::ReloadSshd(config) => Some(config.as_path()),
            _ => None,
        })
    }

    pub fn is_committed(&self) -> bool {
        self.entries.len() <= self.settled
    }

    pub fn is_on_trial(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.began.is_within(trial.length))
    }
}

/// The record, together with the exclusive lock that is needed to change it.
pub struct Journal {
    pub record: Record,
    pub root: SystemRoot,
    _lock: File,
}

impl Journal {
    /// Takes the lock, waiting for any other install to end.
    pub fn open(root: &SystemRoot) -> Result<Self> {
        let lock = match root.is_live() {
            true => File::options().append(true).create(true).mode(0o600).open(LOCK),
            false => File::open(&root.0),
        };
        let lock = lock.and_then(|file| file.lock().map(|()| file));
        let _lock = lock.context("cannot take the installer's lock; run as root")?;
        Ok(Self { record: Record::load(root)?, root: root.clone(), _lock })
    }

    pub fn save(&self) -> Result<()> {
        let is_needed = !self.record.entries.is_empty();
        if !is_needed {
            Edit::new(FILE, Content::File(None)).apply(&self.root)?;
        }
        Edit::new(FOLDER, Content::Folder(is_needed)).apply(&self.root)?;
        if is_needed {
            replace(&self.root.at(FILE)?, &serde_json::to_vec_pretty(&self.record)?, 0o600)?;
        }
        Ok(())
    }

    pub fn push(&mut self, undo: Undo) -> Result<()> {
        self.record.entries.push(undo);
        self.save().inspect_err(|_| _ = self.record.entries.pop())
    }

    pub fn apply(&mut self, edit: &Edit) -> Result<()> {
        if let Some(folder) = edit.path.parent().filter(|folder| !self.root.has(folder)) {
            self.apply(&Edit::new(folder, Content::Folder(true)))?;
        }
        self.push(Undo::Edit(edit.inverse(&self.root)?))?;
        edit.apply(&self.root)
    }

    pub fn commit(&mut self) -> Result<()> {
        let before = std::mem::replace(&mut self.record.settled, self.record.entries.len());
        self.record.trial = None;
        self.save().inspect_err(|_| self.record.settled = before)
    }

    /// Undoes the uncommitted entries. It stops at the first failure, and resumes there next time.
    /// Failing to save progress (on a full disk) is ignored, since undoing twice is harmless.
    pub fn undo(&mut self) -> Result<()> {
        self.record.trial = None;
        while let Some(undo) = self.record.entries.last().filter(|_| !self.record.is_committed()) {
            let _ = self.save();
            match undo {
                Undo::Edit(edit) => edit.apply(&self.root)?,
                _ if !self.root.is_live() => {}
                Undo::ReloadSshd(config) => services::reload_sshd(config)?,
                Undo::ReloadSystemd => services::try_systemctl("daemon-reload", &[]),
                Undo::Stop(units) => services::try_systemctl("stop", units),
            }
            self.record.entries.pop();
        }
        self.save()
    }
}
