//! The command line, as an operator uses it.

use std::fs;

use keyvouch_tests::{Daemon, Key, Node, Run, Service, bare_command, eventually, scratch};
use serde_json::json;

use crate::support::scene::{KEYS, credential};

/// The cells of the table's row that begins with `first`.
#[track_caller]
fn row<'a>(table: &'a str, first: &str) -> Vec<&'a str> {
    let line = table.lines().find(|line| line.starts_with(first)).expect(table);
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

#[test]
fn on_the_services_own_host_nothing_needs_setting_up() {
    let home = scratch();
    let mut serve = bare_command(&home);
    let daemon =
        Daemon::start(serve.args(["serve", "--listen", "127.0.0.1:0"]), &home.path().join("log"));
    eventually("it names the next step", || daemon.log().contains("keyvouch cluster create prod"));
    bare_command(&home).args(["cluster", "create", "prod"]).run().ok();
    let table = bare_command(&home).args(["cluster", "list"]).run().ok();
    assert_eq!(row(&table, "prod")[3..5], ["7d", "30s"]);
}

#[apply(on_both_engines!)]
fn what_is_created_can_be_listed_shown_and_removed() {
    let (service, key) = (Service::start(&[]), Key::ed25519());
    let cli = |line: &str| service.cli(&Vec::from_iter(line.split(' ')));
    cli("cluster create prod --max-offline 3d").ok();
    cli("cluster set prod --refresh-after 0s").ok();
    assert_eq!(row(&cli("cluster show prod").ok(), "max_offline"), ["max_offline", "3d"]);

    let terms = "--account core --person ann --options no-pty --nodes role=web --break-glass";
    let grant = cli(&format!("key add prod {terms} -o json {}", key.file())).json();
    let id = grant["id"].as_str().unwrap();
    let terms = "break-glass, on role=web, no-pty";
    let cells = [id, "core", &key.fingerprint(), "ann", "0", "never", "never", terms, "test"];
    assert_eq!(row(&cli("key list prod").ok(), id), cells);
    assert!(cli(&format!("key show prod {id}")).ok().contains(&key.line()));
    cli(&format!("key remove prod {id}")).ok();
    assert!(cli("key list prod").stderr.contains("keyvouch key add prod"));

    let token = cli("join-token create prod --label role=web --uses 2").ok();
    Node::blank().enroll(&[&service.url], &token, "web-1").ok();
    let tokens = cli("join-token list prod").ok();
    assert_eq!(row(&tokens, "j_")[3], "1 of 2");
    cli(&format!("join-token remove prod {}", row(&tokens, "j_")[0])).ok();
    eventually("the node is current", || {
        row(&cli("node list prod").ok(), "web-1")[1..3] == ["current", "role=web"]
    });

    cli("cluster remove prod --force").fails_with("remove them first");
    cli("node remove prod web-1").ok();
    cli("cluster remove prod").fails_with("--force");
    cli("cluster remove prod --force").ok();
    assert_eq!(cli("cluster list -o json").json(), json!({ "items": [], "next": null }));
}

#[test]
fn json_output_is_the_apis_and_a_listing_spans_all_pages() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..1001);
    let listed = service.cli(&["key", "list", "prod", "-o", "json"]).json();
    assert_eq!(listed["items"].as_array().unwrap().len(), 1001);
    assert_eq!(listed["items"][0], service.get(KEYS).expect(200)["items"][0]);
}

#[test]
fn a_file_of_several_keys_is_added_whole_or_not_at_all() {
    let service = Service::with_prod(json!({}));
    let add = |text: &str| {
        service
            .command()
            .args(["key", "add", "prod", "--account", "core", "-"])
            .run_with(text.as_bytes())
    };
    let two = format!("# staff\r\n{}\r\n\r\nno-pty {}\r\n", Key::numbered(0), Key::numbered(1));
    add(&format!("{two}junk\n")).fails_with("stdin:5");
    assert_eq!(add(&two).ok().matches("may now log in as core").count(), 2);
    assert!(add(&Key::numbered(1)).stderr.contains("warning: the older grant"));
}

