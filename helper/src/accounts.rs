//! This machine's accounts, and doing something with the rights of one.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{self, Group, User};

use crate::program;

/// The account that sshd runs the helper as.
pub const COMMAND_USER: &str = "keyvouch";

pub fn named(name: &str) -> Option<User> {
    User::from_name(name).ok().flatten()
}

/// A directory service seldom lists its accounts, so those with a folder in /home are asked for.
pub fn all() -> Vec<User> {
    let mut text =
        String::from_utf8_lossy(&fs::read("/etc/passwd").unwrap_or_default()).into_owned();
    if let Some(getent) = program::find("getent") {
        text += "\n";
        text += &program::succeed(Command::new(getent).arg("passwd")).unwrap_or_default();
    }
    let listed = text.lines().filter_map(|line| Some(line.split_once(':')?.0.to_owned()));
    let homes = fs::read_dir("/home").into_iter().flatten().flatten();
    let names = listed.chain(homes.filter_map(|home| home.file_name().into_string().ok()));
    names.collect::<BTreeSet<_>>().iter().filter_map(|name| named(name)).collect()
}

pub fn groups(user: &User) -> Vec<String> {
    let name = CString::new(user.name.as_str()).unwrap_or_default();
    let ids = unistd::getgrouplist(&name, user.gid).unwrap_or_default();
    ids.into_iter().filter_map(|id| Some(Group::from_gid(id).ok()??.name)).collect()
}

pub fn has_shell(user: &User) -> bool {
    !["nologin", "false"].iter().any(|name| user.shell.ends_with(name))
}

pub fn has_password(user: &User) -> bool {
    let shadow = fs::read_to_string("/etc/shadow").unwrap_or_default();
    shadow.lines().any(|line| line.starts_with(&format!("{}:$", user.name)))
}

/// The helper's hidden `as-user` command, in the environment that sshd gives a key command.
pub fn command_as(user: &User) -> Command {
    let mut command = program::own();
    command.env_clear().current_dir("/").args(["as-user", &format!("--account={}", user.name)]);
    command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    command.env("USER", &user.name).env("LOGNAME", &user.name).env("HOME", &user.dir);
    command
}

/// Root becomes the account for good; anyone else stays who they are.
pub fn assume(name: &str) -> Result<User> {
    let user = named(name).with_context(|| format!("there is no account {name}"))?;
    if unistd::geteuid().is_root() {
        unistd::initgroups(&CString::new(name)?, user.gid)
            .and_then(|()| unistd::setgid(user.gid))
            .and_then(|()| unistd::setuid(user.uid))
            .with_context(|| format!("cannot become {name}"))?;
    }
    Ok(user)
}
