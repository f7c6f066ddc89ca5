//! Audit records of a release must stay readable, since a restore replays them.

use std::collections::BTreeSet;

use keyvouch_core::audit::event::Event;
use serde_json::Value;
use sqlx::{Connection, SqliteConnection};

/// Whether `new` has all that `old` has, at any depth.
fn includes(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| includes(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| includes(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn every_released_record_is_read_and_written_again_with_all_of_its_fields() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut actions = BTreeSet::new();
    for folder in ["format-1", "d50ac0e", "d50ac0e/leavers"] {
        let file = format!("{}/fixtures/{folder}/data/keyvouch.db", env!("CARGO_MANIFEST_DIR"));
        let records: Vec<(String, String)> = runtime.block_on(async {
            let url = format!("sqlite://{file}?mode=ro&immutable=true");
            let mut db = SqliteConnection::connect(&url).await.unwrap();
            let query = sqlx::query_as("SELECT action, CAST(detail AS TEXT) FROM audit");
            query.fetch_all(&mut db).await.unwrap()
        });
        for (action, detail) in records {
            let read = Event::read(&action, &detail).unwrap_or_else(|e| panic!("{action}: {e}"));
            let event = read.unwrap_or_else(|| panic!("{action} is unknown"));
            let [new, old] =
                [event.detail(None).unwrap(), detail].map(|text| text.parse().unwrap());
            assert!(includes(&new, &old), "{action}: {old} became {new}");
            assert_eq!(event.action(), action);
            actions.insert(action);
        }
    }
    assert!(actions.len() > 20, "{actions:?}");
}

#[test]
fn an_action_of_a_later_release_is_no_error_but_a_damaged_detail_is() {
    assert!(Event::read("webhook.create", "{}").unwrap().is_none());
    assert!(Event::read("node.remove", "{}").is_err());
}
