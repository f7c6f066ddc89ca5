//! The keys that a scan has found, and the sources that it could not read.

use keylist::scan::Stray;
use nix::unistd::User;
use serde::{Deserialize, Serialize};

/// The longest line that a scan keeps: enough for the longest key with the longest options.
const MAX_LINE_BYTES: usize = 16 << 10;
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeySource {
    File,
    Command,
    Authority,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyStatus {
    Live,
    /// The key may work. It counts as access that could be lost, but not as access that remains.
    Uncertain,
    Inert,
}

#[derive(Serialize, Deserialize)]
pub struct FoundKey {
    pub stray: Stray,
    pub origin: KeySource,
    pub status: KeyStatus,
}

#[derive(Default, Serialize, Deserialize)]
pub struct FoundKeys {
    pub keys: Vec<FoundKey>,
    /// Descriptions of what could not be read, each with its source if that may hold live keys.
    pub gaps: Vec<(Option<KeySource>, String)>,
}

impl FoundKeys {
    /// Adds only lines that look like keys, so that a symlink to a secret file leaks nothing.
    pub(super) fn add(
        &mut self,
        user: &User,
        text: &str,
        origin: KeySource,
        status: KeyStatus,
        source: impl Fn(usize) -> String,
    ) {
        let live = status != KeyStatus::Inert;
        let mut overlong = None;
        for (index, line) in text.lines().enumerate() {
            let line = with_plain_base64(line.trim());
            let has_key = line.split([' ', '\t']).skip(1).any(|word| word.starts_with("AAAA"));
            if line.starts_with('#') || !has_key {
                continue;
            }
            if line.len() > MAX_LINE_BYTES {
                overlong.get_or_insert(index + 1);
                continue;
            }
            let stray = Stray { account: user.name.clone(), line, source: source(index + 1), live };
            self.keys.push(FoundKey { stray, origin, status });
        }
        let gap = |line| (live.then_some(origin), format!("{}: too long a line", source(line)));
        self.gaps.extend(overlong.map(gap));
    }
}

/// Removes form feeds and vertical tabs from a key's base64. sshd skips them, so they must not hide
/// a key from the scan.
fn with_plain_base64(line: &str) -> String {
    let plain = |word: &str| match word.replace(['\x0b', '\x0c'], "") {
        key if key.starts_with("AAAA") => key,
        _ => word.to_owned(),
    };
    line.split_inclusive([' ', '\t']).map(plain).collect()
}
