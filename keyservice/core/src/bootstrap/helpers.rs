//! The `keyvouch-helper` binaries that new machines download. A machine's boot config names a
//! binary by its hash, so old binaries are kept and upgrading the service breaks no config.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use keylist::Digest;
use keyvouch_api::bootstrap::Helper;
use keyvouch_data_dir::DataDir;

use crate::lock::lock;

#[derive(Default)]
pub struct Helpers {
    /// The paths of the current binaries. If two share an architecture, the later one is used.
    files: Vec<PathBuf>,
    kept: Option<PathBuf>,
    /// A cache, so that anonymous downloads cannot make the service reread and rehash a binary.
    loaded: Mutex<Vec<Loaded>>,
}

#[derive(Clone)]
struct Loaded {
    path: PathBuf,
    /// The file's length and modification time, to detect that it was replaced.
    stamp: (u64, SystemTime),
    helper: Helper,
    bytes: Arc<[u8]>,
}

impl Helpers {
    /// Uses the helper next to this program, if there is one, and the `given` files.
    pub fn new(dir: &DataDir, given: &[PathBuf]) -> Result<Self> {
        let beside = std::env::current_exe().map(|own| own.with_file_name("keyvouch-helper"));
        let files = beside.into_iter().chain(given.iter().cloned()).collect();
        let helpers = Self { files, kept: Some(dir.path().join("helpers")), ..Self::default() };
        for path in given {
            helpers.load(path).with_context(|| format!("--helper {}", path.display()))?;
        }
        Ok(helpers)
    }

    fn load(&self, path: &Path) -> Result<Loaded> {
        let found = fs::metadata(path)?;
        let stamp = (found.len(), found.modified()?);
        let mut loaded = lock(&self.loaded);
        loaded.retain(|one| one.path != path || one.stamp == stamp);
        if let Some(one) = loaded.iter().find(|one| one.path == path) {
            return Ok(one.clone());
        }
        let bytes: Arc<[u8]> = fs::read(path)?.into();
        let helper =
            Helper { architecture: architecture(&bytes)?.into(), sha256: Digest::of(&bytes) };
        let one = Loaded { path: path.to_owned(), stamp, helper, bytes };
        loaded.push(one.clone());
        Ok(one)
    }

    fn present(&self) -> impl Iterator<Item = Loaded> {
        self.files.iter().rev().filter_map(|path| self.load(path).ok())
    }

    /// Returns each architecture's helper, and saves a copy, since configs will name its hash.
    pub fn keep_current(&self) -> Result<Vec<Helper>> {
        let mut pinned = Vec::<Helper>::new();
        for Loaded { helper, bytes, .. } in self.present() {
            if pinned.iter().all(|other| other.architecture != helper.architecture) {
                self.keep(helper.sha256, &bytes).context("cannot keep a copy of the helper")?;
                pinned.push(helper);
            }
        }
        Ok(pinned)
    }

    fn keep(&self, digest: Digest, bytes: &[u8]) -> std::io::Result<()> {
        let Some(folder) = &self.kept else { return Ok(()) };
        let path = folder.join(digest.to_string());
        if !path.exists() {
            fs::create_dir_all(folder)?;
            let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
            file.write_all(bytes)?;
            file.commit()?;
        }
        Ok(())
    }

    pub fn get(&self, digest: Digest) -> Option<Arc<[u8]>> {
        let kept = || self.load(&self.kept.as_ref()?.join(digest.to_string())).ok();
        let mut all = self.present().chain(std::iter::once_with(kept).flatten());
        all.find(|one| one.helper.sha256 == digest).map(|one| one.bytes)
    }
}

/// Reads the architecture from the ELF header, and names it as `uname -m` does.
fn architecture(program: &[u8]) -> Result<&'static str> {
    ensure!(program.starts_with(b"\x7fELF\x02"), "it is not a 64-bit Linux program");
    match program.get(18..20) {
        Some([62, 0]) => Ok("x86_64"),
        Some([183, 0]) => Ok("aarch64"),
        Some([21, 0]) => Ok("ppc64le"),
        Some([243, 0]) => Ok("riscv64"),
        Some([0, 22]) => Ok("s390x"),
        _ => anyhow::bail!("its architecture is not known; serve it elsewhere, with --helper-url"),
    }
}
