//! Importing grants: one write, however many there are.

use std::collections::HashSet;

use super::actor::Actor;
use super::keys::Granted;
use super::{Error, Result, Service};
use crate::api::ItemProblem;
use crate::api::import::{Import, Imported};
use crate::limits;

impl Service {
    pub async fn import(&self, actor: &Actor, cluster: &str, request: Import) -> Result<Imported> {
        let count = request.keys.len();
        if count + request.grants.len() > limits::IMPORT {
            let cure = format!("give {} at most; split the import", limits::IMPORT);
            return Err(Error::invalid("keys", cure));
        }
        let Granted { items: added, skipped: refused, team_grants } =
            self.grant_keys(actor, cluster, request, "key.import").await?;
        let left_out: HashSet<_> = refused.iter().map(|item| item.index).collect();
        let mut imported = Imported {
            created: Vec::new(),
            grants_created: team_grants,
            existing: 0,
            refused,
            warnings: Vec::new(),
        };
        for (index, key) in (0..count).filter(|index| !left_out.contains(index)).zip(added) {
            if key.created {
                imported.created.push(index);
            } else {
                imported.existing += 1;
            }
            imported
                .warnings
                .extend(key.warnings.into_iter().map(|detail| ItemProblem { index, detail }));
        }
        Ok(imported)
    }
}
