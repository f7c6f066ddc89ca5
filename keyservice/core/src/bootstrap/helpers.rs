//! The programs that new machines download. A machine's boot config names a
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

const HELPER: &str = "keyvouch-helper";
const NODE: &str = "keyvouch-node";

#[derive(Default)]
pub struct Helpers {
    /// The paths of the current helpers. If two share an architecture, the later one is used.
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
    architecture: &'static str,
    sha256: Digest,
    bytes: Arc<[u8]>,
}

impl Helpers {
    /// Uses the helper next to this program, if there is one, and the `given` files.
    pub fn new(dir: &DataDir, given: &[PathBuf]) -> Result<Self> {
        let beside = std::env::current_exe().map(|own| own.with_file_name(HELPER));
        let files = beside.into_iter().chain(given.iter().cloned()).collect();
        let helpers = Self { files, kept: Some(dir.path().join("helpers")), ..Self::default() };
        for path in given {
            helpers.load_pair(path).with_context(|| format!("--helper {}", path.display()))?;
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
        let architecture = architecture(&bytes)?;
        let sha256 = Digest::of(&bytes);
        let one = Loaded { path: path.to_owned(), stamp, architecture, sha256, bytes };
        loaded.push(one.clone());
        Ok(one)
    }

    /// Loads a helper, and the keyvouch-node that lies beside it and is named like it.
    fn load_pair(&self, path: &Path) -> Result<(Loaded, Option<Loaded>)> {
        let helper = self.load(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = if name.contains(HELPER) { name.replace(HELPER, NODE) } else { NODE.into() };
        let path = path.with_file_name(name);
        let node = self.load(&path).ok().filter(|node| node.architecture == helper.architecture);
        // A helper that needs the other program holds its name.
        let needs_node = || helper.bytes.windows(NODE.len()).any(|text| text == NODE.as_bytes());
        ensure!(
            node.is_some() || !needs_node(),
            "it needs {NODE} for {}; put that at {}",
            helper.architecture,
            path.display()
        );
        Ok((helper, node))
    }

    fn present(&self) -> impl Iterator<Item = (Loaded, Option<Loaded>)> {
        self.files.iter().rev().filter_map(|path| self.load_pair(path).ok())
    }

    /// Returns each architecture's programs, and saves copies, since configs will name their hashes.
    pub fn keep_current(&self) -> Result<Vec<Helper>> {
        let mut pinned = Vec::<Helper>::new();
        for (helper, node) in self.present() {
            if pinned.iter().any(|other| other.architecture == helper.architecture) {
                continue;
            }
            for one in node.iter().chain([&helper]) {
                self.keep(one.sha256, &one.bytes).context("cannot keep a copy of the helper")?;
            }
            pinned.push(Helper {
                architecture: helper.architecture.into(),
                sha256: helper.sha256,
                node_sha256: node.map(|node| node.sha256),
            });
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
        let present = self.present().flat_map(|(helper, node)| [helper].into_iter().chain(node));
        let mut all = present.chain(std::iter::once_with(kept).flatten());
        all.find(|one| one.sha256 == digest).map(|one| one.bytes)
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
