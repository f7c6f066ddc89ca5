//! Finds the PAM file that sshd uses.

use std::path::{Path, PathBuf};

use super::edit::SystemRoot;
use crate::sshd::settings::SshdSettings;

/// PAM reads the first of these that has the service's file. Only the first is the admin's.
pub const FOLDERS: [&str; 3] = ["/etc/pam.d", "/usr/lib/pam.d", "/usr/etc/pam.d"];

/// The file that PAM reads for the sshd at `program`. Before OpenSSH 9.8, sshd does not tell its
/// service's name, which is its own file's name unless the build has fixed it as `sshd`.
pub fn file(root: &SystemRoot, program: Option<&Path>, settings: &SshdSettings) -> Option<PathBuf> {
    places(program, settings).find(|path| root.has(path))
}

/// The files that PAM tries, in order.
pub fn places<'a>(
    program: Option<&'a Path>,
    settings: &'a SshdSettings,
) -> impl Iterator<Item = PathBuf> + 'a {
    let names = match settings.first("pamservicename") {
        Some(name) => vec![name],
        None => program
            .and_then(|path| path.file_name()?.to_str())
            .into_iter()
            .chain(["sshd"])
            .collect(),
    };
    names.into_iter().flat_map(|name| FOLDERS.map(|f| Path::new(f).join(name)))
}

pub fn has_hook(file: &[u8]) -> bool {
    let is_hook = |line: &str| {
        line.trim_start_matches([' ', '\t', '-']).starts_with("session")
            && line.contains("keyvouch-helper")
    };
    String::from_utf8_lossy(file).lines().any(is_hook)
}
