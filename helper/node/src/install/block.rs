//! Edits the lines between `# BEGIN keyvouch` and `# END keyvouch` in a file that keyvouch does not
//! own, preserving every other byte.

use std::ops::Range;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::sshd::config;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockPosition {
    /// Before every setting.
    Top,
    /// After the global settings, before every `Match` block.
    FirstMatch,
}

impl BlockPosition {
    fn markers(self) -> [&'static str; 2] {
        match self {
            Self::Top => ["# BEGIN keyvouch", "# END keyvouch"],
            Self::FirstMatch => ["# BEGIN keyvouch overrides", "# END keyvouch overrides"],
        }
    }
}

fn lines(file: &[u8]) -> Vec<&[u8]> {
    file.split_inclusive(|&byte| byte == b'\n').collect()
}

/// The block's range of lines, counted from 0 and including its markers.
pub fn find(file: &[u8], position: BlockPosition) -> Result<Option<Range<usize>>> {
    let at = |mark: &str| lines(file).iter().position(|line| line.trim_ascii() == mark.as_bytes());
    let [begin, end] = position.markers();
    match (at(begin), at(end)) {
        (None, None) => Ok(None),
        (Some(first), Some(last)) if first < last => Ok(Some(first..last + 1)),
        _ => bail!("its lines `{begin}` and `{end}` do not match up; put the missing one back"),
    }
}

pub fn get(file: &[u8], position: BlockPosition) -> Result<Option<String>> {
    let inside = |at: Range<usize>| lines(file)[at.start + 1..at.end - 1].concat();
    Ok(find(file, position)?.map(|at| String::from_utf8_lossy(&inside(at)).into_owned()))
}

pub fn set(file: &[u8], position: BlockPosition, text: Option<&str>) -> Result<Vec<u8>> {
    // If the file has no final newline, add one for the edit and remove it afterwards.
    let lacks_newline = file.last().is_some_and(|&last| last != b'\n');
    let terminated = [file, if lacks_newline { b"\n" } else { b"" }].concat();
    let mut lines = lines(&terminated);
    let is_match = |line: &&[u8]| {
        config::split(&String::from_utf8_lossy(line)).is_some_and(|(word, _)| word == "match")
    };
    let insert_at = match position {
        BlockPosition::Top => usize::from(file.starts_with(b"#%PAM")),
        BlockPosition::FirstMatch => lines.iter().position(is_match).unwrap_or(lines.len()),
    };
    let [begin, end] = position.markers();
    let block = text.map(|text| format!("{begin}\n{text}{end}\n"));
    lines.splice(
        find(file, position)?.unwrap_or(insert_at..insert_at),
        block.as_ref().map(String::as_bytes),
    );
    let mut edited = lines.concat();
    edited.pop_if(|_| lacks_newline);
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_a_block_restores_the_file() {
        let files: [&[u8]; 5] = [
            b"",
            b"Port 22",
            b"# caf\xe9\r\nPort 22\r\n",
            b"#%PAM-1.0",
            b"Port 22\nMatch all\nX y",
        ];
        for file in files {
            for position in [BlockPosition::Top, BlockPosition::FirstMatch] {
                let with = set(file, position, Some("Match all\n")).unwrap();
                assert_eq!(get(&with, position).unwrap().unwrap(), "Match all\n");
                assert_eq!(set(&with, position, Some("Match all\n")).unwrap(), with);
                assert_eq!(set(&with, position, None).unwrap(), file);
            }
        }
    }

    #[test]
    fn a_block_without_its_end_marker_is_not_removed() {
        assert!(set(b"# BEGIN keyvouch\nPort 22\n", BlockPosition::Top, None).is_err());
    }
}
