//! Every row of a service's database, but for what a restore is known to change. A new table or
//! column is compared unless it is listed here.

use std::collections::{BTreeMap, BTreeSet};

use keyvouch_tests::Service;
use serde_json::{Map, Value};

use crate::support::operations::Safe;
use crate::support::team::text;

/// A restore ends sign-ins and invitations, and builds the lists and their history anew.
const OTHER_TABLES: &str = "audit audit_clusters audit_summaries changes console_sign_ins ended_grants invitations merged_records \
    next_credentials observations pages sent_forms service sign_ins sso_requests used_challenges";
/// Generations, the order of rows across tables, what nodes report, how far events have been told, and what the identity provider
/// last answered.
const OTHER_COLUMNS: [(&str, &str); 9] = [
    ("clusters", "epoch counter due change root record revision nodes_revision replayed_up_to"),
    (
        "identities",
        "object_id new_groups refresh_token client asked_at taken_until in_doubt objection is_waiting claimed_groups groups_unknown",
    ),
    ("listed_keys", "since"),
    ("marks", "epoch counter"),
    ("node_versions", "until_epoch until_counter"),
    (
        "nodes",
        "lease last_seen epoch counter confirmed_epoch confirmed_counter signed_epoch signed_counter \
         enforced_epoch enforced_counter enforcing_epoch enforcing_counter due_epoch due_counter \
         helper_version krl_current krl_read_by_sshd records_logins \
         ends_connections unrecorded_at last_error held_host_keys",
    ),
    ("people", "sign_in_by"),
    ("revocations", "made_with announced"),
    ("webhooks", "record observation claim free_at"),
];
/// The tables that say who gets in and who may do what.
const OF_ACCESS: &str = "bans bots identities issuers join_rules join_tokens key_grants members people person_groups person_keys \
    revocations role_bindings scim_groups sso team_grants trusts";

/// Each table's rows. Those that have a `seq` are in its order.
pub struct State(BTreeMap<String, Vec<String>>);

impl State {
    pub fn last_record(backup: &str) -> usize {
        let header: Value = serde_json::from_str(backup.lines().next().unwrap()).unwrap();
        header["records"].as_u64().unwrap() as usize
    }

    pub fn of(service: &Service) -> Self {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for line in Safe::with_backup_of(service).read("backup").lines() {
            let chunk: Value = serde_json::from_str(line).unwrap();
            let (Some(rows), Some(columns)) =
                (chunk["rows"].as_array(), chunk["columns"].as_array())
            else {
                continue;
            };
            let table = text(&chunk["table"]);
            if !OTHER_TABLES.split_whitespace().any(|other| other == table) {
                let rows = rows.iter().map(|row| compared(&table, columns, row));
                tables.entry(table.clone()).or_default().extend(rows);
            }
        }
        Self(BTreeMap::from_iter(tables.into_iter().map(|(table, mut rows)| {
            rows.sort();
            (table, rows.into_iter().map(|(_, row)| row).collect())
        })))
    }

    #[track_caller]
    pub fn assert_same(&self, other: &Self) {
        self.0.keys().chain(other.0.keys()).for_each(|table| self.assert_same_in(other, table));
    }

    #[track_caller]
    pub fn assert_same_access(&self, other: &Self) {
        OF_ACCESS.split_whitespace().for_each(|table| self.assert_same_in(other, table));
    }

    #[track_caller]
    fn assert_same_in(&self, other: &Self, table: &str) {
        let [was, is] = [self, other].map(|state| state.0.get(table).cloned().unwrap_or_default());
        let [old, new] = [&was, &is].map(BTreeSet::from_iter);
        let (lost, gained) =
            (Vec::from_iter(old.difference(&new)), Vec::from_iter(new.difference(&old)));
        assert!(old == new, "{table} has lost {lost:#?} and gained {gained:#?}");
        assert!(was == is, "the rows of {table} have changed their order");
    }
}

/// A row's `seq`, and the columns that are compared.
fn compared(table: &str, columns: &[Value], row: &Value) -> (Option<i64>, String) {
    let mut row = Map::from_iter(columns.iter().map(text).zip(row.as_array().unwrap().clone()));
    let ignored = OTHER_COLUMNS.iter().filter(|(of, _)| *of == table);
    ignored.flat_map(|(_, names)| names.split_whitespace()).for_each(|name| drop(row.remove(name)));
    // No backup has the secret of a later admin token, so a restore gives it a new one.
    if table == "tokens" && row["created_by"] == "host" {
        row.remove("secret");
    }
    // A restore ends a job's sign-in.
    if table == "tokens" && !row["trust"].is_null() {
        row.remove("expires_at");
    }
    // The bans of one revocation have no order among themselves.
    let seq = row.remove("seq").filter(|_| table != "bans");
    row.sort_keys();
    (seq.and_then(|seq| seq.as_i64()), Value::Object(row).to_string())
}
