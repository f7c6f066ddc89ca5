//! Where some ways in came from, and when they were last used.

use std::collections::{HashMap, HashSet};

use keylist::{Note, PersonName, Time};
use keyvouch_api::access::{Access, Via};

use crate::db::prelude::*;
use crate::logins::uses::holder;

row! {
    /// A grant, a role's binding or a token.
    pub(super) struct Made {
        id: Name,
        pub created_at: Time,
        pub created_by: String,
        pub reason: Option<Note>,
        pub last_used_at: Option<Time>,
    }
}

row! {
    pub(super) struct Membership {
        group as "group_name": Name,
        person: PersonName,
        pub created_at: Time,
        pub created_by: Option<String>,
    }
}

row! {
    struct Use {
        /// A grant's id or, for a role, the cluster.
        way: Name,
        holder: String,
        at: Time,
    }
}

pub(super) struct Provenance {
    made: HashMap<Name, Made>,
    memberships: HashMap<(Name, PersonName), Membership>,
    /// By whether it was a role, the grant or cluster, and the holder.
    uses: HashMap<(bool, Name, String), Time>,
}

fn id(way: &Access) -> Option<&Name> {
    way.grant.as_ref().or(way.binding.as_ref()).or(way.token.as_ref())
}

fn distinct<T: std::hash::Hash + Eq>(items: impl Iterator<Item = T>) -> Vec<T> {
    Vec::from_iter(HashSet::<T>::from_iter(items))
}

impl Provenance {
    pub async fn load(db: &mut Db, ways: &[Access]) -> Result<Self> {
        let mut known =
            Self { made: HashMap::new(), memberships: HashMap::new(), uses: HashMap::new() };
        let ids = distinct(ways.iter().filter_map(id));
        let (no_text, no_time) = ("CAST(NULL AS TEXT)", "CAST(NULL AS BIGINT)");
        for (table, reason, used) in [
            ("key_grants", "reason", "last_used_at"),
            ("team_grants", "reason", no_time),
            ("short_grants", "reason", no_time),
            ("role_bindings", no_text, no_time),
            ("tokens", no_text, no_time),
        ] {
            let sql = sql!(
                "SELECT id, created_at, created_by, {reason} AS reason, {used} AS last_used_at FROM {table} WHERE 1 = 1"
            );
            let found: Vec<Made> = db.all_in(sql, "id", &ids).await?;
            known.made.extend(found.into_iter().map(|made| (made.id.clone(), made)));
        }

        let members = distinct(
            ways.iter().filter(|way| way.group.is_some()).filter_map(|way| way.person.as_ref()),
        );
        let found: Vec<Membership> =
            db.all_in(sql!("SELECT * FROM members WHERE 1 = 1"), "person", &members).await?;
        known
            .memberships
            .extend(found.into_iter().map(|m| ((m.group.clone(), m.person.clone()), m)));

        let holders = ways
            .iter()
            .filter_map(|way| holder(way.person.as_ref(), way.bot.as_ref(), way.token.as_ref()));
        let holders = distinct(holders);
        let grants = distinct(
            ways.iter().filter(|way| way.via != Via::Key).filter_map(|way| way.grant.as_ref()),
        );
        for (is_role, sql) in [
            (
                false,
                sql!("SELECT grant_id AS way, holder, at FROM grant_uses WHERE 1 = 1")
                    .and_in("grant_id", &grants),
            ),
            (true, sql!("SELECT cluster AS way, holder, at FROM role_uses WHERE 1 = 1")),
        ] {
            let found: Vec<Use> = db.all_in(sql, "holder", &holders).await?;
            known
                .uses
                .extend(found.into_iter().map(|used| ((is_role, used.way, used.holder), used.at)));
        }
        Ok(known)
    }

    pub fn made(&self, way: &Access) -> Option<&Made> {
        self.made.get(id(way)?)
    }

    pub fn membership(&self, way: &Access) -> Option<&Membership> {
        self.memberships.get(&(way.group.clone()?, way.person.clone()?))
    }

    pub fn last_use(&self, way: &Access, holder: Option<String>) -> Option<Time> {
        let used = way.grant.as_ref().unwrap_or(&way.cluster);
        self.uses.get(&(way.via == Via::Role, used.clone(), holder?)).copied()
    }
}

impl Db {
    /// The latest login on record with this way's key, through its grant or with none.
    pub(super) async fn last_login(&mut self, way: &Access) -> Result<Option<Time>> {
        let sql = sql!(
            "SELECT MAX(started_at) FROM logins WHERE (fingerprint = $way.fingerprint OR authority = $way.fingerprint)
             AND account = $way.account AND cluster || '' = $way.cluster"
        );
        let sql = sql.and("node || '' = ?", &way.node_id).and("grant_id = ?", &way.grant);
        self.one(sql.and_if(way.grant.is_none(), "grant_id IS NULL")).await
    }
}
