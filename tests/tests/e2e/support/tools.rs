//! Other people's programs, which `tests/platforms/tools.sh` installs.

use std::path::{Path, PathBuf};

use keyvouch_tests::skip;

pub fn in_tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn folder_or_skip(tool: &str) -> Option<PathBuf> {
    let folder = in_tests("../target/platforms").join(tool);
    if !folder.join("complete").exists() {
        skip(&format!("what `tests/platforms/tools.sh {tool}` installs"));
        return None;
    }
    Some(folder)
}
