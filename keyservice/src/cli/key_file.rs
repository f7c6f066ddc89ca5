//! Reading the public keys of a file that a user names.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use keylist::{Fingerprint, Line};

const LARGEST: u64 = 16 << 20;

/// The file's keys as authorized_keys lines: at least one. `-` is standard input.
pub fn lines(path: &Path) -> Result<Vec<String>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path })
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .with_context(|| {
            format!("cannot read {name}; give a public key file, or `-` for standard input")
        })?;
    ensure!(bytes.len() as u64 <= LARGEST, "{name} is too large for a key file");
    let text = String::from_utf8_lossy(&bytes);
    keylist::refuse_private_key(&text).with_context(|| name.to_string())?;
    let mut lines = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if !line.trim().is_empty() && !line.trim().starts_with('#') {
            Line::parse(line).with_context(|| format!("{name}:{number}"))?;
            lines.push(line.to_owned());
        }
    }
    ensure!(!lines.is_empty(), "{name} holds no key; give a .pub file");
    Ok(lines)
}

/// A key as a user names it.
pub enum Named {
    Fingerprint(Fingerprint),
    Line(String),
}

/// Reads a fingerprint, or a file that holds one key.
pub fn named(argument: &str) -> Result<Named> {
    if argument.starts_with("SHA256:") || argument.starts_with("MD5:") {
        return Ok(Named::Fingerprint(argument.parse().context("the fingerprint")?));
    }
    let mut lines = lines(Path::new(argument))?;
    ensure!(lines.len() == 1, "{argument} holds {} keys; give one at a time", lines.len());
    Ok(Named::Line(lines.remove(0)))
}

pub fn fingerprint(argument: &str) -> Result<Fingerprint> {
    match named(argument)? {
        Named::Fingerprint(fingerprint) => Ok(fingerprint),
        Named::Line(line) => Ok(Line::parse(&line)?.offer.fingerprint()),
    }
}
