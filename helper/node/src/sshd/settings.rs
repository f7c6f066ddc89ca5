//! The settings that sshd applies to one connection.

use std::collections::BTreeMap;
use std::path::Path;

use keyvouch_lookup::clock::wall_clock;
use nix::unistd::User;

use super::config::{Directive, words};
use super::paths;
use crate::users;

pub const COMMAND: &str = "authorizedkeyscommand";
pub const COMMAND_USER: &str = "authorizedkeyscommanduser";
pub const FILES: &str = "authorizedkeysfile";
pub const REVOKED: &str = "revokedkeys";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SshdSettings {
    /// Maps each lower-case keyword to its arguments.
    values: BTreeMap<String, Vec<String>>,
    /// Whether the account has a key command of its own, as a forge's `git` does. It keeps that.
    pub has_own_command: bool,
}

impl SshdSettings {
    /// Parses the output of `sshd -T`. That output drops quotes, so `directives` restores them.
    pub fn from_dump(dump: &str, directives: &[Directive]) -> Self {
        let mut settings = Self::default();
        for (keyword, value) in dump.lines().filter_map(|line| line.split_once(' ')) {
            let keyword = keyword.to_ascii_lowercase();
            let written = directives.iter().filter(|d| d.keyword == keyword).find_map(|d| {
                let one = d.arguments.iter().find(|argument| *argument == value);
                one.map(|one| vec![one.clone()])
                    .or((d.value() == value).then(|| d.arguments.clone()))
            });
            let arguments = written.unwrap_or_else(|| words(value));
            settings.values.entry(keyword).or_default().extend(arguments);
        }
        settings
    }

    /// A fallback for when sshd cannot be run: each keyword's first value outside `Match` blocks.
    pub fn from_directives(directives: &[Directive]) -> Self {
        let defaults = "authorizedkeysfile .ssh/authorized_keys .ssh/authorized_keys2";
        let mut settings = Self::from_dump(defaults, &[]);
        let global = directives.iter().rev().filter(|d| d.condition.is_none());
        settings.values.extend(global.map(|d| (d.keyword.clone(), d.arguments.clone())));
        settings
    }

    /// The keyword's arguments. Empty if it is unset or `none`.
    pub fn list(&self, keyword: &str) -> &[String] {
        match self.values.get(keyword).map_or(&[][..], Vec::as_slice) {
            [only] if only.eq_ignore_ascii_case("none") => &[],
            arguments => arguments,
        }
    }

    pub fn first(&self, keyword: &str) -> Option<&str> {
        self.list(keyword).first().map(String::as_str)
    }

    pub fn is_off(&self, keyword: &str) -> bool {
        self.first(keyword) == Some("no")
    }

    pub fn uses_pam(&self) -> bool {
        self.first("usepam").is_some_and(|value| value.eq_ignore_ascii_case("yes"))
    }

    pub fn asks_helper(&self) -> bool {
        let command = self.list(COMMAND);
        command.iter().any(|word| word.contains("keyvouch-helper"))
            && command.iter().any(|word| word == "keys")
    }

    pub fn other_command(&self) -> Option<&[String]> {
        Some(self.list(COMMAND)).filter(|command| !command.is_empty() && !self.asks_helper())
    }

    /// Another key command that the helper would take the place of.
    pub fn rival_command(&self) -> Option<&[String]> {
        self.other_command().filter(|_| !self.has_own_command)
    }

    /// Whether sshd asks the helper, unless the account keeps a command of its own.
    pub fn is_wired(&self) -> bool {
        self.has_own_command || self.asks_helper()
    }

    pub fn unset(&mut self, keyword: &str) {
        self.values.remove(keyword);
    }

    pub fn reads(&self, krl: &Path) -> bool {
        self.list(REVOKED).iter().any(|path| Path::new(path) == krl)
    }

    pub fn accepts_key_for(&self, user: &User) -> bool {
        !self.is_off("pubkeyauthentication") && self.allows(user) != Some(false)
    }

    /// Whether a key without options would get a shell in this account.
    pub fn gives_shell_to(&self, user: &User) -> bool {
        let is_forced =
            self.first("forcecommand").is_some_and(|command| command == "internal-sftp")
                || (user.uid.is_root()
                    && self.first("permitrootlogin") == Some("forced-commands-only"));
        !self.is_off("pubkeyauthentication")
            && self.allows(user) == Some(true)
            && users::has_shell(user)
            && !is_forced
            && !self.is_disabled(user)
    }

    /// Whether the account has expired, or has a locked password, which without PAM bars keys too.
    fn is_disabled(&self, user: &User) -> bool {
        let shadow = std::fs::read_to_string("/etc/shadow").unwrap_or_default();
        let mut entries = shadow.lines().map(|line| Vec::from_iter(line.split(':')));
        let Some(&[_, password, _, _, _, _, _, expiry, ..]) =
            entries.find(|e| e[0] == user.name).as_deref()
        else {
            return false;
        };
        let today = wall_clock().unix_ms() / 86_400_000;
        expiry.parse().is_ok_and(|day| (0..=today).contains(&day))
            || (password.starts_with('!') && self.first("usepam") != Some("yes"))
    }

    pub fn accepts_password_for(&self, user: &User) -> bool {
        !self.is_off("passwordauthentication")
            && self.first("authenticationmethods").is_none_or(|methods| methods == "any")
            && (!user.uid.is_root() || self.first("permitrootlogin") == Some("yes"))
            && self.allows(user) == Some(true)
    }

    /// Whether the account may log in from at least one host. `None` if that depends on groups that
    /// cannot be looked up; the account's keys then count as live, but not as a sure way to log in.
    fn allows(&self, user: &User) -> Option<bool> {
        let names = |keyword: &str, name: &str| {
            let patterns =
                self.list(keyword).iter().map(|pattern| match pattern.rsplit_once('@') {
                    Some((account, _host)) if keyword == "allowusers" => account,
                    _ => pattern,
                });
            patterns.into_iter().any(|pattern| paths::matches(pattern, name))
        };
        let in_group =
            |keyword| Some(users::groups(user).ok()?.iter().any(|group| names(keyword, group)));
        let is_set = |keyword| !self.list(keyword).is_empty();
        let is_barred = (user.uid.is_root() && self.is_off("permitrootlogin"))
            || names("denyusers", &user.name)
            || (is_set("allowusers") && !names("allowusers", &user.name))
            || (is_set("denygroups") && in_group("denygroups")?)
            || (is_set("allowgroups") && !in_group("allowgroups")?);
        Some(!is_barred)
    }
}
