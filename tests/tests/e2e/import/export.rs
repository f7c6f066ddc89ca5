//! Exports, and importing them again.

use std::fs::File;

use keyvouch_tests::{Key, Node, Service};
use serde_json::json;

use super::{cli, grants, grants_in, prod, warns, write};

const OPTIONS: &str = r#"command="echo \"a, b\" # c",no-pty"#;

fn with_varied_grants() -> (Service, [String; 3]) {
    let (service, [a, b, c]) = (prod(), [0, 1, 2].map(Key::numbered));
    let keys = json!([
        { "account": "core", "public_key": format!("{a} ann's \"laptop\""), "options": OPTIONS, "person": "ann" },
        { "account": "core", "public_key": b, "expires_at": "2090-01-02T03:04:05.678Z", "reason": "on call" },
        { "account": "core", "public_key": c, "nodes": "name=web-1" },
        { "account": "root", "public_key": a, "break_glass": true, "options": "cert-authority" },
    ]);
    service.post("/v1/clusters/prod/keys/batch", json!({ "keys": keys })).expect(201);
    service.post("/v1/clusters", json!({ "name": "copy" })).expect(201);
    (service, [a, b, c])
}

#[test]
fn json_imports_again_whole() {
    let (service, _) = with_varied_grants();
    write(&service, "prod.json", cli(&service, "export prod").ok());
    assert!(cli(&service, "import copy prod.json").ok().starts_with("Added 4 grants"));
    let fields = "account public_key options nodes expires_at person break_glass reason note";
    let fields: Vec<_> = fields.split(' ').collect();
    assert_eq!(grants_in(&service, "copy", &fields), grants(&service, &fields));
    assert!(cli(&service, "import prod prod.json").ok().starts_with("Added 0 grants"));
}

#[test]
fn a_field_that_import_does_not_know_is_refused() {
    let (service, _) = with_varied_grants();
    let export = cli(&service, "export prod").ok();
    write(&service, "misspelt", export.replace("\"expires_at\": \"", "\"expires\": \""));
    cli(&service, "import copy misspelt").fails_with("unknown field `expires`");
    write(&service, "newer", export.replace("\"cluster\"", "\"roles\""));
    cli(&service, "import copy newer").fails_with("no field `roles`");
}

#[test]
fn authorized_keys_warns_of_what_it_cannot_carry_and_widens_nothing() {
    let (service, [a, b, c]) = with_varied_grants();
    let lines = format!("{OPTIONS} {a} ann's \"laptop\"\nexpiry-time=\"20900102030405Z\" {b}\n");
    let lost = ["limited to the nodes name=web-1", "before 9.1", "the person", "the reason"];
    assert_eq!(warns(cli(&service, "export prod --account core"), &lost), lines);
    warns(cli(&service, "export prod --account root"), &["break-glass"]);
    cli(&service, "export prod --format authorized-keys").fails_with("give --account");

    let _nodes = ["web-1", "web-2"].map(|name| Node::enrolled(&service, name));
    assert_eq!(
        cli(&service, "export prod --account core --node web-1").ok(),
        format!("{lines}{c}\n")
    );
    assert_eq!(cli(&service, "export prod --account core --node web-2").ok(), lines);

    write(&service, "lines", lines);
    cli(&service, "import copy lines --account core").ok();
    let expected = json!([{ "options": OPTIONS }, { "expires_at": "2090-01-02T03:04:05Z" }]);
    assert_eq!(grants_in(&service, "copy", &["options", "expires_at"]), expected);
}

#[test]
fn an_export_to_a_full_disk_fails() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let service = prod();
    let output = service.command().args(["export", "prod"]).stdout(full).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the export"));
}

#[apply(on_both_engines!)]
fn grants_to_people_and_groups_travel_too_and_keep_their_place_among_the_keys() {
    let (service, key) = (prod(), Key::ed25519());
    for command in
        ["person add ann", "group create sre", "group add-member sre ann", "cluster create copy"]
    {
        cli(&service, command).ok();
    }
    service.cli(&["person", "key", "add", "--person", "ann", key.file()]).ok();
    service.grant(&key, json!({ "account": "core", "options": "no-pty" }));
    cli(&service, "grant add prod --group sre --account core --options restrict").ok();
    service.grant(&key, json!({ "account": "core" }));
    cli(&service, "grant add prod --person ann --own-account --on-request").ok();

    write(&service, "prod.json", cli(&service, "export prod").ok());
    assert!(cli(&service, "import copy prod.json").ok().starts_with("Added 4 grants"));
    assert!(cli(&service, "import copy prod.json").ok().starts_with("Added 0 grants"));
    let node = Node::blank();
    node.enroll(&[&service.url], &service.join_token("copy", json!({})), "web-1").ok();
    let line = key.line();
    assert_eq!(
        node.look_up("core", &line).stdout,
        format!("no-pty {line}\nrestrict {line}\n{line}\n")
    );
    assert_eq!(node.look_up("ann", &line).stdout, "");
    assert!(
        cli(&service, "export prod --account core")
            .stderr
            .contains("cannot stand for a person or a group")
    );

    cli(&service, "group remove sre").ok();
    cli(&service, "cluster create empty").ok();
    cli(&service, "import empty prod.json").fails_with("there is no group `sre`");
    assert_eq!(grants_in(&service, "empty", &["account"]), json!([]));
}
