//! Which machine a credential was made on, so that a clone of its disk is noticed.

use anyhow::Result;
use keylist::Digest;
use serde::{Deserialize, Serialize};

use super::{Lock, State, replace};

const FILE: &str = "machine";
pub const CLONE: &str =
    "this machine is a clone: its enrolment was made on another, so it confirms no revocation";
pub const CURE: &str = "run `keyvouch-helper enroll` with a join token; or, if it is the same \
                        machine after all, delete the file `machine` in the state directory";

/// Digests, since neither id is meant to be shown.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Machine {
    system: Option<Digest>,
    /// Only root can read it. It tells apart the clones of an image whose machine id was left in.
    hardware: Option<Digest>,
}

impl Machine {
    pub fn this() -> Self {
        let read = |path| {
            let text = std::fs::read_to_string(path).ok()?;
            let id = text.trim().replace('-', "").to_ascii_lowercase();
            (id.len() == 32).then(|| Digest::of(format!("keyvouch machine {id}")))
        };
        Self { system: read("/etc/machine-id"), hardware: read("/sys/class/dmi/id/product_uuid") }
    }

    /// An id that either side lacks says nothing.
    pub fn differs_from(&self, other: &Self) -> bool {
        let pairs = [self.system.zip(other.system), self.hardware.zip(other.hardware)];
        pairs.into_iter().flatten().any(|(own, others)| own != others)
    }
}

/// Where the enrolment and the proposed credential were made.
#[derive(Default, Serialize, Deserialize)]
pub struct Origins {
    enrolled: Machine,
    pub proposed: Machine,
    /// Root has seen that this is not the machine that enrolled.
    noticed: bool,
}

impl Origins {
    pub fn of(here: &Machine) -> Self {
        Self { enrolled: here.clone(), ..Self::default() }
    }

    /// Without the file, nothing is a clone.
    pub fn load(state: &State) -> Self {
        let bytes = std::fs::read(state.path(FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn save(&self, state: &State, _: &Lock) -> Result<()> {
        replace(&state.path(FILE), &serde_json::to_vec(self)?, 0o600)
    }

    pub fn is_clone(&self, here: &Machine) -> bool {
        self.noticed || self.enrolled.differs_from(here)
    }

    /// As [`Self::is_clone`], and leaves word for those who cannot read the hardware's id.
    pub fn notice_clone(state: &State, here: &Machine) -> bool {
        let origins = Self::load(state);
        if !origins.noticed && origins.is_clone(here) {
            let _ = state.lock().and_then(|lock| {
                let origins = Self::load(state);
                Self { noticed: origins.is_clone(here), ..origins }.save(state, &lock)
            });
        }
        origins.is_clone(here)
    }
}
