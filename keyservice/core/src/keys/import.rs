//! Importing grants: one write, however many there are.

use keyvouch_api::ItemProblem;
use keyvouch_api::import::{Import, Imported};
use keyvouch_api::keys::{AddKey, AddedKey};

use super::batch;
use super::batch::{Granted, Kind};
use crate::access::effects::{Subjects, Watched};
use crate::prelude::*;

#[derive(Clone)]
pub struct ImportGrants<'a>(pub &'a str, pub &'a Import);

impl Change for ImportGrants<'_> {
    type Outcome = Imported;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run
    }

    async fn prepare(&self, _: &Service, _: &Actor) -> Result<Urgency> {
        Ok(batch::urgency("key.import", self.1.keys.len() + self.1.grants.len()))
    }

    fn check(&self) -> Result<()> {
        if self.1.keys.len() + self.1.grants.len() > limits::IMPORT {
            return Err(Error::invalid("keys", format!("give {} at most", limits::IMPORT))
                .hint("split the import"));
        }
        Ok(())
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Imported> {
        let Self(cluster, request) = self;

        let keep = |index, key: AddedKey| (index, key.created, key.warnings);
        let Granted { items, skipped, team_grants } =
            batch::grant(write, cluster, request, Kind::Import, keep).await?;
        let mut imported = Imported {
            created: Vec::new(),
            grants_created: team_grants.len(),
            grants: team_grants,
            existing: 0,
            refused: skipped.iter().map(|(index, error)| error.as_item(*index)).collect(),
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

impl Write<'_> {
    /// Grants the keys that can be granted. Returns the grants by their index, and the refusals.
    pub(crate) async fn grant_valid_keys(
        &mut self,
        cluster: &str,
        keys: Vec<AddKey>,
    ) -> Result<(Vec<(usize, AddedKey)>, Vec<(usize, Error)>)> {
        self.actor.authorize(Action::ManageGrants(Some(cluster)))?;
        let request = Import { keys, grants: Vec::new(), dry_run: false, skip_invalid: true };
        let granted =
            batch::grant(self, cluster, &request, Kind::Import, |index, key| (index, key)).await?;
        Ok((granted.items, granted.skipped))
    }
}

impl Watched for ImportGrants<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let Self(cluster, Import { keys, grants, .. }) = self;
        let mut people =
            Vec::from_iter(grants.iter().filter_map(|placed| placed.grant.person.clone()));
        for group in grants.iter().filter_map(|placed| placed.grant.group.as_ref()) {
            people.extend(db.members(group).await?);
        }
        let cluster = Some(crate::clusters::lookup::find_cluster(db, cluster).await?.name);
        Ok(Subjects { cluster, people, ..Subjects::of_requesters() }
            .with_lines(keys.iter().map(|key| &key.public_key)))
    }
}
