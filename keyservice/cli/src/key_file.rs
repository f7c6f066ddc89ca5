//! Reads the keys and the token files that are named on the command line.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use keylist::Line;
use keyvouch_import as import;
use keyvouch_import::Unreadable;
use keyvouch_import::named_key::{self, NamedKey};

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

fn is_file(argument: &Path) -> bool {
    argument == "-" || argument.exists()
}

fn refusal(path: &Path, Unreadable { line, cause }: Unreadable) -> anyhow::Error {
    match line {
        0 => anyhow!("{}: {cause}", name(path)),
        line => anyhow!("{}:{line}: {cause}", name(path)),
    }
}

fn text(path: &Path) -> Result<String> {
    let decoded = bytes(path, MAX_FILE_SIZE).and_then(|bytes| import::text::decode(&bytes));
    decoded.map_err(|error| refusal(path, error))
}

/// Reads a pasted key, or a file's keys, as authorized_keys lines. Fails if there are none.
pub fn lines(path: &Path) -> Result<Vec<String>> {
    let pasted = path.to_str().filter(|_| !is_file(path)).map(named_key::read).transpose();
    match pasted.context("the key")?.flatten() {
        Some(NamedKey { line: Some(line), .. }) => match path.to_str().unwrap_or_default().trim() {
            // Text around a key may be options with a slip in them, which must not be dropped.
            text if text.contains(char::is_whitespace) => lines_of(Path::new("the key"), text),
            text if line.ends_with(text) => Ok(vec![line]),
            _ => bail!("the key has other text around it; paste its line alone"),
        },
        Some(NamedKey { fingerprint, .. }) => {
            bail!("{fingerprint} is only a fingerprint; give the public key, or its file")
        }
        None => lines_of(path, &text(path)?),
    }
}

fn lines_of(path: &Path, decoded: &str) -> Result<Vec<String>> {
    let refusal = |error| refusal(path, error);
    let mut lines = Vec::new();
    for (line, text) in import::lines::split(decoded).map_err(refusal)? {
        let checked = text.map_err(String::from).and_then(|text| {
            let options = Line::parse(&text).map_err(|error| error.0)?.options;
            let options = options.unwrap_or_default();
            import::text::ensure_decoded("an option", options).map_err(|error| error.0)?;
            Ok(text.into_owned())
        });
        lines.push(checked.map_err(|cause| refusal(Unreadable { line, cause }))?);
    }
    ensure!(!lines.is_empty(), "{} holds no key; give a .pub file", name(path));
    Ok(lines)
}

/// Reads the one key that the argument, or the file of that name, holds or gives the fingerprint of.
pub fn named(argument: &str) -> Result<Option<NamedKey>> {
    let path = Path::new(argument);
    if !is_file(path) {
        return named_key::read(argument).context("the key");
    }
    let text = text(path)?;
    let named = named_key::read(&text);
    match lines_of(path, &text) {
        Ok(lines) if lines.len() > 1 => {
            bail!("{argument} holds {} keys; give one at a time", lines.len())
        }
        Ok(_) => Ok(named?),
        Err(error) => named.ok().flatten().filter(|key| key.line.is_none()).map(Some).ok_or(error),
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
