//! Reading an account's key files. Its owner controls them, so this runs in a process of its own
//! that has only the owner's rights, and that can be abandoned on a dead mount.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::{Findings, Origin, Standing};
use crate::accounts;
use crate::sshd::paths;

/// For all of one account's files together.
const MOST_BYTES: u64 = 16 << 20;
const MOST_FILES: usize = 1000;
/// Looked at even if sshd does not read them: they come back to life when its settings change.
const USUAL: [(&str, bool); 3] = [
    (".ssh/authorized_keys", false),
    (".ssh/authorized_keys2", false),
    (".ssh/authorized_keys.d/*", true),
];

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The files that sshd reads, relative to the home directory.
    pub paths: Vec<String>,
    pub wildcards: bool,
    pub strict_modes: bool,
}

pub fn read(user: &User, request: &Request) -> Findings {
    let (mut findings, mut seen, mut room) = (Findings::default(), HashSet::new(), MOST_BYTES);
    let everyone = LazyCell::new(accounts::all);
    let named = request.paths.iter().map(|path| (path.as_str(), request.wildcards, true));
    for (path, is_pattern, is_read) in named.chain(USUAL.map(|(path, wild)| (path, wild, false))) {
        let path = user.dir.join(path);
        let files =
            if is_pattern { paths::expand("/".as_ref(), &path) } else { Ok(vec![path.clone()]) };
        let mut files: Vec<PathBuf> = files.unwrap_or_else(|error| {
            note(&mut findings, user, &path, &error, is_read);
            Vec::new()
        });
        if files.len() > MOST_FILES {
            let error = io::Error::other(format!("only {MOST_FILES} files were read"));
            note(&mut findings, user, &path, &error, is_read);
            files.truncate(MOST_FILES);
        }
        for file in files.into_iter().filter(|file| seen.insert(file.clone())) {
            let mut bytes = Vec::new();
            if let Err(error) = read_file(&file, &mut room, &mut bytes) {
                note(&mut findings, user, &file, &error, is_read);
            }
            let passes = |is_trusted: &dyn Fn(u32) -> bool| {
                !request.strict_modes
                    || paths::check_ownership(&file, Some(user), is_trusted).is_ok()
            };
            let standing = match is_read && !bytes.is_empty() {
                true if passes(&|_| false) => Standing::Live,
                // Debian's sshd takes a file that the user's own group can write; others do not.
                true if passes(&|group| is_alone_in(group, user, &everyone)) => Standing::Doubtful,
                _ => Standing::Inert,
            };
            let source = |line| format!("{}:{line}", file.display());
            findings.add(user, &String::from_utf8_lossy(&bytes), Origin::File, standing, source);
        }
    }
    findings
}

/// Anyone else in the group could have put their key in the file, and no sshd would take it.
fn is_alone_in(group: u32, user: &User, everyone: &[User]) -> bool {
    let listed = accounts::members(group);
    listed.is_some_and(|names| names.iter().all(|name| *name == user.name || name == "root"))
        && everyone.iter().all(|other| other.gid.as_raw() != group || other.uid == user.uid)
}

/// Like sshd, it takes regular files only. After an error, `bytes` has the whole lines before it.
fn read_file(path: &Path, room: &mut u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    // The first look keeps devices from being opened, the second holds if the file was swapped.
    if !path.metadata()?.is_file() {
        return Ok(());
    }
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(());
    }
    let size = file.take(*room + 1).read_to_end(bytes)? as u64;
    let left = room.checked_sub(size);
    *room = left.unwrap_or(0);
    if left.is_none() {
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        return Err(io::Error::other(format!("only {} MiB were read", MOST_BYTES >> 20)));
    }
    Ok(())
}

/// What is missing or closed to the account is so to sshd too, and no gap.
fn note(findings: &mut Findings, user: &User, path: &Path, error: &io::Error, is_read: bool) {
    let is_loop = error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {}
        ErrorKind::PermissionDenied if geteuid() == user.uid => {}
        _ if is_loop => {}
        _ => {
            let origin = is_read.then_some(Origin::File);
            findings.gaps.push((origin, format!("{}: {error}", path.display())));
        }
    }
}
