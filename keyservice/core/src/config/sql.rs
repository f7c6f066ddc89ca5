//! Reading all that a configuration can hold. What has expired counts as gone, except for people.

use std::collections::{BTreeMap, HashSet};

use keylist::accounts::PersonId;
use keylist::{Account, Digest, Fingerprint, PersonName, Time};
use keyvouch_api::bots::Bot;
use keyvouch_api::people::{Group, Person, PersonKey, Source};

use crate::db::prelude::*;
use crate::people::sql::MemberRow;

/// Frequent audit records that change nothing which a plan's steps rely on.
const NO_MOVE: [&str; 22] = [
    "bot.sign-in",
    "join-token.create",
    "key.expire",
    "node.credential",
    "node.destroy",
    "node.enroll",
    "node.host_keys",
    "node.remove",
    "request.approve",
    "request.cancel",
    "request.create",
    "request.deny",
    "request.end",
    "request.use",
    "short_grant.add",
    "short_grant.end",
    "short_grant.release",
    "sign-in.console",
    "sign-in.console.end",
    "sign-in.console.link",
    "sign-in.create",
    "sign-in.remove",
];

/// A group's members, and until when.
pub(super) type Members = BTreeMap<PersonName, Option<Time>>;

impl Db {
    pub(super) async fn has_moved_since(&mut self, seq: i64) -> Result<bool> {
        let harmless =
            sql!("SELECT 1 FROM audit WHERE seq > $seq AND NOT (1 = 1").and_in("action", &NO_MOVE);
        // A sign-in with an invitation registers a key.
        let registers = r#"%"registered":%"#;
        self.exists(harmless.then(sql!("AND detail NOT LIKE $registers)"))).await
    }

    /// Everybody, with their keys. Their `source` only tells whether it is SCIM.
    pub(super) async fn everybody(&mut self) -> Result<BTreeMap<PersonName, Person>> {
        let people: Vec<Person> = self.all(sql!("SELECT * FROM people")).await?;
        let mut people =
            BTreeMap::from_iter(people.into_iter().map(|person| (person.name.clone(), person)));
        for key in self.all::<PersonKey>(sql!("SELECT * FROM person_keys ORDER BY seq")).await? {
            people.entry(key.person.clone()).and_modify(|person| person.keys.push(key));
        }
        for name in self.scim_people_among(&Vec::from_iter(people.keys().cloned())).await? {
            people.entry(name).and_modify(|person| person.source = Source::Scim);
        }
        Ok(people)
    }

    pub(super) async fn every_group(&mut self) -> Result<BTreeMap<Name, (Group, Members)>> {
        let groups: Vec<Group> = self.all(self.select_groups()).await?;
        let mut groups = BTreeMap::from_iter(
            groups.into_iter().map(|group| (group.name.clone(), (group, Members::new()))),
        );
        let members = sql!("SELECT * FROM members WHERE COALESCE(expires_at > $self.now, TRUE)");
        for MemberRow { group, person, expires_at } in self.all(members).await? {
            groups.entry(group).and_modify(|(_, members)| _ = members.insert(person, expires_at));
        }
        Ok(groups)
    }

    pub(super) async fn present_members(&mut self, group: &Name) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT person FROM members WHERE group_name = $group AND COALESCE(expires_at > $self.now, TRUE) ORDER BY 1")).await
    }

    pub(super) async fn every_bot(&mut self) -> Result<Vec<Bot>> {
        self.all(sql!("SELECT * FROM bots ORDER BY name")).await
    }

    /// The unexpired roles or grants in `table`, oldest first.
    pub(super) async fn unexpired<T: Row>(
        &mut self,
        table: &str,
        cluster: Option<&Name>,
    ) -> Result<Vec<T>> {
        let sql = sql!("SELECT * FROM {table} WHERE COALESCE(expires_at > $self.now, TRUE)");
        self.all(sql.and("cluster = ?", &cluster).then(sql!("ORDER BY seq"))).await
    }

    pub(super) async fn clusters_with_grants_of(&mut self, source: &Name) -> Result<HashSet<Name>> {
        let sql = sql!(
            "SELECT cluster FROM team_grants WHERE owner = $source UNION SELECT cluster FROM key_grants WHERE owner = $source"
        );
        Ok(self.all(sql).await?.into_iter().collect())
    }

    /// Whether the last removal of a person of this name was an apply's.
    pub(super) async fn was_removed_by_a_source(&mut self, person: &PersonName) -> Result<bool> {
        let last = sql!(
            "SELECT owner FROM revocations WHERE kind = 'removal' AND person = $person ORDER BY seq DESC LIMIT 1"
        );
        Ok(self.first::<Option<Name>>(last).await?.flatten().is_some())
    }

    /// Counts the unexpired grants and roles whose `column` names this group or bot.
    pub(super) async fn count_holdings(&mut self, column: &str, name: &Name) -> Result<u64> {
        let count = |table| {
            sql!(
                "(SELECT COUNT(*) FROM {table} WHERE {column} = $name AND COALESCE(expires_at > $self.now, TRUE))"
            )
        };
        let sum =
            sql!("SELECT").then(count("team_grants")).then(sql!("+")).then(count("role_bindings"));
        self.one(sum).await
    }

    pub(super) async fn is_cluster_in_use(&mut self, name: &Name) -> Result<bool> {
        for table in
            ["nodes", "key_grants", "team_grants", "role_bindings", "tokens", "join_tokens", "bans"]
        {
            if self.exists(sql!("SELECT 1 FROM {table} WHERE cluster = $name")).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Covers the names and labels of the cluster's nodes, but for the ephemeral ones, which come and go.
    pub(super) async fn digest_of_lasting_nodes(&mut self, cluster: &Name) -> Result<Digest> {
        let nodes = sql!(
            "SELECT name, labels FROM nodes WHERE cluster = $cluster AND status = 'active' AND ephemeral = 0 ORDER BY seq"
        );
        Ok(Digest::of(serde_json::json!(self.all::<(String, String)>(nodes).await?).to_string()))
    }

    pub(super) async fn has_certified_keys(&mut self, cluster: &Name) -> Result<bool> {
        self.exists(sql!("SELECT 1 FROM logins WHERE authority IS NOT NULL AND cluster = $cluster"))
            .await
    }

    /// Those of `keys` that have been registered on someone.
    pub(super) async fn once_registered(
        &mut self,
        keys: &[Fingerprint],
    ) -> Result<Vec<Fingerprint>> {
        self.all_in(sql!("SELECT fingerprint FROM registrations WHERE 1 = 1"), "fingerprint", keys)
            .await
    }

    pub(super) async fn logins_of(&mut self, people: &[&PersonId]) -> Result<Vec<Account>> {
        self.all_in(sql!("SELECT login FROM people WHERE login IS NOT NULL"), "person_id", people)
            .await
    }

    /// Counts the people, bots and keys of nobody that have a grant or a role in the cluster.
    pub(super) async fn count_holders(&mut self, cluster: &Name) -> Result<u64> {
        let live = || sql!("AND COALESCE(expires_at > $self.now, TRUE)");
        let sql = sql!("SELECT COUNT(*) FROM (SELECT COALESCE(person, fingerprint) FROM key_covers WHERE cluster = $cluster")
            .then(live())
            .then(sql!("UNION SELECT person FROM team_covers WHERE cluster = $cluster"))
            .then(live())
            .then(sql!("UNION SELECT COALESCE(person, bot) FROM requesters WHERE COALESCE(cluster, $cluster) = $cluster"))
            .then(live());
        self.one(sql.then(sql!(") AS holders"))).await
    }
}
