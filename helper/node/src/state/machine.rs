//! Records which machine a credential was made on, to detect a clone of its disk.

use keylist::Digest;
use keyvouch_lookup::state::StateDir;
use serde::{Deserialize, Serialize};

use super::Saved;

pub const CLONE: &str =
    "this machine is a clone: its enrolment was made on another, so it confirms no revocation";
pub const CLONE_FIX: &str = "run `keyvouch-helper enroll` with a join token; or, if it is the same \
                        machine after all, delete the file `machine` in the state directory";

/// A machine's /etc/machine-id and DMI UUID, stored as digests since neither should be disclosed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MachineIds {
    system: Option<Digest>,
    /// The DMI UUID, which only root can read. It reveals clones that share an /etc/machine-id.
    hardware: Option<Digest>,
}

impl MachineIds {
    pub fn this() -> Self {
        let read = |path| {
            let text = std::fs::read_to_string(path).ok()?;
            let id = text.trim().replace('-', "").to_ascii_lowercase();
            (id.len() == 32).then(|| Digest::of(format!("keyvouch machine {id}")))
        };
        Self { system: read("/etc/machine-id"), hardware: read("/sys/class/dmi/id/product_uuid") }
    }

    /// Whether these are different machines. An id that either machine lacks is not compared.
    pub fn differs_from(&self, other: &Self) -> bool {
        let pairs = [self.system.zip(other.system), self.hardware.zip(other.hardware)];
        pairs.into_iter().flatten().any(|(own, others)| own != others)
    }
}

/// The ids of the machine that enrolled, and of the machine that made `Identity::proposed`.
#[derive(Default, Serialize, Deserialize)]
pub struct MachineRecord {
    enrolled: MachineIds,
    pub proposed: MachineIds,
    /// Set once root has detected that this is not the machine that enrolled.
    noticed: bool,
}

impl Saved for MachineRecord {
    const FILE: &str = "machine";
}

impl MachineRecord {
    pub fn of(here: &MachineIds) -> Self {
        Self { enrolled: here.clone(), ..Self::default() }
    }

    /// Loads the record. If it is missing or damaged, the machine does not count as a clone.
    pub fn load(state: &StateDir) -> Self {
        state.read_json(Self::FILE).unwrap_or_default()
    }

    pub fn is_clone(&self, here: &MachineIds) -> bool {
        self.noticed || self.enrolled.differs_from(here)
    }

    /// Like [`Self::is_clone`], but saves the result for processes that cannot read the DMI UUID.
    pub fn detect_clone(state: &StateDir, here: &MachineIds) -> bool {
        let machines = Self::load(state);
        if !machines.noticed && machines.is_clone(here) {
            let _ = state.lock().and_then(|lock| {
                let machines = Self::load(state);
                Self { noticed: machines.is_clone(here), ..machines }.save(state, &lock)
            });
        }
        machines.is_clone(here)
    }
}