#[apply(on_both_engines!)]
fn a_mistyped_fingerprint_or_a_ca_is_revoked_only_on_a_second_word() {
    let (service, ca, unseen) = (Service::with_prod(json!({})), Key::ed25519(), Key::ed25519());
    service.grant(&ca, json!({ "options": "cert-authority" }));
    let cases =
        [(ca.fingerprint(), "--force", "1 grant "), (unseen.fingerprint(), "--unseen", "0 grants")];
    for (fingerprint, flag, _) in &cases {
        service.cli(&["revoke", fingerprint]).fails_with(flag);
    }
    assert_eq!(service.get("/v1/revocations").expect(200)["items"], json!([]));
    for (fingerprint, flag, matched) in &cases {
        assert!(service.cli(&["revoke", fingerprint, flag]).ok().contains(matched));
    }
}

#[test]
fn a_nodes_words_reach_the_terminal_as_plain_text() {
    let service = Service::with_prod(json!({}));
    let bearer = credential(&Node::enrolled(&service, "web-1"));
    let report = json!({ "error": "\x1b[2J\u{9b}\nweb-2 marker" });
    service.call_as(&bearer, "POST", "/v1/node/report", Some(&report)).expect(204);
    let table = || service.cli(&["node", "list", "prod"]).ok();
    eventually("the report is shown", || table().contains("marker"));
    assert_eq!(table().matches(char::is_control).collect::<String>(), "\n\n");
}

#[test]
fn errors_name_the_cure() {
    let (mut service, other) = (Service::with_prod(json!({})), Service::start(&[]));
    service.cli(&["key", "list", "prdo"]).fails_with("did you mean `prod`?");
    service.cli(&["key", "remove", "prod", "g_0"]).fails_with("keyvouch key list prod");
    service
        .cli(&["key", "add", "prod", "--account", "core", "no.pub"])
        .fails_with("give a public key file");
    service.cli(&["cluster", "set", "prod", "--max-offline", "7"]).fails_with("such as `90s`");

    let list_with =
        |name, value: &str| service.command().env(name, value).args(["cluster", "list"]).run();
    list_with("KEYVOUCH_TOKEN", "wrong").fails_with("set KEYVOUCH_TOKEN");
    let others_ca = fs::read_to_string(other.data_dir().join("ca.pem")).unwrap();
    list_with("KEYVOUCH_CA", &others_ca).fails_with("ca.pem");
    let home = scratch();
    let mut lost = bare_command(&home);
    lost.args(["cluster", "list", "--data-dir"])
        .arg(home.path())
        .run()
        .fails_with("set KEYVOUCH_URL");

    service.stop();
    service.cli(&["cluster", "list"]).fails_with("`keyvouch serve` is running");
}

#[test]
fn the_help_of_every_command_has_an_example() {
    let home = scratch();
    for command in ["serve", "cluster", "key", "revoke", "revocation", "join-token", "node"] {
        let help = bare_command(&home).args([command, "--help"]).run().ok();
        assert!(help.contains(&format!("Examples:\n  keyvouch {command}")), "{help}");
    }
}

#[test]
fn output_that_cannot_be_written_fails_the_command_unless_its_reader_has_left() {
    let service = Service::with_prod(serde_json::json!({}));
    let node = keyvouch_tests::Node::enrolled(&service, "web-1");
    let cli = |line: &str| {
        let mut command = service.command();
        command.args(line.split(' '));
        command
    };
    let mut status = node.command();
    status.args(["status", "-o", "json"]);
    let lines = ["-o table", "-o json", "-o jsonl", "-o csv", "-o jsonl --follow"];
    for mut command in lines.map(|o| cli(&format!("audit list {o}"))).into_iter().chain([status]) {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let ran = command.stdout(full).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(!ran.status.success() && said.contains("it is incomplete"), "{command:?}: {said}");

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(command.stdout(writer).status().unwrap().success(), "{command:?}");
    }
}
