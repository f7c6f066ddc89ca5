//! Reads the key and token files that are named on the command line.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use keylist::{Fingerprint, Line};
use keyvouch_import as import;
use keyvouch_import::Unreadable;

const MAX_FILE_SIZE: usize = 16 << 20;

/// The file's name for use in messages.
pub fn name(path: &Path) -> String {
    if path == "-" { "stdin".into() } else { path.display().to_string() }
}

/// Reads the file, and fails if it is over `max_size` bytes. `-` is standard input.
pub fn bytes(path: &Path, max_size: usize) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = Vec::new();
    let read_limit = max_size as u64 + 1;
    let size = if path == "-" {
        std::io::stdin().take(read_limit).read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|file| match file.metadata()?.len() {
            size if size >= read_limit => Ok(max_size + 1),
            _ => file.take(read_limit).read_to_end(&mut bytes),
        })
    };
    let cause = match size {
        Ok(size) if size <= max_size => return Ok(bytes),
        Ok(_) => format!("the file is too large, over {} MiB; split it", max_size >> 20),
        Err(error) => {
            format!("cannot read it: {error}; give a public key file, or `-` for standard input")
        }
    };
    Err(Unreadable { line: 0, cause })
}

/// Reads the file's keys as authorized_keys lines, and fails if there are none.
pub fn lines(path: &Path) -> Result<Vec<String>> {
    let name = name(path);
    let refusal = |Unreadable { line, cause }| match line {
        0 => anyhow!("{name}: {cause}"),
        line => anyhow!("{name}:{line}: {cause}"),
    };
    let decoded = bytes(path, MAX_FILE_SIZE).and_then(|bytes| import::text::decode(&bytes));
    let decoded = decoded.map_err(refusal)?;
    let mut lines = Vec::new();
    for (line, text) in import::lines::split(&decoded).map_err(refusal)? {
        let checked = text.map_err(String::from).and_then(|text| {
            let options = Line::parse(&text).map_err(|error| error.0)?.options;
            let options = options.unwrap_or_default();
            import::text::ensure_decoded("an option", options).map_err(|error| error.0)?;
            Ok(text.into_owned())
        });
        lines.push(checked.map_err(|cause| refusal(Unreadable { line, cause }))?);
    }
    ensure!(!lines.is_empty(), "{name} holds no key; give a .pub file");
    Ok(lines)
}

pub enum KeyArgument {
    Fingerprint(Fingerprint),
    Line(String),
}

/// Reads a fingerprint, or a file that holds one key.
pub fn key_argument(argument: &str) -> Result<KeyArgument> {
    if argument.starts_with("SHA256:") || argument.starts_with("MD5:") {
        return Ok(KeyArgument::Fingerprint(argument.parse().context("the fingerprint")?));
    }
    let mut lines = lines(Path::new(argument))?;
    ensure!(lines.len() == 1, "{argument} holds {} keys; give one at a time", lines.len());
    Ok(KeyArgument::Line(lines.remove(0)))
}

pub fn fingerprint(argument: &str) -> Result<Fingerprint> {
    match key_argument(argument)? {
        KeyArgument::Fingerprint(fingerprint) => Ok(fingerprint),
        KeyArgument::Line(line) => Ok(Line::parse(&line)?.offer.fingerprint()),
    }
}

pub fn read_trimmed(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let cannot = || format!("cannot read {}", path.display());
    let bytes = std::fs::read(path).with_context(cannot)?;
    let text = import::text::decode(&bytes)
        .map_err(|error| anyhow::anyhow!(error.cause))
        .with_context(cannot)?;
    Ok(text.trim().to_owned())
}

/// The `.pub` file of a key pair, given the path of either half.
pub fn public_key_path(path: &Path) -> PathBuf {
    let is_public = path.extension().is_some_and(|extension| extension == "pub");
    if is_public { path.to_owned() } else { path.with_added_extension("pub") }
}
