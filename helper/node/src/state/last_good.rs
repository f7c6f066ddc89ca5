//! Keeps settings that were read without an error, for the day that the config file has one.

use std::fs;
use std::path::Path;

use anyhow::Result;
use keyvouch_lookup::config::Config;
use keyvouch_lookup::last_good::{FILE, ROOTS, RootsSettings};
use keyvouch_lookup::state::{Lock, StateDir};

use super::replace;

pub fn keep(config: &Config, state: &StateDir, _: &Lock) -> Result<()> {
    update(config, &state.path(FILE), &toml::to_string(config)?, 0o600)
}

/// Notes the config's pin and paths beside it, so that the state directory is found even if the
/// config is wiped out. This takes the right to write the config's folder.
pub fn keep_roots(config: &Config, path: &Path) -> Result<()> {
    let Config { state_dir, run_dir, sshd_config, .. } = config.clone();
    let paths = RootsSettings { root_key: Some(config.root_key), state_dir, run_dir, sshd_config };
    update(config, &path.with_added_extension(ROOTS), &toml::to_string(&paths)?, 0o644)
}

fn update(config: &Config, file: &Path, text: &str, mode: u32) -> Result<()> {
    if config.fault.is_some() || fs::read(file).unwrap_or_default() == text.as_bytes() {
        return Ok(());
    }
    replace(file, text.as_bytes(), mode)
}
