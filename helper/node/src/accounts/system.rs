//! The accounts and groups in this machine's own files.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use keyvouch_lookup::clock::wall_clock;

use crate::nss;

/// The day on which keyvouch has accounts expire. Admins use 0 and 1, and theirs are never undone.
pub const OUR_EXPIRY: i64 = 2;

pub struct SystemFiles {
    passwd: String,
    shadow: String,
    group: String,
}

#[derive(Clone, Copy)]
pub struct LocalUser<'a> {
    pub uid: u32,
    pub gid: u32,
    pub shell: &'a str,
    pub expiry: Expiry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    /// It has no line in /etc/shadow.
    Unknown,
    /// With the day on which an admin has it expire, if any.
    Open(Option<i64>),
    ByUs,
    ByAdmin,
}

pub struct System<'a> {
    pub users: HashMap<&'a str, LocalUser<'a>>,
    group_file: &'a str,
    /// Each group's members, sorted. Most nodes have no grant that names a group, and never ask.
    members: OnceCell<HashMap<&'a str, Vec<&'a str>>>,
}

impl SystemFiles {
    pub fn read() -> Result<Self> {
        let read = |path| {
            let bytes = fs::read(path).with_context(|| format!("cannot read {path}"))?;
            anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Self {
            passwd: read("/etc/passwd")?,
            shadow: read("/etc/shadow")?,
            group: read("/etc/group")?,
        })
    }

    /// If two lines have the same name, the first wins.
    pub fn parse(&self) -> System<'_> {
        let mut users = HashMap::from_iter(self.passwd.lines().rev().filter_map(|line| {
            let mut fields = line.split(':');
            let name = fields.next()?;
            let uid = fields.nth(1)?.parse().ok()?;
            let gid = fields.next()?.parse().ok()?;
            Some((name, LocalUser { uid, gid, shell: fields.nth(2)?, expiry: Expiry::Unknown }))
        }));
        let today = wall_clock().unix_ms() / 86_400_000;
        for mut fields in self.shadow.lines().rev().map(|line| line.split(':')) {
            if let Some(user) = fields.next().and_then(|name| users.get_mut(name)) {
                user.expiry = match fields.nth(6).and_then(|day| day.parse().ok()) {
                    Some(OUR_EXPIRY) => Expiry::ByUs,
                    Some(day) if (0..today).contains(&day) => Expiry::ByAdmin,
                    day => Expiry::Open(day),
                };
            }
        }
        System { users, group_file: &self.group, members: OnceCell::new() }
    }
}

impl System<'_> {
    /// `None` if there is no such group.
    pub fn is_member(&self, login: &str, group: &str) -> Option<bool> {
        let groups = self.group_file.lines().rev().filter_map(|line| {
            let mut fields = line.split(':');
            let name = fields.next()?;
            let mut members = Vec::from_iter(fields.nth(2)?.split_terminator(','));
            members.sort_unstable();
            Some((name, members))
        });
        Some(
            self.members.get_or_init(|| groups.collect()).get(group)?.binary_search(&login).is_ok(),
        )
    }
}

/// Where `useradd` would put this account's home.
pub fn home(login: &str) -> PathBuf {
    let defaults = nss::in_file("default/useradd");
    let base = defaults.iter().rev().find_map(|line| line.trim().strip_prefix("HOME="));
    PathBuf::from(base.filter(|base| base.starts_with('/')).unwrap_or("/home")).join(login)
}
