//! Checks the manual against the product: its commands run, and its reference matches the code.

mod commands;
mod links;
mod settings;
mod walks;

use std::fs;
use std::path::{Path, PathBuf};

pub use commands::reference;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The files below a folder of the repository, as paths from the repository's root.
fn files(folder: &str) -> Vec<String> {
    let below = |entry: fs::DirEntry| {
        let name = format!("{folder}/{}", entry.file_name().display());
        if entry.path().is_dir() { files(&name) } else { vec![name] }
    };
    fs::read_dir(path(folder)).unwrap().flatten().flat_map(below).collect()
}

fn pages() -> Vec<String> {
    let mut pages = files("docs");
    pages.retain(|name| name.ends_with(".md"));
    pages.extend(["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"].map(String::from));
    pages
}

/// A page without its code blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// Each piece of text in backquotes.
fn quoted(text: &str) -> Vec<String> {
    text.split('`').skip(1).step_by(2).map(String::from).collect()
}

/// The commands in a page's `sh` blocks and after the prompts of its `console` blocks.
fn commands(page: &str) -> Vec<String> {
    let mut found = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        let text = text.replace("\\\n", " ").replace("&&\n", "&&");
        let lines = text.lines().filter_map(|line| match language {
            "sh" => Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#')),
            "console" => line.strip_prefix("$ "),
            _ => None,
        });
        found.extend(lines.map(String::from));
    }
    found
}
