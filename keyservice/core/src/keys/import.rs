//! Importing grants: one write, however many there are.

use keyvouch_api::import::{Import, Imported};
use keyvouch_api::keys::AddedKey;
use keyvouch_api::{ItemProblem, limits};

use super::Granted;
use crate::auth::actor::Actor;
use crate::error::{Error, Result};
use crate::service::Service;

impl Service {
    pub async fn import(&self, actor: &Actor, cluster: &str, request: Import) -> Result<Imported> {
        if request.keys.len() + request.grants.len() > limits::IMPORT {
            return Err(Error::invalid("keys", format!("give {} at most", limits::IMPORT))
                .hint("split the import"));
        }
        let keep = |index, key: AddedKey| (index, key.created, key.warnings);
        let Granted { items, skipped: refused, team_grants } =
            self.grant_keys(actor, cluster, &request, "key.import", keep).await?;
        let mut imported = Imported {
            created: Vec::new(),
            grants_created: team_grants,
            existing: 0,
            refused,
            warnings: Vec::new(),
        };
        for (index, created, warnings) in items {
            if created {
                imported.created.push(index);
            } else {
                imported.existing += 1;
            }
            imported
                .warnings
                .extend(warnings.into_iter().map(|detail| ItemProblem::warning(index, detail)));
        }
        Ok(imported)
    }
}
