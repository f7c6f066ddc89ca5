//! Creates what sshd's configuration will refer to: the `keyvouch` user, and a state directory with
//! a KRL. `uninstall` keeps them, as a package would: they admit nobody, and hold the enrolment.

use std::fs;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use keyvouch_lookup::state::StateDir;
use nix::unistd::geteuid;

use super::edit::SystemRoot;
use super::templates::{SYSUSERS, Templates};
use crate::local_node::LocalNode;
use crate::program::{find, tool};
use crate::state::krl;
use crate::users;
use crate::users::COMMAND_USER;

pub fn ids(root: &SystemRoot) -> Option<(u32, u32)> {
    if root.is_live() {
        return users::named(COMMAND_USER).map(|user| (user.uid.as_raw(), user.gid.as_raw()));
    }
    let passwd = fs::read_to_string(root.at("/etc/passwd").ok()?).ok()?;
    let line = passwd.lines().find(|line| line.split(':').next() == Some(COMMAND_USER))?;
    let mut ids = line.split(':').skip(2).map(|id| id.parse().ok());
    Some((ids.next()??, ids.next()??))
}

pub fn add_user(root: &SystemRoot, templates: &Templates) -> Result<()> {
    let home = templates.fill(keyvouch_lookup::config::DEFAULT_STATE_DIR);
    let prefix = root.0.to_string_lossy();
    let under = |flag| if root.is_live() { Vec::new() } else { vec![flag, &*prefix] };
    let line = templates.lines(SYSUSERS).concat();
    let (name, arguments) = if find("systemd-sysusers").is_some() {
        ("systemd-sysusers", [under("--root"), vec!["--inline", &line]].concat())
    } else if find("useradd").is_some() || !root.is_live() {
        let account = vec!["-r", "-U", "-M", "-d", &home, "-s", "/sbin/nologin", COMMAND_USER];
        ("useradd", [under("--prefix"), account].concat())
    } else {
        ("adduser", vec!["-S", "-D", "-H", "-h", &home, "-s", "/sbin/nologin", COMMAND_USER])
    };
    tool(name, &arguments)?;
    ids(root).map(drop).with_context(|| format!("`{name}` made no user {COMMAND_USER}"))
}

pub fn has_valid_krl(state_dir: &Path) -> bool {
    fs::read(state_dir.join(krl::FILE)).is_ok_and(|bytes| keylist::krl::is_complete(&bytes))
}

pub fn is_state_ready(local: &LocalNode, root: &SystemRoot) -> Result<bool> {
    let path = root.at(local.state_dir())?;
    let owner = fs::metadata(&path).ok().map(|found| found.uid());
    Ok(owner == ids(root).map(|(uid, _)| uid) && has_valid_krl(&path))
}

pub fn make_state(local: &LocalNode, root: &SystemRoot) -> Result<()> {
    let path = root.at(local.state_dir())?;
    let mut cache = None;
    if root.is_live() {
        make_state_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        cache = local.cache().ok();
    } else {
        path.parent().map(fs::create_dir_all).transpose()?;
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    }
    StateDir::as_owner(&path, |state| krl::repair(&state, &state.lock()?, cache.as_mut()))?;

    // Root still owns the directory if the node enrolled before the `keyvouch` user existed.
    let ids = ids(root).context("the user is gone")?;
    let found = fs::metadata(&path)?;
    if found.uid() != ids.0 {
        let mut names = fs::read_dir(&path)?.flatten().map(|entry| entry.file_name());
        let is_home = names.any(|name| name.as_encoded_bytes().starts_with(b"."));
        ensure!(
            found.uid() == 0 && found.mode() & 0o077 == 0 && !is_home,
            "{0} does not look like keyvouch's alone; if it is, run `chown -R {COMMAND_USER}: {0}`",
            path.display()
        );
        StateDir::as_owner(&path, |state| {
            let _lock = state.lock()?;
            Ok(chown_tree(&path.canonicalize()?, ids)?)
        })?;
    }
    Ok(())
}

/// Changes the owner of a whole tree. The top directory comes last, so that the new owner cannot
/// add a symlink during the walk.
fn chown_tree(path: &Path, (uid, gid): (u32, u32)) -> std::io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        for entry in fs::read_dir(path)? {
            chown_tree(&entry?.path(), (uid, gid))?;
        }
    }
    lchown(path, Some(uid), Some(gid))
}

/// Creates the state directory with mode 0700, or other users could hold its lock. An empty
/// directory that root owns is given to the `keyvouch` user, if that user exists.
pub fn make_state_dir(path: &Path) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    if fs::read_dir(path)?.next().is_some() {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    if geteuid().is_root()
        && fs::metadata(path)?.uid() == 0
        && let Some(user) = users::named(COMMAND_USER)
    {
        std::os::unix::fs::chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    }
    Ok(())
}
