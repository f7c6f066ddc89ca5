//! Reading sshd_config and what it includes, in the order that sshd does.

use std::io;
use std::path::{Path, PathBuf};

/// sshd's own limit on nested includes.
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Directive {
    /// In lower case.
    pub keyword: String,
    pub arguments: Vec<String>,
    /// The criteria of the `Match` block that it stands in.
    pub condition: Option<String>,
    pub file: PathBuf,
    pub line: usize,
}

pub fn read(path: &Path) -> io::Result<Vec<Directive>> {
    let mut directives = Vec::new();
    read_into(&mut directives, path, None, 0)?;
    Ok(directives)
}

fn read_into(
    directives: &mut Vec<Directive>,
    file: &Path,
    mut condition: Option<String>,
    depth: usize,
) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other("too many nested includes"));
    }
    for (index, text) in String::from_utf8_lossy(&std::fs::read(file)?).lines().enumerate() {
        let Some((keyword, rest)) = text.trim().split_once([' ', '\t', '=']) else { continue };
        let keyword = keyword.to_ascii_lowercase();
        let arguments = words(rest.trim_start().trim_start_matches('='));
        match keyword.as_str() {
            comment if comment.starts_with('#') => {}
            "match" => condition = Some(arguments.join(" ")),
            "include" => {
                for pattern in &arguments {
                    let pattern = Path::new("/etc/ssh").join(pattern);
                    for found in glob::glob(&pattern.to_string_lossy()).map_err(io::Error::other)? {
                        let found = found.map_err(io::Error::other)?;
                        read_into(directives, &found, condition.clone(), depth + 1)?;
                    }
                }
            }
            _ => {
                let (condition, file) = (condition.clone(), file.to_owned());
                directives.push(Directive { keyword, arguments, condition, file, line: index + 1 });
            }
        }
    }
    Ok(())
}

/// Splits at blanks outside quotes, up to a word that begins with `#`.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in text.chars() {
        match (c, quote) {
            ('#', None) if word.is_none() => break,
            (' ' | '\t', None) => words.extend(word.take()),
            ('"' | '\'', None) => quote = Some(c),
            (c, Some(open)) if c == open => quote = None,
            (c, _) => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}
