//! A person's UID, GID and shell. The service never hands out the same number twice.

use std::ops::{Range, RangeInclusive};

use keylist::accounts::{PersonId, Shell};
use keylist::{Digest, PersonName, Time};
use keyvouch_api::people::Person;

use crate::prelude::*;

/// The first numbers to hand out. Local users end below them, and subordinate ids begin above.
const FIRST: Range<u32> = 70_000..100_000;
/// Where numbers go on from there: above what containers, FreeIPA and SSSD use by default.
const SECOND: u32 = 2_001_000_000;
const UIDS: RangeInclusive<u32> = 500..=2_147_000_000;
const GIDS: RangeInclusive<u32> = 100..=2_147_000_000;
const NOBODY: RangeInclusive<u32> = 65_534..=65_535;

/// What to change of a person's account.
pub(crate) struct AccountChange {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub shell: Option<Shell>,
}

/// New people who are made in this order, and then given these UIDs, take no number that a later one wants.
pub(crate) fn order_of_numbering(wanted: Option<u32>) -> u32 {
    wanted.map_or(u32::MAX, |uid| uid.wrapping_sub(FIRST.start))
}

impl Write<'_> {
    /// Gives a new person their id, and the UID that a record names if it is still free, or else the next.
    pub(crate) async fn assign_ids(
        &mut self,
        name: &PersonName,
        created_at: Time,
        recorded: Option<u32>,
    ) -> Result<()> {
        // It is not random, so that a restore of a backup from before there were ids gives the same.
        let digest = Digest::of(format!("{} {name}", created_at.unix_ms()));
        let person_id: PersonId = format!("p_{digest:.16}").parse().map_err(anyhow::Error::from)?;
        let uid = match recorded {
            Some(uid)
                if !self.db.exists(sql!("SELECT 1 FROM unix_ids WHERE id = $uid")).await? =>
            {
                uid
            }
            _ => self.db.next_unix_id().await?,
        };
        self.db.insert("unix_ids", columns! { id: uid, person_id, is_automatic: true }).await?;
        Ok(self
            .db
            .update("people", columns! { person_id, uid, gid: uid }, sql!("name = $name"))
            .await?)
    }

    /// Numbers the people whom an older release stored, and lists their accounts.
    pub(crate) async fn assign_missing_ids(&mut self) -> Result<()> {
        let sql = sql!("SELECT name, created_at FROM people WHERE person_id IS NULL ORDER BY seq");
        let people: Vec<(PersonName, Time)> = self.db.all(sql).await?;
        for (name, created_at) in &people {
            self.assign_ids(name, *created_at, None).await?;
        }
        let sql = sql!("SELECT cluster, id FROM team_grants WHERE account IS NULL");
        for (cluster, grant) in
            self.db.all::<(Name, Name)>(sql).await?.iter().filter(|_| !people.is_empty())
        {
            let keys = self.db.keys_covered_by(grant).await?;
            self.touch_keys(cluster, keys).await?;
            self.touch_accounts_of_grant(cluster, grant).await?;
        }
        Ok(())
    }

    /// Returns the audit event, or `None` if nothing changed.
    pub(crate) async fn change_account(
        &mut self,
        person: &mut Person,
        change: AccountChange,
        force: bool,
    ) -> Result<Option<Event>> {
        let before = (person.uid, person.gid, person.shell.clone());
        for (field, id, allowed) in [("uid", change.uid, UIDS), ("gid", change.gid, GIDS)] {
            if id.is_some_and(|id| !allowed.contains(&id) || NOBODY.contains(&id)) {
                let (least, most) = allowed.into_inner();
                return Err(Error::invalid(
                    field,
                    format!("must be from {least} to {most}, and not nobody's"),
                ));
            }
        }
        let name = person.name.clone();
        if let Some(uid) = change.uid.filter(|uid| Some(*uid) != person.uid) {
            self.check_uid(&name, uid, force).await?;
        }
        let follows = change.uid.filter(|_| person.gid == person.uid);
        person.gid = change.gid.or(follows).or(person.gid);
        person.uid = change.uid.or(person.uid);
        person.shell = change.shell.or(person.shell.take());
        let (uid, gid, shell) = (person.uid, person.gid, person.shell.clone());
        if before == (uid, gid, shell.clone()) {
            return Ok(None);
        }
        self.db.update("people", columns! { uid, gid, shell }, sql!("name = $name")).await?;
        let person_id = self.db.person_ids(std::slice::from_ref(&name)).await?.pop();
        let own = columns! { id: uid, person_id, is_automatic: false };
        self.db
            .insert_all(
                "unix_ids",
                vec![own],
                "ON CONFLICT (id) DO UPDATE SET person_id = excluded.person_id",
            )
            .await?;
        let shared = columns! { id: gid, is_automatic: false };
        self.db.insert_all("unix_ids", vec![shared], "ON CONFLICT DO NOTHING").await?;
        self.touch_accounts(None, std::slice::from_ref(&name)).await?;
        Ok(Some(Event::PersonAccountChanged { gid, person: name, shell, uid }))
    }

    async fn check_uid(&mut self, name: &PersonName, uid: u32, force: bool) -> Result<()> {
        let last = sql!(
            "SELECT p.name, p.uid FROM unix_ids i LEFT JOIN people p ON p.person_id = i.person_id
             WHERE i.id = $uid AND i.person_id IS NOT NULL"
        );
        match self.db.first::<(Option<PersonName>, Option<u32>)>(last).await? {
            Some((Some(last), _)) if last == *name => Ok(()),
            Some((Some(last), now)) if now == Some(uid) => {
                Err(Error::conflict(format!("{uid} is the UID of {last}"))
                    .field("uid")
                    .hint("give another"))
            }
            Some((last, _)) if !force => {
                let last = last.map_or("someone who was removed".into(), |last| last.to_string());
                Err(Error::needs_force(format!(
                    "{uid} was the UID of {last}, whose files would become those of {name}"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Db {
    async fn next_unix_id(&mut self) -> Result<u32> {
        let last: Option<u32> =
            self.one(sql!("SELECT MAX(id) FROM unix_ids WHERE is_automatic = 1")).await?;
        let mut next = last.map_or(FIRST.start, |last| last + 1);
        loop {
            next = if FIRST.contains(&next) { next } else { next.max(SECOND) };
            if !self.exists(sql!("SELECT 1 FROM unix_ids WHERE id = $next")).await? {
                return Ok(next);
            }
            next += 1;
        }
    }
}
