//! What a caller should know of a change, whatever its reply holds.

use std::sync::{Arc, Mutex};

use keyvouch_api::limits;

use crate::lock::lock;

/// One request's warnings. A clone adds to the same list.
#[derive(Debug, Clone, Default)]
pub struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    pub(crate) fn extend(&self, warnings: Vec<String>) {
        let mut all = lock(&self.0);
        for mut warning in warnings {
            warning.truncate(warning.floor_char_boundary(limits::WARNING));
            if all.len() < limits::WARNINGS && !all.contains(&warning) {
                all.push(warning);
            }
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }

    pub fn all(&self) -> Vec<String> {
        lock(&self.0).clone()
    }
}
