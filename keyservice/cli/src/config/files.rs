//! Finding, reading and writing a configuration's files, and saved plans.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keyvouch_api::config::{Apply, Config};
use keyvouch_api::limits::CONFIG_BODY;
use keyvouch_import::config::Reader;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::key_file;

/// The YAML files in a folder and below it, by name. Hidden ones, such as `.github`, are not ours.
fn yaml_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let is_hidden = |entry: &walkdir::DirEntry| {
        entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(dir)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry))
    {
        let entry = match entry {
            // An editor's lock file is a hidden link to nowhere.
            Err(error)
                if error
                    .path()
                    .and_then(Path::file_name)
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b".#")) =>
            {
                continue;
            }
            entry => entry?,
        };
        let ending = entry.path().extension().unwrap_or_default();
        if !entry.file_type().is_dir()
            && ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml))
        {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

pub fn read(paths: &[PathBuf]) -> Result<Reader> {
    let mut reader = Reader::default();
    let mut seen = HashSet::new();
    let mut size = 0;
    for path in paths {
        let files = if path.is_dir() { yaml_files(path)? } else { vec![path.clone()] };
        for file in files
            .into_iter()
            .filter(|file| seen.insert(file.canonicalize().unwrap_or(file.clone())))
        {
            match key_file::bytes(&file, CONFIG_BODY) {
                Ok(bytes) => {
                    size += bytes.len();
                    ensure!(
                        size <= CONFIG_BODY,
                        "the files have over {} MiB; split them among sources",
                        CONFIG_BODY >> 20
                    );
                    reader.add(&key_file::name(&file), &bytes);
                }
                Err(error) => reader.refuse_file(&key_file::name(&file), error),
            }
        }
    }
    Ok(reader)
}

/// Returns how many files it wrote.
pub fn export(dir: &Path, config: &Config) -> Result<usize> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    if let Some(file) = yaml_files(dir)?.first() {
        anyhow::bail!(
            "{} is there already; export to a folder that has no YAML files",
            file.display()
        );
    }
    let files = keyvouch_import::config::write(config);
    for (name, text) in &files {
        let path = dir.join(name);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            // Where letter case does not count, two clusters could have the same file.
            std::io::Write::write_all(&mut fs::File::create_new(&path)?, text.as_bytes())
        };
        write().with_context(|| {
            format!("cannot write {}, so the export is incomplete", path.display())
        })?;
    }
    Ok(files.len())
}

#[derive(Serialize, Deserialize)]
struct SavedPlan {
    /// The format's version.
    keyvouch_plan: u32,
    request: Apply,
}

pub fn save_plan(path: &Path, request: Apply) -> Result<()> {
    let text = serde_json::to_vec(&SavedPlan { keyvouch_plan: 1, request })?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub fn load_plan(path: &Path) -> Result<Apply> {
    let name = key_file::name(path);
    let text = key_file::bytes(path, 2 * CONFIG_BODY)
        .and_then(|bytes| keyvouch_import::text::decode(&bytes));
    let text = text.map_err(|error| anyhow::anyhow!("{name}: {}", error.cause))?;
    let saved = serde_json::from_str(&text)
        .ok()
        .filter(|saved: &SavedPlan| saved.keyvouch_plan == 1 && saved.request.digest.is_some());
    Ok(saved
        .with_context(|| {
            format!("{name} is not a saved plan; make one with `keyvouch plan --out`")
        })?
        .request)
}
