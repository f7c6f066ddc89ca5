//! Reads sshd_config and what it includes, in the order that sshd does.

use std::io;
use std::path::{Path, PathBuf};

use super::paths;

/// sshd's own limit on nested includes.
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Directive {
    /// The keyword, in lower case.
    pub keyword: String,
    pub arguments: Vec<String>,
    /// The criteria of the enclosing `Match` block, if there is one.
    pub condition: Option<String>,
    pub file: PathBuf,
    pub line: usize,
    /// The folder at which sshd starts a relative `Include`.
    base: PathBuf,
}

impl Directive {
    pub fn value(&self) -> String {
        self.arguments.join(" ")
    }

    pub fn location(&self) -> String {
        let block = self.condition.as_ref().map(|criteria| format!(" (Match {criteria})"));
        format!("{}:{}{}", self.file.display(), self.line, block.unwrap_or_default())
    }

    /// The file patterns of an `Include`.
    pub fn patterns(&self) -> impl Iterator<Item = PathBuf> {
        self.arguments.iter().map(|pattern| self.base.join(pattern))
    }

    /// The accounts that the enclosing `Match` block names with `User`, if it gives plain names.
    pub fn named_accounts(&self) -> Vec<&str> {
        let words = Vec::from_iter(self.condition.iter().flat_map(|text| text.split([' ', '='])));
        let names = words.chunks_exact(2).find(|pair| pair[0].eq_ignore_ascii_case("user"));
        let names = names.map(|pair| pair[1]).filter(|names| !names.contains(['*', '?', '!']));
        names.into_iter().flat_map(|names| names.split(',')).collect()
    }
}

pub fn read(path: &Path) -> io::Result<Vec<Directive>> {
    read_under(Path::new("/"), path)
}

/// Reads the sshd_config of the system image at `root`. The directives' paths omit `root`.
pub fn read_under(root: &Path, path: &Path) -> io::Result<Vec<Directive>> {
    let mut directives = Vec::new();
    // A build with another prefix has its files in PREFIX/etc or PREFIX/etc/ssh. SUSE's has not.
    let is_prefixed = |folder: &&Path| {
        (folder.ends_with("etc") || folder.ends_with("etc/ssh"))
            && !["/etc", "/usr/etc/ssh"].iter().any(|other| folder == other)
    };
    let base = path.parent().filter(is_prefixed).unwrap_or("/etc/ssh".as_ref());
    read_into(&mut directives, [root, base], path, None, 0)?;
    Ok(directives)
}

/// A line's keyword in lower case, and its arguments.
pub fn split(line: &str) -> Option<(String, Vec<String>)> {
    let (keyword, rest) = line.trim().split_once([' ', '\t', '='])?;
    let arguments = words(rest.trim_start().trim_start_matches('='));
    (!keyword.starts_with('#')).then(|| (keyword.to_ascii_lowercase(), arguments))
}

fn read_into(
    directives: &mut Vec<Directive>,
    [root, base]: [&Path; 2],
    file: &Path,
    mut condition: Option<String>,
    depth: usize,
) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other("too many nested includes"));
    }
    let bytes = std::fs::read(root.join(file.strip_prefix("/").unwrap_or(file)))?;
    for (index, text) in String::from_utf8_lossy(&bytes).lines().enumerate() {
        let Some((keyword, arguments)) = split(text) else { continue };
        if keyword == "match" {
            condition = Some(arguments.join(" "));
            continue;
        }
        let file = file.to_owned();
        let line = index + 1;
        let directive = Directive {
            keyword,
            arguments,
            condition: condition.clone(),
            file,
            line,
            base: base.into(),
        };
        directives.push(directive.clone());
        for pattern in directive.patterns().filter(|_| directive.keyword == "include") {
            for found in paths::expand(root, &pattern)? {
                read_into(directives, [root, base], &found, condition.clone(), depth + 1)?;
            }
        }
    }
    Ok(())
}

/// Splits at blanks outside quotes, up to a word that begins with `#`.
pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => {
                let escapes = |&c: &char| "\\'\"".contains(c) || (c == ' ' && quote.is_none());
                word.get_or_insert_default().push(chars.next_if(escapes).unwrap_or(c));
            }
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
