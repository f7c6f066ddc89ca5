//! The error that stops reading.

/// Why a file, or a block in it, cannot be read at all.
#[derive(Debug)]
pub struct Unreadable {
    /// The line number, counted from 1. 0 means the whole file.
    pub line: usize,
    pub cause: String,
}

impl Unreadable {
    pub fn at(line: usize, cause: impl ToString) -> Self {
        Self { line, cause: cause.to_string() }
    }
}
