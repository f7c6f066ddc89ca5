//! Reads an account's key files. The account controls them, so this runs in a separate process with
//! only that account's privileges, which can be abandoned if it hangs on a dead mount.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::found::{FoundKeys, KeySource, KeyStatus};
use crate::sshd::paths;
use crate::users;

/// The most bytes that are read from all of one account's key files together.
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 1000;
/// The usual key files, and whether each is a wildcard pattern. They are scanned even if sshd does
/// not read them, since a change to its settings could enable them.
const DEFAULTS: [(&str, bool); 3] = [
    (".ssh/authorized_keys", false),
    (".ssh/authorized_keys2", false),
    (".ssh/authorized_keys.d/*", true),
];

#[derive(Serialize, Deserialize)]
pub struct ReadRequest {
    /// The key files that sshd reads. A relative path starts at the account's home directory.
    pub paths: Vec<String>,
    pub wildcards: bool,
    pub strict_modes: bool,
}

pub fn read(user: &User, request: &ReadRequest) -> FoundKeys {
    let mut findings = FoundKeys::default();
    let mut seen = HashSet::new();
    let mut bytes_left = MAX_BYTES;
    let everyone = LazyCell::new(users::all);
    let named = request.paths.iter().map(|path| (path.as_str(), request.wildcards, true));
    for (path, is_pattern, is_read) in named.chain(DEFAULTS.map(|(path, wild)| (path, wild, false)))
    {
        let path = user.dir.join(path);
        let files =
            if is_pattern { paths::expand("/".as_ref(), &path) } else { Ok(vec![path.clone()]) };
        let mut files: Vec<PathBuf> = files.unwrap_or_else(|error| {
            record_gap(&mut findings, user, &path, &error, is_read);
            Vec::new()
        });
        if files.len() > MAX_FILES {
            let error = io::Error::other(format!("only {MAX_FILES} files were read"));
            record_gap(&mut findings, user, &path, &error, is_read);
            files.truncate(MAX_FILES);
        }
        for file in files.into_iter().filter(|file| seen.insert(file.clone())) {
            let mut bytes = Vec::new();
            if let Err(error) = read_file(&file, &mut bytes_left, &mut bytes) {
                record_gap(&mut findings, user, &file, &error, is_read);
            }
            let passes = |is_trusted: &dyn Fn(u32) -> bool| {
                !request.strict_modes
                    || paths::check_ownership(&file, Some(user), is_trusted).is_ok()
            };
            let status = match is_read && !bytes.is_empty() {
                true if passes(&|_| false) => KeyStatus::Live,
                // Debian's sshd accepts a file that the user's own group can write; others do not.
                true if passes(&|group| is_alone_in(group, user, &everyone)) => {
                    KeyStatus::Uncertain
                }
                _ => KeyStatus::Inert,
            };
            let source = |line| format!("{}:{line}", file.display());
            findings.add(user, &String::from_utf8_lossy(&bytes), KeySource::File, status, source);
        }
    }
    findings
}

/// Whether `user` is the group's only member, apart from root. If so, Debian's sshd accepts a key
/// file that the group can write.
fn is_alone_in(group: u32, user: &User, everyone: &[User]) -> bool {
    let listed = users::members(group);
    listed.is_some_and(|names| names.iter().all(|name| *name == user.name || name == "root"))
        && everyone.iter().all(|other| other.gid.as_raw() != group || other.uid == user.uid)
}

/// Reads only regular files, like sshd. After an error, `bytes` has the complete lines read so far.
fn read_file(path: &Path, bytes_left: &mut u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    // Check the file type before opening, to avoid opening a device, and again afterwards, in case
    // the file was swapped.
    if !path.metadata()?.is_file() {
        return Ok(());
    }
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(());
    }
    let size = file.take(*bytes_left + 1).read_to_end(bytes)? as u64;
    let left = bytes_left.checked_sub(size);
    *bytes_left = left.unwrap_or(0);
    if left.is_none() {
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        return Err(io::Error::other(format!("only {} MiB were read", MAX_BYTES >> 20)));
    }
    Ok(())
}

/// Records a read error as a gap, unless sshd could not read the file either.
fn record_gap(
    findings: &mut FoundKeys,
    user: &User,
    path: &Path,
    error: &io::Error,
    is_read: bool,
) {
    let is_loop = error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {}
        ErrorKind::PermissionDenied if geteuid() == user.uid => {}
        _ if is_loop => {}
        _ => {
            let origin = is_read.then_some(KeySource::File);
            findings.gaps.push((origin, format!("{}: {error}", path.display())));
        }
    }
}
