//! The programs that keyvouch is compared with, as `tests/peers/run.sh` unpacks and runs them.

pub mod nchan;
mod nginx;
mod sssd;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use nginx::Nginx;
pub use sssd::Sssd;

/// The folder that holds `run.sh` and the peers' settings.
pub const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

/// The error says why this machine cannot run the peer.
pub type Peer<T> = Result<T, String>;

/// The folder that holds a peer's packages.
pub struct Unpacked(PathBuf);

impl Unpacked {
    pub fn find(name: &str) -> Peer<Self> {
        let peers = std::env::var_os("KEYVOUCH_PEERS").ok_or("not run by `make bench`")?;
        let folder = Path::new(&peers).join(name);
        folder.is_dir().then_some(Self(folder)).ok_or(format!("{name} could not be unpacked"))
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.0.join("usr/bin").join(name)
    }

    /// The folder of the unpacked libraries, which this machine may lack.
    pub fn libraries(&self) -> PathBuf {
        self.0.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH))
    }
}

/// The account that has the `number`th key.
fn account(number: usize) -> String {
    format!("user{number}")
}

fn start(peer: &str, folder: &Path) -> keyvouch_tests::Daemon {
    let mut command = Command::new(format!("{FILES}/run.sh"));
    keyvouch_tests::Daemon::start(command.arg(peer).arg(folder), &folder.join("log"))
}
