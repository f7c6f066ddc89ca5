//! The node's credential, and the id, name and cluster that it got when it enrolled.

use std::io::ErrorKind;

use anyhow::{Context, Result};
use keylist::Name;
use serde::{Deserialize, Serialize};

use super::StateDir;

pub const FILE: &str = "identity";

#[derive(Default, Serialize, Deserialize)]
pub struct Identity {
    pub enrolment: Option<Enrolment>,
    /// A new credential, saved before it is sent to the service so that a lost reply does no harm.
    /// `enrolment` stays in use until the service accepts the new credential.
    pub proposed: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    pub id: String,
    pub name: Name,
    pub cluster: Name,
    pub credential: String,
}

impl Identity {
    pub fn load(state: &StateDir) -> Result<Self> {
        let path = state.path(FILE);
        match std::fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).ok().with_context(|| {
                format!("{} is damaged; run `keyvouch-helper enroll --force`", path.display())
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error).with_context(|| {
                format!("cannot read {}; run as root or as its owner", path.display())
            }),
        }
    }
}
