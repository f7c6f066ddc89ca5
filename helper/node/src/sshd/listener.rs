//! The running sshd. Its arguments override its configuration, and `sshd -T` cannot see them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::process::ProcEntry;
use super::{location, process};

/// The letters of sshd's flags that take a value. `SWITCHES` are the flags that take none.
const ARG_FLAGS: &str = "CEbcfghkopu";
const SWITCHES: &str = "46DGQRTVdeiqrt";
/// A message that tells OpenSSH's server from its other programs, and from other servers.
const ONLY_IN_SSHD: &str = "Server listening on %s port %s";
const RELOAD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listener {
    pub id: u32,
    pub program: PathBuf,
    flags: Vec<(char, String)>,
}

impl Listener {
    /// The listening sshd processes of this system, excluding those in containers.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut all: Vec<_> = entries
            .filter_map(|entry| Self::at(entry.file_name().to_str()?.parse().ok()?))
            .collect();
        // Drop children: a new connection's process briefly looks like its parent listener.
        let ids: Vec<_> = all.iter().map(|listener| listener.id).collect();
        all.retain(|one| {
            ProcEntry::open(one.id).is_ok_and(|process| !ids.contains(&process.parent))
        });
        all
    }

    fn at(id: u32) -> Option<Self> {
        let arguments = process::arguments(id);
        let listener = Self::parse(id, &arguments)?;
        let exe = format!("/proc/{id}/exe");
        let name = fs::read_link(&exe).ok()?.file_name()?.to_string_lossy().into_owned();
        // Before OpenSSH 8.2 a listener has no title.
        (name.contains("sshd") || arguments[0].contains(" [listener]")).then_some(())?;
        // Anyone can fake a name or a title, so check the owner, the root directory and the program.
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let is_own = status.contains(&format!("\nUid:\t{}\t", nix::unistd::getuid()));
        let identity = |path: &str| fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()));
        let is_here = identity(&format!("/proc/{id}/root")) == identity("/");
        let is_openssh = || {
            fs::read(&exe).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(ONLY_IN_SSHD))
        };
        (is_own && is_here && (name == "sshd" || is_openssh())).then_some(listener)
    }

    /// Parses a listening sshd's arguments, or returns `None` for any other sshd process. Since
    /// OpenSSH 8.2 they are visible only in the process title, joined by spaces, so a flag's value
    /// is assumed to extend to the next of sshd's flags.
    fn parse(id: u32, arguments: &[String]) -> Option<Self> {
        let title = process::title(arguments.first()?).map(|(_, title)| title);
        let words: Vec<_> = match title {
            Some(title) => title.split(" [listener]").next()?.split_whitespace().collect(),
            None => arguments.iter().map(String::as_str).collect(),
        };
        let is_flag = |word: &str| {
            let letters = word.strip_prefix('-').unwrap_or_default();
            let rest = letters.trim_start_matches(|c| SWITCHES.contains(c));
            !letters.is_empty() && rest.chars().next().is_none_or(|c| ARG_FLAGS.contains(c))
        };
        let mut words = words.into_iter().peekable();
        let program = words.next().filter(|program| program.starts_with('/'))?.into();
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            let letters = word.strip_prefix('-').unwrap_or_default();
            let rest = letters.trim_start_matches(|c| SWITCHES.contains(c));
            if letters[..letters.len() - rest.len()].contains(['G', 'R', 'T', 'i', 't']) {
                return None;
            }
            let Some(flag) = rest.chars().next().filter(|&c| ARG_FLAGS.contains(c)) else {
                continue;
            };
            let mut value = if rest.len() > 1 { &rest[1..] } else { words.next()? }.to_owned();
            while let Some(more) = words.next_if(|word| title.is_some() && !is_flag(word)) {
                value = format!("{value} {more}");
            }
            flags.push((flag, value));
        }
        Some(Self { id, program, flags })
    }

    pub fn values(&self, flag: char) -> impl Iterator<Item = &str> {
        self.flags.iter().filter(move |(name, _)| *name == flag).map(|(_, value)| value.as_str())
    }

    /// The configuration file that this sshd reads.
    pub fn config(&self) -> PathBuf {
        self.values('f').last().map_or_else(|| location::built_in(&self.program), PathBuf::from)
    }

    pub fn is_running(&self) -> bool {
        ProcEntry::open(self.id).is_ok()
    }

    /// Reloads sshd with SIGHUP, as init systems do, and waits for it. Connections stay open.
    pub fn reload(&self) -> Result<()> {
        let id = Pid::from_raw(self.id.cast_signed()).context("sshd has no process id")?;
        let deadline = Instant::now() + RELOAD_TIMEOUT;
        let pause = || {
            std::thread::sleep(Duration::from_millis(20));
            ensure!(self.is_running(), "sshd exited when it was reloaded");
            ensure!(Instant::now() < deadline, "sshd (process {}) did not reload", self.id);
            Ok(())
        };
        while !self.is_ready() {
            pause()?;
        }
        let before = self.exec_marker();
        kill_process(id, Signal::HUP).context("cannot signal sshd")?;
        // Require two ready checks in a row: the old sshd closes its sockets just before it stops
        // catching SIGHUP, and for that moment could pass for the reloaded one.
        let mut count = 0;
        while count < 2 {
            pause()?;
            let now = self.exec_marker();
            count =
                if now != before && !now.1.is_empty() && self.is_ready() { count + 1 } else { 0 };
        }
        Ok(())
    }

    /// Whether sshd handles SIGHUP yet. Until it has bound its ports, it would miss the signal.
    fn is_ready(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap_or_default();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t"));
        caught
            .and_then(|mask| u128::from_str_radix(mask, 16).ok())
            .is_some_and(|mask| mask & 1 == 1)
    }

    /// Values that change when sshd re-executes itself: its memory addresses and its first socket.
    fn exec_marker(&self) -> (Vec<u8>, Vec<PathBuf>) {
        let open = (3..8).filter_map(|fd| fs::read_link(format!("/proc/{}/fd/{fd}", self.id)).ok());
        let sockets = open.filter(|target| target.to_string_lossy().starts_with("socket:"));
        (fs::read(format!("/proc/{}/auxv", self.id)).unwrap_or_default(), sockets.take(1).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[&str]) -> Option<Listener> {
        Listener::parse(1, &Vec::from_iter(words.iter().map(|&word| word.to_owned())))
    }

    #[test]
    fn options_are_recovered_from_a_title_and_from_plain_arguments() {
        let title = "sshd: /usr/sbin/sshd -De -o AuthorizedKeysCommand /bin/keys --all %u \
                     -oUseDNS=no -f /etc/other [listener] 0 of 10-100 startups";
        let options = ["AuthorizedKeysCommand /bin/keys --all %u", "UseDNS=no"];
        let plain = ["/usr/sbin/sshd", "-Do", options[0], "-oUseDNS=no", "-f/etc/other"];
        for listener in [parse(&[title]).unwrap(), parse(&plain).unwrap()] {
            assert_eq!(Vec::from_iter(listener.values('o')), options);
            assert_eq!(listener.config(), PathBuf::from("/etc/other"));
        }
    }

    #[test]
    fn a_listener_may_have_any_name() {
        let listener = parse(&["sshd.pam: /usr/sbin/sshd.pam [listener] 0 of 10-100 startups"]);
        assert_eq!(listener.unwrap().program, PathBuf::from("/usr/sbin/sshd.pam"));
    }

    #[test]
    fn the_process_of_a_connection_or_a_check_is_no_listener() {
        assert_eq!(parse(&["sshd: ann [priv]"]), None);
        for flag in ["-R", "-i", "-T", "-et"] {
            assert_eq!(parse(&["/usr/sbin/sshd", "-D", flag]), None);
        }
    }
}
