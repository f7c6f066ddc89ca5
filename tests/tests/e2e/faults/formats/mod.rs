//! Every later release must read all that an earlier one stored, as saved in `tests/fixtures`.

mod exchanges;
mod leavers;
mod making;
mod replay;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use keyvouch_tests::{Key, Node, Postgres, Run, Service, bare_command, scratch};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::clocks::{Faketime, YEAR, seconds_ahead};
use super::{KEYS, copy, grant, restart_by, status, text};

use crate::support::team::of_grants;

/// The URL that the fixtures contain in place of the real service's.
const URL: &str = "https://keys.example.com:7422";
/// Numbered keys, for the account `core`.
const GRANTED: usize = 0;
const BREAK_GLASS: usize = 1;
const REVOKED: usize = 2;
/// Listings that lose items as time passes.
const FLEETING: [&str; 5] = ["/sign-ins", "/invitations", "/drift", "/short-grants", "/access"];

/// A folder of `tests/fixtures`.
#[derive(Clone, Copy)]
struct Fixtures(&'static str);

impl Fixtures {
    /// What the release `d50ac0e` stores.
    const RELEASED: Self = Self("d50ac0e");
    /// `format-1` is the same format, from before the console had a table.
    const ALL: [Self; 2] = [Self("format-1"), Self::RELEASED];

    fn path(self, name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(self.0).join(name)
    }

    fn read(self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    fn serve(self) -> Service {
        let directory = scratch();
        copy(&self.path("data"), directory.path());
        Service::in_directory(directory, &[])
    }
}

/// Asserts that `found` contains everything in `kept`, comparing scalars with `agree`. Objects may
/// have gained fields.
fn assert_covers(found: &Value, kept: &Value, at: &str, agree: fn(&Value, &Value, &str) -> bool) {
    match (found, kept) {
        (Value::Object(found), Value::Object(kept)) => {
            for (name, kept) in kept {
                let at = format!("{at}.{name}");
                let found = found.get(name).unwrap_or_else(|| panic!("{at} is gone"));
                assert_covers(found, kept, &at, agree);
            }
        }
        (Value::Array(found), Value::Array(kept)) if found.len() == kept.len() => {
            for (index, (found, kept)) in found.iter().zip(kept).enumerate() {
                assert_covers(found, kept, &format!("{at}[{index}]"), agree);
            }
        }
        _ => assert!(agree(found, kept, at), "{at} was {kept}, and is {found}"),
    }
}

/// Compares each recorded listing with the service's, except those whose path ends in one of `but`.
fn assert_lists_as_before(
    set: Fixtures,
    service: &Service,
    but: &[&str],
    agree: fn(&Value, &Value, &str) -> bool,
) {
    for (path, kept) in set.json("listings.json")["listings"].as_object().unwrap() {
        if !but.iter().any(|end| path.ends_with(end)) {
            let mut found = service.get(path).expect(200);
            if path == "/v1/access" {
                found["items"] = of_grants(found["items"].take());
            }
            assert_covers(&found, kept, path, agree);
        }
    }
    service.get("/v1/audit/verify").expect(200);
}

fn is_same(found: &Value, kept: &Value, _: &str) -> bool {
    found == kept
}

/// The fixtures' node, copied to a scratch directory and pointed at this service.
fn node_of(set: Fixtures, service: &Service) -> Node {
    let node = Node::blank();
    copy(&set.path("node/."), node.directory.path());
    node.set("urls", vec![service.url.clone()]);
    for (setting, name) in [("state_dir", "state"), ("run_dir", "run"), ("sshd_config", "sshd")] {
        node.set(setting, node.path(name).to_str().unwrap());
    }
    node
}

fn admitted(helper: impl Fn() -> Command) -> [bool; 3] {
    [GRANTED, BREAK_GLASS, REVOKED].map(|number| {
        let key = Key::numbered(number);
        !helper().args(["keys", "--", "core"]).args(key.split(' ')).run().ok().is_empty()
    })
}

/// Asserts that the fixtures' node syncs one more change with no manual step.
fn assert_goes_on(set: Fixtures, service: &Service) {
    let node = node_of(set, service);
    service.post(KEYS, grant(1000)).expect(201);
    node.sync();
    assert!(node.admits(&Key::numbered(1000)));
    assert_eq!(admitted(|| node.command()), [true, true, false]);
    assert_eq!(status(&node)["problems"], json!([]));
}

#[test]
fn the_data_directory_opens_and_serves_its_old_node_and_join_token() {
    for set in Fixtures::ALL {
        let service = set.serve();
        assert_lists_as_before(set, &service, &FLEETING, is_same);
        assert_goes_on(set, &service);
        Node::blank().enroll(&[&service.url], set.read("join.token").trim(), "new").ok();
    }
}

#[test]
fn the_data_directory_is_whole_on_the_day_of_its_making_and_in_twenty_years() {
    let Some(faketime) = Faketime::or_skip() else { return };
    for set in Fixtures::ALL {
        // Use plain HTTP, since the client would reject certificates issued at the faked time.
        let arguments = ["--behind-tls-proxy", "--url", URL];
        let mut service = Service::on_sqlite(&arguments);
        service.stop();
        fs::remove_dir_all(service.data_dir()).unwrap();
        copy(&set.path("data"), &service.data_dir());
        service.token = set.read("data/admin.token").trim().into();
        let then = seconds_ahead(&set.json("listings.json")["at"]);
        for (ahead, but) in [(then, &[][..]), (then + 20 * YEAR, &FLEETING)] {
            let keyvouch = faketime.ahead_by(ahead, bare_command(&service.directory));
            restart_by(&mut service, keyvouch, &arguments);
            assert_lists_as_before(set, &service, but, is_same);
        }
    }
}

fn restore(directory: &TempDir, backup: &Path, arguments: &[&str]) -> keyvouch_tests::Ran {
    let mut keyvouch = bare_command(directory);
    keyvouch.current_dir(directory).args(["restore", "--data-dir", "data"]);
    keyvouch.arg(backup).args(arguments).run()
}

fn assert_restores(set: Fixtures, arguments: &[&str]) {
    let directory = scratch();
    restore(&directory, &set.path("backup"), &[&["--accept-loss"], arguments].concat()).ok();
    let service = Service::in_directory(directory, &[]);
    // A restore adds audit records, extends leases, and starts an epoch that no node has yet.
    assert_lists_as_before(
        set,
        &service,
        &[&FLEETING[..], &["/audit"]].concat(),
        |found, kept, at| {
            let is_epoch = at.starts_with("/v1/clusters.") && at.contains(".generation");
            found == kept
                || is_epoch
                || at.ends_with(".current")
                || at.ends_with(".list_expires_by")
        },
    );
    assert_goes_on(set, &service);
}

#[test]
fn the_backup_restores_to_sqlite() {
    for set in Fixtures::ALL {
        assert_restores(set, &[]);
    }
}

#[test]
fn the_backup_restores_to_postgres() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    for set in Fixtures::ALL {
        assert_restores(set, &["--database", &postgres.database()]);
    }
}

#[test]
fn a_backup_of_a_newer_format_or_database_is_refused_and_leaves_nothing_in_the_way() {
    for set in Fixtures::ALL {
        let (directory, backup) = (scratch(), set.read("backup"));
        let (header, rest) = backup.split_once('\n').unwrap();
        for field in ["keyvouch_backup", "database_version"] {
            let mut header: Value = serde_json::from_str(header).unwrap();
            header[field] = 999.into();
            let (path, newer) = (directory.path().join(field), format!("{header}\n{rest}"));
            fs::write(&path, &newer).unwrap();
            restore(&directory, &path, &["--accept-loss"]).fails_with("a newer keyvouch");
            assert!(fs::read_to_string(path).unwrap() == newer);
        }
        restore(&directory, &set.path("backup"), &["--accept-loss"]).ok();
    }
}

#[test]
fn the_node_answers_from_its_cache_offline_and_then_sends_what_it_had_spooled() {
    for set in Fixtures::ALL {
        let mut service = set.serve();
        service.stop();
        let node = node_of(set, &service);
        let found = status(&node);
        assert_eq!(
            (&found["node"], &found["krl"]["condition"]),
            (&json!("web-1"), &json!("current"))
        );
        assert_eq!(
            (&found["list"]["keys"], &found["list"]["revocations"]),
            (&json!(63), &json!(1))
        );
        assert_eq!(found["login_events"]["waiting"], 1);
        // The list lasts a century, but counts as expired if the clock is before its issue time.
        assert_eq!(admitted(|| node.command()), [found["list"]["expired"] == false, true, false]);

        service.restart();
        node.sync();
        let logins = service.get("/v1/logins").expect(200);
        assert_eq!(text(&logins["items"][0]["node"]), "web-1");
    }
}

#[test]
fn the_saved_contexts_reach_the_service() {
    for set in Fixtures::ALL {
        let (service, home) = (set.serve(), scratch());
        let folder = home.path().join(".config/keyvouch");
        fs::create_dir_all(&folder).unwrap();
        fs::write(
            folder.join("contexts.toml"),
            set.read("contexts.toml").replace(URL, &service.url),
        )
        .unwrap();
        let ask =
            |words: &[&str]| bare_command(&home).args(words).args(["-o", "json"]).run().json();
        assert_eq!(ask(&["context", "list"])["items"].as_array().unwrap().len(), 2);
        assert_eq!(ask(&["cluster", "list"])["items"][0]["name"], "prod");
    }
}

#[test]
fn the_bootstrap_list_still_admits_its_key_and_the_service_still_vouches_for_it() {
    let set = Fixtures::RELEASED;
    let node = Node::blank();
    copy(&set.path("first-boot/."), node.directory.path());
    node.set("state_dir", node.path("state").to_str().unwrap());
    assert_eq!(admitted(|| node.command()), [false, true, false]);

    let (service, made) = (set.serve(), set.json("bootstrap.json"));
    let rechecked = service.post("/v1/node/bootstrap", made["list"].clone()).expect(200);
    assert_eq!(rechecked["list"], made["list"]["list"]);
    Node::blank().enroll(&[&service.url], text(&made["token"]), "new").ok();
}
