//! Looks up accounts, groups and hosts with this machine's `getent`, so that NSS settings apply.
//!
//! The shipped helper is statically linked. Calls such as `getpwnam` would load this machine's NSS
//! modules (SSSD, LDAP, systemd), which were built for a different C library, and crash.
//! `clippy.toml` bans those calls.

use std::fs;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::program;

/// Generous, since a directory service can be slow to list accounts. A lookup has its own deadline.
const TIMEOUT: Duration = Duration::from_secs(300);
/// The most names or ids in one `getent` call, to stay far below the kernel's limit on arguments.
const MAX_KEYS: usize = 500;

/// Runs `getent` and returns its lines. Names or ids in `keys` that it does not find are left out.
fn ask(getent: &Path, database: &str, keys: &[&str]) -> Result<Vec<String>> {
    let mut command = Command::new(getent);
    command.arg(database);
    // Pass `--` only when needed: only glibc's `getent` accepts it, or has options at all.
    if keys.iter().any(|key| key.starts_with('-')) {
        command.arg("--");
    }
    let text = program::run(command.args(keys), TIMEOUT).and_then(|finished| {
        if finished.status.code() == Some(2) { Ok(finished.stdout) } else { finished.output() }
    });
    let text = text.with_context(|| format!("`getent {database}` failed"))?;
    Ok(text.lines().map(str::to_owned).collect())
}

pub fn in_file(database: &str) -> Vec<String> {
    let bytes = fs::read(Path::new("/etc").join(database)).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
}

/// Every `passwd` line that can be enumerated. If two have the same name, the first wins.
pub fn listed_accounts() -> Result<Vec<String>> {
    let asked = program::find("getent").map(|getent| ask(&getent, "passwd", &[])).transpose()?;
    Ok([asked.unwrap_or_default(), in_file("passwd")].concat())
}

/// The `passwd` lines for these names. Unknown names are left out.
pub fn accounts(names: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let (numbers, names): (Vec<_>, Vec<_>) = names.iter().map(AsRef::as_ref).partition(|name| {
        name.trim_start().trim_start_matches(['+', '-']).bytes().all(|b| b.is_ascii_digit())
    });
    let mut lines = by_key("passwd", 0, &names)?;
    // `getent` would treat numeric names as uids, whereas `id` tries them as names first.
    for name in numbers {
        let mut found = pick(&in_file("passwd"), 0, &[name]);
        if found.is_empty()
            && let Some(id) = program::find("id")
        {
            let uid = program::run(Command::new(id).args(["-u", "--", name]), TIMEOUT)?.stdout;
            found = pick(&by_id("passwd", uid.trim().parse().ok().as_slice())?, 0, &[name]);
        }
        lines.extend(found);
    }
    Ok(lines)
}

/// The `group` lines for these names, which must not be numbers.
pub fn groups(names: &[&str]) -> Result<Vec<String>> {
    by_key("group", 0, names)
}

pub fn by_id(database: &str, ids: &[u32]) -> Result<Vec<String>> {
    let ids = Vec::from_iter(ids.iter().map(u32::to_string));
    by_key(database, 2, &Vec::from_iter(ids.iter().map(String::as_str)))
}

/// Looks up entries by name or id. Without `getent`, as in a small container, it matches column
/// `field` of the database's file in /etc.
fn by_key(database: &str, field: usize, keys: &[&str]) -> Result<Vec<String>> {
    let Some(getent) = program::find("getent") else {
        return Ok(pick(&in_file(database), field, keys));
    };
    let answers = keys.chunks(MAX_KEYS).map(|keys| ask(&getent, database, keys));
    Ok(answers.collect::<Result<Vec<_>>>()?.concat())
}

fn pick(lines: &[String], field: usize, keys: &[&str]) -> Vec<String> {
    let first = |key: &&str| lines.iter().find(|line| line.split(':').nth(field) == Some(key));
    keys.iter().filter_map(first).cloned().collect()
}

/// A host's addresses, the best first. It may block for as long as DNS does.
pub fn addresses(host: &str) -> Result<Vec<IpAddr>> {
    let Some(getent) = program::find("getent") else { return built_in(host) };
    let lines = ask(&getent, "ahosts", &[host])?;
    let address = |line: &String| line.split_whitespace().next()?.parse().ok();
    let mut addresses = Vec::from_iter(lines.iter().filter_map(address));
    addresses.dedup();
    ensure!(!addresses.is_empty(), "`getent ahosts {host}` finds no address");
    Ok(addresses)
}

#[expect(clippy::disallowed_methods, reason = "/etc/hosts and DNS need no module")]
fn built_in(host: &str) -> Result<Vec<IpAddr>> {
    let nsswitch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    if let Some(module) = hosts_module(&nsswitch) {
        anyhow::bail!("/etc/nsswitch.conf looks hosts up with {module}; install `getent`");
    }
    Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
}

/// The first source of host names that is not part of glibc itself.
fn hosts_module(nsswitch: &str) -> Option<String> {
    let lines = nsswitch.lines().filter_map(|line| line.trim_start().strip_prefix("hosts"));
    // Skip the text in brackets, which lists actions and not sources.
    let sources = lines.flat_map(|line| line.split(['[', ']']).step_by(2));
    let mut words = sources.flat_map(|text| text.split([' ', '\t', ':']));
    words.find(|word| !["", "files", "dns"].contains(word)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_an_id_or_an_option_is_only_a_name() {
        assert!(accounts(&["root"]).unwrap()[0].starts_with("root:"));
        assert!(by_id("passwd", &[0]).unwrap()[0].starts_with("root:"));
        for name in ["0", "+0", " 0", "-0", "", "--help", "-sfiles"] {
            assert_eq!(accounts(&[name]).unwrap(), [""; 0], "{name:?}");
        }
    }

    #[test]
    fn a_missing_name_hides_no_other() {
        assert_eq!(accounts(&["no such account", "root"]).unwrap().len(), 1);
    }

    #[test]
    fn only_files_and_dns_need_no_module() {
        let module = |hosts: &str| hosts_module(&format!("passwd: sss\n#hosts: nis\n{hosts}\n"));
        assert_eq!(module(""), None);
        assert_eq!(module("hosts:\tfiles [ NOTFOUND = continue ] dns"), None);
        assert_eq!(module("hosts: files [!UNAVAIL=return]resolve dns").unwrap(), "resolve");
        assert_eq!(module(" hosts :myhostname").unwrap(), "myhostname");
    }
}
