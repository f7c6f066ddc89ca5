//! Import behaviour that is the same for every format.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use keyvouch_tests::{Key, Node, Run, Sshd, user};
use serde_json::json;

use super::{case, cli, grants, import, prod, warns, write};

#[test]
fn an_imported_key_logs_in_and_one_glued_to_it_does_not() {
    let service = prod();
    let (ann, bob) = (Key::ed25519(), Key::ed25519());
    let glued = format!("{} ann@laptop{} bob@desk\n", ann.line(), bob.line());
    let arguments = ["import", "prod", "-", "--account", &user()];
    let ran = service.command().args(arguments).run_with(glued.as_bytes());
    warns(ran, &["stdin:1: warning: the comment holds a second key"]);
    let node = Node::enrolled(&service, "web-1");
    let sshd = Sshd::start(&node);
    assert!(sshd.admits(&ann));
    assert!(!sshd.admits(&bob));
}

#[apply(on_both_engines!)]
fn local_errors_and_the_services_come_together_and_skip_invalid_takes_the_rest() {
    let service = prod();
    let [good, revoked] = [0, 1].map(Key::numbered);
    service.revoke(&revoked);
    let bad = fs::read_to_string(case("bad-lines.txt")).unwrap();
    let content =
        format!("{revoked}\n{}\n{good}\n", bad.lines().skip(1).collect::<Vec<_>>().join("\n"));
    let errors = ["is revoked", "truncated", "no option `no-such-option`", "1024 bits"];
    let check = |stderr: &str| {
        for ((number, error), line) in (1..).zip(errors).zip(stderr.lines().chain([""; 4])) {
            assert!(
                line.starts_with(&format!("in:{number}: ")) && line.contains(error),
                "{stderr}"
            );
        }
    };

    check(&import(&service, &content, "--account core").fails_with("4 errors").stderr);
    import(&service, format!("{good}\n{revoked}"), "--account core").fails_with("in:2: SHA256:");
    import(&service, &revoked, "--account core --skip-invalid").fails_with("no usable key");
    assert_eq!(grants(&service, &[]), json!([]));

    let ran = import(&service, &content, "--account core --skip-invalid");
    check(&ran.stderr);
    assert_eq!(ran.ok(), "Added 1 grant to prod for core; 0 already there, 4 skipped.\n");
    assert_eq!(grants(&service, &["public_key"]), json!([{ "public_key": good }]));
}

#[test]
fn a_dry_run_changes_nothing_and_a_repeat_adds_nothing() {
    let service = prod();
    let key = Key::ed25519();
    let content = format!("{0} first\n\n{0} again\n", key.line());
    assert!(
        import(&service, &content, "--account core --dry-run").ok().contains(&key.fingerprint())
    );
    assert_eq!(grants(&service, &[]), json!([]));

    let outcome = import(&service, &content, "--account core --person ann -o json").json();
    assert_eq!((&outcome["created"], &outcome["existing"]), (&json!(1), &json!(1)));
    let state =
        || (grants(&service, &["id", "person"]), service.get("/v1/clusters/prod").expect(200));
    let before = state();
    assert_eq!(before.0[0]["person"], "ann");
    assert_eq!(
        import(&service, &content, "--account core --person ann -o json").json()["created"],
        0
    );
    assert_eq!(state(), before);
}

#[test]
fn an_import_larger_than_a_batch_is_all_or_nothing() {
    let service = prod();
    let lines: Vec<_> = (0..10_002).map(Key::numbered).collect();
    service.revoke(&lines[10_001]);
    import(&service, lines.join("\n"), "--account core").fails_with("in:10002: ");
    assert_eq!(grants(&service, &[]), json!([]));
    let ran = import(&service, lines.join("\n"), "--account core --skip-invalid");
    assert!(warns(ran, &["Storing 10002 keys"]).starts_with("Added 10001 grants"));
}

#[test]
fn a_rate_limit_reply_among_the_files_fails_the_import_even_with_skip_invalid() {
    let service = prod();
    write(&service, "ann.json", fs::read(case("github.json")).unwrap());
    write(&service, "bob.json", fs::read(case("github-error.json")).unwrap());
    for flag in ["", "--skip-invalid"] {
        cli(&service, &format!("import prod ann.json bob.json --account core {flag}"))
            .fails_with("bob.json:1: this is an error reply (`rate limit exceeded`)");
    }
    assert_eq!(grants(&service, &[]), json!([]));
}

#[test]
fn a_directory_is_read_in_order_without_hidden_files_pipes_or_loops() {
    let service = prod();
    let [a, b, c] = [0, 1, 2].map(Key::numbered);
    write(&service, "team/b/bob.pub", &b);
    write(&service, "team/a.pub", &a);
    write(&service, "team/.git/old", &c);
    write(&service, "team/README", "Put your key here.");
    let team = service.directory.path().join("team");
    symlink(&team, team.join("loop")).unwrap();
    Command::new("mkfifo").arg(team.join("pipe")).run().ok();
    cli(&service, "import prod team --account core").fails_with("team/README: this is not a list");
    cli(&service, "import prod team --account core --skip-invalid").ok();
    assert_eq!(
        grants(&service, &["public_key"]),
        json!([{ "public_key": a }, { "public_key": b }])
    );
}

#[test]
fn a_users_key_file_cannot_name_another_account() {
    let service = prod();
    let [a, b] = [0, 1].map(Key::numbered);
    import(&service, format!("root:{b}\n{a}"), "--account ann")
        .fails_with("in:1: a line of this file cannot");
    for content in [format!("root:{b}"), scan_for_root(&b)] {
        for name in ["authorized_keys", "ann.pub", "authorized_keys.d/ann"] {
            write(&service, name, &content);
            cli(&service, &format!("import prod {name} --account ann")).fails_with(name);
            cli(&service, &format!("import prod {name}")).fails_with(name);
        }
    }
    assert_eq!(grants(&service, &[]), json!([]));
}

fn scan_for_root(line: &str) -> String {
    super::scan("web-1", &[("root", line, true)]).to_string()
}

#[test]
fn the_route_refuses_strangers_and_more_keys_than_the_limit() {
    let service = prod();
    let key = json!({ "account": "a", "public_key": "" });
    let body = json!({ "keys": vec![key; 250_001] });
    service.post("/v1/clusters/prod/import", body).refused(422, "250000 at most");
    let (token, none) = (service.join_token("prod", json!({})), json!({ "keys": [] }));
    service.call_as(&token, "POST", "/v1/clusters/prod/import", Some(&none)).expect(401);
}
