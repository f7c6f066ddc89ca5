//! The undo log. Each entry is written before its change is made. Rolling back a failure, ending an
//! unconfirmed trial, recovering from a kill or reboot, and `uninstall` all work the same way: they
//! undo the uncommitted entries in reverse order.

use std::fs;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::Span;
use keyvouch_lookup::clock::ClockReading;
use serde::{Deserialize, Serialize};

use super::edit::{Content, FileEdit, SystemRoot};
use super::{opt_in, services};
use crate::accounts::manager::release;
use crate::local_node::LocalNode;
use crate::state::replace;

/// The journal is not in the state directory, whose owner could use it to make root write any file.
const FOLDER: &str = "/etc/keyvouch";
const FILE: &str = "/etc/keyvouch/install.json";
const LOCK: &str = "/run/keyvouch-install.lock";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    Edit(FileEdit),
    /// Reloads the sshd that uses this config file. It is logged before the edits to that config,
    /// so a rollback runs it after undoing them.
    ReloadSshd(PathBuf),
    ReloadSystemd,
    /// Deletes a file that was made with this text, unless someone has edited it since.
    RemoveCopy(PathBuf, String),
    Stop(Vec<String>),
    /// Turns `accounts` off in this config file, and takes away the sudo rules and groups.
    OptOut(PathBuf),
}

#[derive(Default, Serialize, Deserialize)]
pub struct UndoLog {
    pub entries: Vec<Undo>,
    /// The number of committed entries. They belong to finished installs and are not rolled back.
    #[serde(rename = "settled")]
    pub committed: usize,
    pub trial: Option<Trial>,
}

/// An install that is undone unless it is confirmed in time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub began: ClockReading,
    pub uptime: Duration,
    pub length: Span,
}

impl UndoLog {
    pub fn load(root: &SystemRoot) -> Result<Self> {
        let path = root.at(FILE)?;
        let log = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(anyhow::Error::from).and_then(|b| Ok(serde_json::from_slice(&b)?)),
        };
        log.with_context(|| format!("cannot read {}, the undo log of `install`", path.display()))
    }

    /// The path of the sshd_config that the latest install wired.
    pub fn sshd_config(&self) -> Option<&Path> {
        self.entries.iter().rev().find_map(|undo| match undo {
            Undo::ReloadSshd(config) => Some(config.as_path()),
            _ => None,
        })
    }

    pub fn is_committed(&self) -> bool {
        self.entries.len() <= self.committed
    }

    pub fn is_on_trial(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.began.is_within(trial.length))
    }
}

/// The undo log, together with the exclusive lock that is needed to change it.
pub struct Journal {
    pub log: UndoLog,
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
        Ok(Self { log: UndoLog::load(root)?, root: root.clone(), _lock })
    }

    pub fn save(&self) -> Result<()> {
        let is_needed = !self.log.entries.is_empty();
        if !is_needed {
            FileEdit::new(FILE, Content::File(None)).apply(&self.root)?;
        }
        FileEdit::new(FOLDER, Content::Folder(is_needed)).apply(&self.root)?;
        if is_needed {
            replace(&self.root.at(FILE)?, &serde_json::to_vec_pretty(&self.log)?, 0o600)?;
        }
        Ok(())
    }

    pub fn push(&mut self, undo: Undo) -> Result<()> {
        self.log.entries.push(undo);
        self.save().inspect_err(|_| _ = self.log.entries.pop())
    }

    pub fn apply(&mut self, edit: &FileEdit) -> Result<()> {
        self.add_parent(&edit.path)?;
        self.push(Undo::Edit(edit.inverse(&self.root)?))?;
        edit.apply(&self.root)
    }

    /// Makes a file that is the admin's to edit from then on.
    pub fn add_copy(&mut self, path: &Path, text: String) -> Result<()> {
        self.add_parent(path)?;
        self.push(Undo::RemoveCopy(path.into(), text.clone()))?;
        FileEdit::new(path, Content::File(Some(text))).apply(&self.root)
    }

    fn add_parent(&mut self, path: &Path) -> Result<()> {
        match path.parent().filter(|folder| !self.root.has(folder)) {
            Some(folder) => self.apply(&FileEdit::new(folder, Content::Folder(true))),
            None => Ok(()),
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        let before = std::mem::replace(&mut self.log.committed, self.log.entries.len());
        self.log.trial = None;
        self.save().inspect_err(|_| self.log.committed = before)
    }

    /// Undoes the uncommitted entries. It stops at the first failure, and resumes there next time.
    /// Failing to save progress (on a full disk) is ignored, since undoing twice is harmless.
    pub fn undo(&mut self) -> Result<()> {
        self.log.trial = None;
        while let Some(undo) = self.log.entries.last().filter(|_| !self.log.is_committed()) {
            let _ = self.save();
            match undo {
                Undo::Edit(edit) => edit.apply(&self.root)?,
                Undo::RemoveCopy(path, text) => {
                    if fs::read(self.root.at(path)?).is_ok_and(|now| now == text.as_bytes()) {
                        FileEdit::new(path, Content::File(None)).apply(&self.root)?;
                    }
                }
                Undo::OptOut(config) => {
                    opt_in::set(config, &self.root, false)?;
                    if self.root.is_live() {
                        release(
                            &LocalNode::load(config)
                                .unwrap_or_else(|_| LocalNode::new(config.clone(), None)),
                        )?;
                    }
                }
                _ if !self.root.is_live() => {}
                Undo::ReloadSshd(config) => services::reload_sshd(config)?,
                Undo::ReloadSystemd => services::try_systemctl("daemon-reload", &[]),
                Undo::Stop(units) => services::try_systemctl("stop", units),
            }
            self.log.entries.pop();
        }
        self.save()
    }
}
