//! Falls back to the last good settings, so that a typo in the config file locks nobody out.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use keylist::VerifyingKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::{Config, DEFAULT_STATE_DIR, line_of};
use crate::state::StateDir;

/// A copy of the last good settings, in the state directory.
pub const FILE: &str = "last-good.toml";
/// The extension of a file beside the config, with root's last good settings.
pub const ROOTS: &str = "good";
const MAX_LINES: usize = 200;
const MAX_BAD_LINES: usize = 10;

/// What only root's own files may say. The copy belongs to another user, who must not choose the
/// paths that root uses, nor bring back a pin that root has replaced.
#[derive(Default, Serialize, Deserialize)]
pub struct RootsSettings {
    pub root_key: Option<VerifyingKey>,
    pub state_dir: Option<PathBuf>,
    pub run_dir: Option<PathBuf>,
    pub sshd_config: Option<PathBuf>,
}

impl Config {
    /// Reads the file. If it has an error, returns the last good settings, with `fault` set.
    pub fn load(path: &Path) -> Result<Self> {
        let read = Self::read(path);
        let error = match read.as_ref().map(|config| config.state_dir.as_ref()) {
            Ok(Some(folder)) if !folder.is_dir() => {
                format!("fix {}: `state_dir` names no folder", path.display())
            }
            Ok(_) => return read,
            Err(error) => format!("{error:#}"),
        };
        let fault = Some(format!("using the last good settings; {error}"));
        last_good(path).map_or(read, |config| Ok(Self { fault, ..config }))
    }
}

fn last_good(path: &Path) -> Option<Config> {
    let bytes = match fs::read(path) {
        // Deleting the file is no typo.
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        read => read.unwrap_or_default(),
    };
    let text = String::from_utf8_lossy(&bytes);
    let kept = fs::read_to_string(path.with_added_extension(ROOTS)).unwrap_or_default();
    let [now, kept]: [RootsSettings; 2] =
        [&*text, &kept].map(|text| without_bad_lines(text).unwrap_or_default());
    let choose = |now: Option<PathBuf>, kept| now.filter(|path| path.is_absolute()).or(kept);
    let state_dir = choose(now.state_dir.filter(|folder| folder.is_dir()), kept.state_dir);
    let folder = state_dir.as_deref().unwrap_or(DEFAULT_STATE_DIR.as_ref());
    let copy = StateDir::as_owner(folder, |state| Config::read(&state.path(FILE))).ok();
    let copy =
        copy.filter(|copy| now.root_key.or(kept.root_key).is_none_or(|key| key == copy.root_key));
    // A node has no copy until its first refresh.
    let mut config = copy.or_else(|| without_bad_settings(&text))?;
    folder.is_dir().then_some(())?;
    config.state_dir = state_dir.clone();
    config.run_dir = choose(now.run_dir, kept.run_dir);
    config.sshd_config = choose(now.sshd_config, kept.sshd_config);
    config.checked().ok()
}

/// The settings in `text`, without its bad lines and without one whose value is not allowed.
fn without_bad_settings(text: &str) -> Option<Config> {
    let lines = Vec::from_iter(text.lines().take(MAX_LINES));
    let without = |at: usize| [&lines[..at], lines.get(at + 1..).unwrap_or_default()].concat();
    let parse = |lines: Vec<&str>| without_bad_lines::<Config>(&lines.join("\n"))?.checked().ok();
    (0..=lines.len()).rev().map(without).find_map(parse)
}

/// Parses `text`, leaving out each line that has an error.
fn without_bad_lines<T: DeserializeOwned>(text: &str) -> Option<T> {
    let mut lines = Vec::from_iter(text.lines());
    for _ in 0..MAX_BAD_LINES {
        let text = lines.join("\n");
        match toml::from_str(&text) {
            Ok(settings) => return Some(settings),
            Err(error) => {
                let line = line_of(&error, &text);
                (line < lines.len()).then(|| lines.remove(line))?;
            }
        }
    }
    None
}
