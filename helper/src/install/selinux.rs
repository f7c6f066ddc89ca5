//! SELinux needs a label on the state directory, or sshd cannot read the KRL and refuses every key.
//! It also needs lookups to stay off the network.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::block::BlockPosition;
use super::edit::{Content, FileEdit, SystemRoot};
use super::templates::{POLICY, Templates};
use crate::local_node::LocalNode;
use crate::program::{find, tool};
use crate::state::krl;

pub const TYPE: &str = "var_auth_t";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Off,
    Permissive,
    Enforcing,
}

/// A policy that is permissive only until the next boot counts as enforcing.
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

/// The edit that turns `agent_only` on, if that is needed and the config does not say otherwise.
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

/// Adds a policy rule, because a label set with `chcon` would be lost at the next relabelling.
pub fn label(state_dir: &Path, templates: &Templates) -> Result<()> {
    let folder = templates.fill(crate::config::DEFAULT_STATE_DIR);
    if find("semanage").is_some() || find("semodule").is_none() {
        let pattern = format!("{}(/.*)?", folder.replace('.', "\\."));
        let rule = |verb| tool("semanage", &["fcontext", verb, "-t", TYPE, &pattern]);
        rule("-a").or_else(|error| rule("-m").map_err(|_| error))?;
    } else {
        let module = "/run/keyvouch.cil";
        fs::write(module, templates.fill(POLICY))?;
        let loaded = tool("semodule", &["-i", module]);
        let _ = fs::remove_file(module);
        loaded?;
    }
    tool("restorecon", &["-R", &folder])?;
    ensure!(is_labelled(state_dir), "{folder} is not labelled {TYPE} even after `restorecon`");
    Ok(())
}
