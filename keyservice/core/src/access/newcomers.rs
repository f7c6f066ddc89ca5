//! Whose ways in an invitation or a newly registered key can change.

use keyvouch_api::sign_ins::Invite;

use super::effects::{Subjects, Watched};
use crate::people::keys::AddPersonKey;
use crate::people::{find, names};
use crate::prelude::*;

impl Watched for Invite {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let stored = names::person(db, &self.person).await?;
        Ok(Subjects::of_people(vec![stored.unwrap_or_else(|| self.person.clone())]))
    }
}

impl Watched for AddPersonKey<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let person = find(db, self.0).await?.name;
        Ok(Subjects::of_people(vec![person]).with_lines(self.1.public_key.iter()))
    }
}
