//! `audit archive`.

use keyvouch_tests::{Key, Service, scratch};
use serde_json::json;

use crate::support::operations::{KEYS, Safe, does, listed};

#[test]
fn archived_records_leave_a_trail_that_verifies_and_still_replay_from_their_file() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..1);
    let safe = Safe::with_backup_of(&service);
    service.revoke(&Key::numbered(0));
    does(&service, "person add ann");
    let (whole, times) = (safe.export(&service), listed(&service, "/v1/audit", "at"));
    let archive = |name| {
        let before = times.last().unwrap().as_str().unwrap();
        service.cli(&["audit", "archive", &safe.path(name), "--before", before])
    };
    archive("missing/archive").fails_with("cannot write");
    let wrong = json!({ "seq": 2, "hash": "0".repeat(64) });
    service.post("/v1/audit/archive", wrong).refused(422, "export the records first");
    archive("archive").ok();
    archive("archive").fails_with("name a new file");
    assert_eq!(listed(&service, "/v1/audit", "action"), ["person.create", "audit.archive"]);
    does(&service, "audit verify");

    let whole = std::fs::read_to_string(whole).unwrap();
    let rest = safe.export(&service);
    let joined = safe.read("archive") + &safe.read("export");
    assert!(joined.starts_with(&whole));
    let (later, joined) = (Safe::with_backup_of(&service), safe.write("joined", &joined));
    later.restore(&scratch(), &["--replay", &joined]).ok();
    safe.restore(&scratch(), &["--replay", &rest]).fails_with("whole, unfiltered export");
    let (service, _) = safe.replace(service, &["--replay", &joined]);
    assert!(listed(&service, KEYS, "id").is_empty());
}
