//! Adapts a node to SELinux. The state directory needs a label, or sshd cannot read the KRL and
//! refuses every key. Lookups must also stay off the network, which SELinux denies them.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use keylist::Digest;
use keyvouch_lookup::config::DEFAULT_STATE_DIR;
use keyvouch_lookup::state::StateDir;
use serde::{Deserialize, Serialize};

use super::block::BlockPosition;
use super::edit::{Content, FileEdit, SystemRoot};
use super::templates::{POLICY, Templates};
use crate::local_node::LocalNode;
use crate::program::{find, tool};
use crate::state::{Saved, krl};

pub const TYPE: &str = "var_auth_t";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Off,
    Permissive,
    Enforcing,
}

/// SELinux's mode. A system that is permissive only until its next boot counts as enforcing.
pub fn mode(root: &SystemRoot) -> Mode {
    let read = |path| root.at(path).ok().and_then(|path| fs::read_to_string(path).ok());
    let config = read("/etc/selinux/config").unwrap_or_default();
    let at_boot = config.lines().any(|line| line.trim() == "SELINUX=enforcing");
    match read("/sys/fs/selinux/enforce").as_deref().map(str::trim) {
        None if root.is_live() || !at_boot => Mode::Off,
        Some("0") if !at_boot => Mode::Permissive,
        _ => Mode::Enforcing,
    }
}

/// The edit that sets `agent_only = true`, if SELinux is enforcing and the config leaves it unset.
pub fn agent_only(local: &LocalNode, root: &SystemRoot) -> Option<FileEdit> {
    let is_unset = local.config.as_ref().is_some_and(|config| config.agent_only.is_none());
    let setting = Content::Block(BlockPosition::Top, Some("agent_only = true\n".into()));
    (is_unset && mode(root) == Mode::Enforcing).then(|| FileEdit::new(&local.config_path, setting))
}

pub fn is_labelled(state_dir: &Path) -> bool {
    [state_dir, &state_dir.join(krl::FILE)].into_iter().all(|path| {
        let mut label = [0; 256];
        let length = rustix::fs::getxattr(path, "security.selinux", &mut label[..]).unwrap_or(0);
        String::from_utf8_lossy(&label[..length]).split([':', '\0']).nth(2) == Some(TYPE)
    })
}

/// Whether the state directory has its label, and this release's policy module is loaded.
pub fn is_ready(root: &SystemRoot, state_dir: &Path) -> Result<bool> {
    let is_loaded = || {
        let loaded = StateDir::as_owner(state_dir, |state| Ok(state.read_json(LoadedModule::FILE)));
        loaded.is_ok_and(|loaded| loaded == Some(LoadedModule::current()))
    };
    let can_load = root.is_live() && find("semodule").is_some();
    Ok(is_labelled(&root.at(state_dir)?) && (!can_load || is_loaded()))
}

/// The digest of the template of the module that was last loaded.
#[derive(PartialEq, Serialize, Deserialize)]
struct LoadedModule(Digest);

impl Saved for LoadedModule {
    const FILE: &str = "selinux-module";
}

impl LoadedModule {
    fn current() -> Self {
        Self(Digest::of(POLICY))
    }
}

/// Loads the policy module, which labels the state directory; a relabelling would undo `chcon`. If
/// there is no `semodule`, `semanage` adds just the label.
pub fn label(state_dir: &Path, templates: &Templates) -> Result<()> {
    let folder = templates.fill(DEFAULT_STATE_DIR);
    if find("semodule").is_some() {
        let path = "/run/keyvouch.cil";
        fs::write(path, templates.fill(POLICY))?;
        let loaded = tool("semodule", &["-i", path]);
        let _ = fs::remove_file(path);
        loaded?;
        StateDir::as_owner(state_dir, |state| {
            LoadedModule::current().save(&state, &state.lock()?)
        })?;
    } else {
        let pattern = format!("{}(/.*)?", folder.replace('.', "\\."));
        let rule = |verb| tool("semanage", &["fcontext", verb, "-t", TYPE, &pattern]);
        rule("-a").or_else(|error| rule("-m").map_err(|_| error))?;
    }
    tool("restorecon", &["-R", &folder])?;
    ensure!(is_labelled(state_dir), "{folder} is not labelled {TYPE} even after `restorecon`");
    Ok(())
}
