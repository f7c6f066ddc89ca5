//! Looks up this machine's accounts, and runs code as one of them.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd;
use nix::unistd::{Gid, Uid, User};

use crate::{nss, program};

/// The account that sshd runs the helper as.
pub const COMMAND_USER: &str = "keyvouch";

pub fn named(name: &str) -> Option<User> {
    nss::accounts(&[name]).ok()?.iter().find_map(|line| parse(line))
}

/// Lists all accounts. Directory services such as LDAP often cannot be enumerated, so the names of
/// the folders in /home are looked up too.
pub fn try_all() -> Result<Vec<User>> {
    let mut lines = nss::listed_accounts()?;
    let listed = by_name(&lines);
    let homes = fs::read_dir("/home").into_iter().flatten().flatten();
    let homes = homes.filter_map(|home| home.file_name().into_string().ok());
    lines.extend(nss::accounts(&Vec::from_iter(homes.filter(|name| !listed.contains_key(name))))?);
    Ok(by_name(&lines).into_values().collect())
}

/// Like [`try_all`], but falls back to the local accounts on an error.
pub fn all() -> Vec<User> {
    try_all().unwrap_or_else(|_| by_name(&nss::in_file("passwd")).into_values().collect())
}

/// The names of all accounts, unless NSS has a source that may not list its own.
pub fn complete_list() -> Option<Vec<String>> {
    let lines = nss::in_file("nsswitch.conf");
    let sources =
        lines.iter().find_map(|line| line.split('#').next()?.trim().strip_prefix("passwd:"));
    let is_local = |source: &str| ["files", "systemd", "altfiles", "usrfiles"].contains(&source);
    sources.unwrap_or_default().split_whitespace().all(is_local).then_some(())?;
    Some(by_name(&nss::listed_accounts().ok()?).into_keys().collect())
}

/// If two lines have the same name, the first wins.
fn by_name(lines: &[String]) -> BTreeMap<String, User> {
    lines
        .iter()
        .rev()
        .filter_map(|line| parse(line))
        .map(|user| (user.name.clone(), user))
        .collect()
}

fn parse(line: &str) -> Option<User> {
    let fields = Vec::from_iter(line.splitn(7, ':'));
    let [name, passwd, uid, gid, gecos, dir, shell] = fields[..] else { return None };
    Some(User {
        name: name.into(),
        passwd: CString::new(passwd).ok()?,
        uid: Uid::from_raw(uid.parse().ok()?),
        gid: Gid::from_raw(gid.parse().ok()?),
        gecos: CString::new(gecos).ok()?,
        dir: dir.into(),
        shell: shell.into(),
    })
}

/// The ids of the user's groups. Names would be ambiguous in `id`'s output, since a directory
/// service's group names may contain spaces.
fn group_ids(user: &User) -> Result<Vec<u32>> {
    let id = program::find("id").context("`id` is not installed")?;
    let ids = program::run_checked(Command::new(id).args(["-G", "--", &user.name]))?;
    Ok(ids.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

pub fn groups(user: &User) -> Result<Vec<String>> {
    let lines = nss::by_id("group", &group_ids(user)?)?;
    Ok(lines.iter().filter_map(|line| Some(line.split_once(':')?.0.to_owned())).collect())
}

/// The group's listed members. Users who only have it as their primary group are not included.
pub fn members(group: u32) -> Option<Vec<String>> {
    let line = nss::by_id("group", &[group]).ok()?.pop()?;
    Some(line.split(':').nth(3)?.split_terminator(',').map(str::to_owned).collect())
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

/// Looks up the account and, if this process is root, permanently switches to that account.
pub fn switch_to(name: &str) -> Result<User> {
    let user = named(name).with_context(|| format!("there is no account {name}"))?;
    if unistd::geteuid().is_root() {
        let groups = group_ids(&user).with_context(|| format!("cannot list {name}'s groups"))?;
        unistd::setgroups(&Vec::from_iter(groups.into_iter().map(Gid::from_raw)))
            .and_then(|()| unistd::setgid(user.gid))
            .and_then(|()| unistd::setuid(user.uid))
            .with_context(|| format!("cannot become {name}"))?;
    }
    Ok(user)
}
