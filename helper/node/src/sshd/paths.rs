//! Handles paths as sshd does: `%` tokens, wildcards and ownership checks.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nix::unistd::User;

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Expands `%u`, `%U`, `%h` and `%%`. Returns `None` for other tokens, such as the offered key.
pub fn fill(text: &str, user: &User) -> Option<String> {
    let mut filled = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match if c == '%' { chars.next()? } else { '\0' } {
            '\0' | '%' => filled.push(c),
            'u' => filled += &user.name,
            'U' => filled += &user.uid.to_string(),
            'h' => filled += user.dir.to_str()?,
            _ => return None,
        }
    }
    Some(filled)
}

pub fn matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(pattern).map_or(pattern == name, |pattern| pattern.matches(name))
}

/// Expands an absolute pattern under `root`, like glob(3). The glob crate is not used for the walk
/// because it skips names that are not UTF-8, which could hide a key file.
pub fn expand(root: &Path, pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let under = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let is_absent =
        |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    let mut paths = vec![PathBuf::new()];
    for part in pattern {
        let Some(wild) = part.to_str().filter(|part| part.contains(WILDCARDS)) else {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        for folder in std::mem::take(&mut paths) {
            let entries = match fs::read_dir(under(&folder)) {
                Err(error) if is_absent(&error) => continue,
                entries => entries?,
            };
            for entry in entries {
                let name = entry?.file_name();
                let text = name.to_string_lossy();
                if matches(wild, &text) && (wild.starts_with('.') || !text.starts_with('.')) {
                    paths.push(folder.join(name));
                }
            }
        }
    }
    paths.retain(|path| !fs::symlink_metadata(under(path)).is_err_and(|error| is_absent(&error)));
    paths.sort();
    Ok(paths)
}

/// Checks that the file and its parents, up to `owner`'s home, belong to root or `owner`, and that
/// nobody else can write to them except groups for which `is_trusted` returns true.
pub fn check_ownership(
    path: &Path,
    owner: Option<&User>,
    is_trusted: impl Fn(u32) -> bool,
) -> Result<()> {
    let real = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
    let home = owner.and_then(|owner| owner.dir.canonicalize().ok());
    for path in real.ancestors() {
        let found = fs::metadata(path)?;
        let is_owners = owner.is_some_and(|owner| owner.uid.as_raw() == found.uid());
        ensure!(found.uid() == 0 || is_owners, "{} is not root's", path.display());
        let is_open =
            found.mode() & 0o002 != 0 || (found.mode() & 0o020 != 0 && !is_trusted(found.gid()));
        ensure!(!is_open, "others can write {}", path.display());
        if home.as_deref() == Some(path) {
            break;
        }
    }
    Ok(())
}

/// Applies sshd's ownership rule for an AuthorizedKeysCommand, which `sshd -t` does not check.
pub fn check_program(path: &Path) -> Result<()> {
    check_ownership(path, None, |_| false)
}
