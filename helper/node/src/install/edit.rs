//! One atomic change to the file system. Its inverse is another edit, which restores the old state.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::block;
use super::block::BlockPosition;
use crate::state::replace;

/// The `/` of the system that is being wired.
#[derive(Clone)]
pub struct SystemRoot(pub PathBuf);

impl SystemRoot {
    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Resolves a path under this root. Fails if an absolute symlink leads out to the host's files.
    pub fn at(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()));
        let real = path.ancestors().find_map(|part| part.canonicalize().ok());
        let is_inside = real.is_some_and(|real| real.starts_with(&self.0));
        ensure!(
            is_inside,
            "{} leads out of {}; make the link relative",
            path.display(),
            self.0.display()
        );
        Ok(path)
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.at(path).is_ok_and(|path| path.exists())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEdit {
    pub path: PathBuf,
    pub content: Content,
}

/// What a path should contain. `None` and `false` mean that it should not exist.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    File(Option<String>),
    Block(BlockPosition, Option<String>),
    Link(Option<PathBuf>),
    Folder(bool),
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl FileEdit {
    pub fn new(path: impl Into<PathBuf>, content: Content) -> Self {
        Self { path: path.into(), content }
    }

    fn locate(&self, root: &SystemRoot) -> Result<PathBuf> {
        match (&self.content, self.path.parent(), self.path.file_name()) {
            (Content::Link(_), Some(folder), Some(name)) => Ok(root.at(folder)?.join(name)),
            // Edit a symlink's target, so that the link itself is preserved.
            _ => root.at(&self.path).map(|path| path.canonicalize().unwrap_or(path)),
        }
    }

    /// The edit that would restore the current state.
    pub fn inverse(&self, root: &SystemRoot) -> Result<Self> {
        let read = |path: PathBuf| {
            anyhow::Ok(match self.content {
                Content::File(_) => Content::File(if_present(fs::read_to_string(path))?),
                Content::Block(position, _) => {
                    let file = if_present(fs::read(path))?.unwrap_or_default();
                    Content::Block(position, block::get(&file, position)?)
                }
                Content::Link(_) => Content::Link(if_present(fs::read_link(path))?),
                Content::Folder(_) => Content::Folder(path.exists()),
            })
        };
        let content = self.locate(root).and_then(read);
        let content = content.with_context(|| format!("cannot read {}", self.path.display()))?;
        Ok(Self::new(&self.path, content))
    }

    /// Applies the edit and flushes it to disk. It is idempotent.
    pub fn apply(&self, root: &SystemRoot) -> Result<()> {
        if self.inverse(root)? == *self {
            return Ok(());
        }
        let path = self.locate(root)?;
        let change = || {
            match &self.content {
                Content::File(Some(text)) => return rewrite(&path, text.as_bytes()),
                Content::Block(position, text) => {
                    return rewrite(
                        &path,
                        &block::set(&fs::read(&path)?, *position, text.as_deref())?,
                    );
                }
                Content::File(None) | Content::Link(None) => fs::remove_file(&path)?,
                Content::Link(Some(target)) => {
                    if_present(fs::remove_file(&path))?;
                    symlink(target, &path)?;
                }
                Content::Folder(true) => fs::create_dir(&path)?,
                // Ignore failure: the directory stays if others have put files in it.
                Content::Folder(false) => _ = fs::remove_dir(&path),
            }
            Ok(File::open(path.parent().unwrap_or(&path))?.sync_all()?)
        };
        change().with_context(|| format!("cannot change {}", self.path.display()))
    }
}

fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    let old = if_present(fs::metadata(path))?;
    replace(path, bytes, old.as_ref().map_or(0o644, |old| old.mode() & 0o777))?;
    old.map(|old| std::os::unix::fs::chown(path, Some(old.uid()), Some(old.gid()))).transpose()?;
    Ok(())
}
