//! The command line takes things as people have them at hand.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use keylist::{Digest, Fingerprint};
use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Key, Node, Run, Service, Sshd, bare_command, binary, scratch, user};
use serde_json::json;

use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, node_in, sorted, text, two_clusters};

#[test]
fn every_usual_way_to_name_a_key_finds_it_in_the_cli_and_in_the_console() {
    let (service, key) = (Service::with_prod(json!({ "refresh_after": "0s" })), Key::ed25519());
    let grant = service.grant(&key, json!({ "note": "ann@old-laptop" }));
    let node = Node::enrolled(&service, "web-1");
    node.set("timeout", "60s");
    let sshd = Sshd::start(&node);
    assert!(sshd.admits(&key));
    let fingerprint = key.fingerprint();
    let line_of =
        |log: String| log.lines().rfind(|line| line.contains(&fingerprint)).unwrap().to_owned();
    let keygen = |flag| Command::new("ssh-keygen").args([flag, "-f", key.file()]).run().ok();
    let (bare, hex) = (&fingerprint[7..], Digest(fingerprint.parse::<Fingerprint>().unwrap().0));
    let spellings = [
        key.line(),
        format!("restrict {} a comment\r\n", key.line()),
        key.line().split(' ').nth(1).unwrap().into(),
        keygen("-e"),
        keygen("-l"),
        format!(" {fingerprint}\n"),
        format!("sha256:{bare}"),
        format!("{bare}="),
        hex.to_string(),
        line_of(sshd.daemon.log()),
        line_of(node.look_up(&user(), &key.line()).stderr),
        "ann@old-laptop".into(),
        grant,
    ];
    let admin = Visitor::with_token(&service, &service.token);
    for spelling in &spellings {
        let with = |line: &str| service.keyvouch().args(line.split(' ')).arg(spelling).run().json();
        if spelling != "ann@old-laptop" {
            assert_eq!(
                with("revoke --dry-run -o json --")["fingerprint"],
                fingerprint,
                "{spelling}"
            );
        }
        let ways = service.cli(&["access", "-o", "json", &format!("--key={spelling}")]).json();
        assert_eq!(ways["items"][0]["fingerprint"], fingerprint, "{spelling}");
        let found = admin.post("/console/search", &[("q", spelling)]);
        let found = if found.status == 303 { admin.get(found.header("location")) } else { found };
        found.says(
            200,
            &[if spelling.starts_with("g_") { "Grant in prod" } else { &fingerprint[..19] }],
        );
        let asked = admin.post(
            "/console/explain",
            &[("node", "web-1"), ("account", &user()), ("key", spelling)],
        );
        let asked = if asked.status == 303 { admin.get(asked.header("location")) } else { asked };
        asked.says(200, &["dmitted"]);
    }

    let (before, file) = (checkpoint(&service), service.directory.path().join("log line"));
    fs::write(&file, &spellings[9]).unwrap();
    assert_eq!(
        service.cli(&["revoke", "--dry-run", "-ojson", file.to_str().unwrap()]).json()["fingerprint"],
        fingerprint
    );
    let md5 = Command::new("ssh-keygen").args(["-lE", "md5", "-f", key.file()]).run().ok();
    service.cli(&["revoke", &md5]).fails_with("only by SHA256");
    service.cli(&["revoke", &fingerprint[..30]]).fails_with("not a whole fingerprint");
    service
        .cli(&["revoke", &format!("{fingerprint} {}", Key::ed25519().fingerprint())])
        .fails_with("2 keys");
    service
        .cli(&["revoke", "ann@old-laptop"])
        .fails_with(&format!("is the comment of {fingerprint}"));
    service
        .cli(&["key", "add", "prod", "--account", "a", &fingerprint])
        .fails_with("only a fingerprint");
    let other = Key::numbered(1);
    let in_comment = format!("256 {fingerprint} {} (ED25519)", other.split(' ').nth(1).unwrap());
    service.cli(&["revoke", &in_comment]).fails_with("2 keys");
    let add =
        |text: String| service.cli(&["key", "add", "prod", "--account", "a", "-ojson", &text]);
    for slip in ["restrict, command=\"backup\"", "command=\"backup", "#"] {
        add(format!("{slip} {other}")).fails_with("the key");
    }
    assert_eq!(checkpoint(&service), before);
    assert!(add(format!("no-pty {other}")).ok().contains("no-pty"));
    add(spellings[2].clone()).ok();
}

#[test]
fn durations_take_weeks_and_times_take_dates() {
    let service = Service::with_prod(json!({}));
    service.does("person add ann");
    assert_eq!(service.json("cluster set prod --max-offline 2w")["max_offline"], "14d");
    let grant = service.json("grant add prod --person ann --account a --expires-at 2099-01-13");
    assert_eq!(grant["expires_at"], "2099-01-13T00:00:00Z");
    service
        .types("grant add prod --person ann --account b --expires-at 2099-02-30")
        .fails_with("must be a date");

    // A date that ends a stretch includes its day.
    let day = text(&grant["created_at"])[..10].to_owned();
    let actions =
        |flags: String| service.lists(&format!("audit list --action grant.add {flags}"), "action");
    assert_eq!(actions(format!("--since {day} --until {day}")), ["grant.add"]);
    assert_eq!(actions("--since 2w".into()), ["grant.add"]);
    assert_eq!(actions("--since 2099-01-01".into()), [""; 0]);
}

#[test]
fn a_listing_with_no_cluster_covers_all_that_the_caller_may_view() {
    let service = two_clusters();
    let viewer = Member::join(&service, "ann");
    service.does("role add viewer --person ann --cluster test");
    let _nodes = ["prod", "test"].map(|cluster| {
        service.does(&format!("grant add {cluster} --person ann --account a"));
        service.cli(&["key", "add", cluster, "--account", "a", &Key::numbered(1)]).ok();
        node_in(&service, cluster, "web-1", json!({}))
    });
    for listing in ["node list", "grant list", "key list", "join-token list"] {
        assert_eq!(sorted(service.lists(listing, "cluster")), ["prod", "test"], "{listing}");
        assert_eq!(viewer.lists(listing, "cluster"), ["test"], "{listing}");
        assert!(service.types(listing).ok().starts_with("CLUSTER"), "{listing}");
    }
    service.does("short-grant list\njoin-rule list\nlogins\ndrift\nrevocation list");
}

#[test]
fn a_unique_name_does_for_an_id_and_a_shared_one_changes_nothing() {
    let service = Service::with_prod(json!({}));
    service.does(
        "person add ann
        token create ci --role viewer
        token create twin --role viewer
        token create twin --role operator
        grant add prod --person ann --account a
        role add viewer --person ann
        person invite ann",
    );
    let before = checkpoint(&service);
    service.types("token remove twin").fails_with("names 2 tokens");
    service.types("token remove twni").fails_with("did you mean `twin`?");
    assert_eq!(checkpoint(&service), before);
    service.does("token remove ci\ngrant remove prod ann\nrole remove ann\ninvitation remove ann");
    assert_eq!(service.lists("token list", "name"), ["admin", "twin", "twin"]);
    for listing in ["grant list", "role list", "invitation list"] {
        assert_eq!(service.lists(listing, "id"), [""; 0], "{listing}");
    }
}

#[test]
fn a_near_miss_gets_a_question_that_names_no_removal_and_nothing_hidden() {
    let service = two_clusters();
    let _node = node_in(&service, "prod", "web-1", json!({}));
    service.does("person add grace@example.com\ngroup create oncall");
    for (line, question) in [
        ("node list prdo", "did you mean `prod`?"),
        ("node show prod web1", "did you mean `web-1`?"),
        ("ssh wbe-1", "did you mean `web-1`?"),
        ("group show on-call", "did you mean `oncall`?"),
        ("revoke --person grace", "did you mean `grace@example.com`?"),
        ("revoke grace@example.com", "use --person"),
        ("node lsit", "'list'"),
        ("ssh web-1 uptime", "put a remote command after `--`"),
    ] {
        service.types(line).fails_with(question);
    }
    for listing in ["access", "logins", "audit list"] {
        let ran = service.types(&format!("{listing} --person grace"));
        assert!(ran.succeeded() && ran.stderr.contains("mean `grace@example.com`?"), "{ran:#?}");
    }
    for line in ["key rename", "group remov", "revok", "person suspnd"] {
        let said = service.types(line).fails_with("unrecognized subcommand").stderr;
        assert!(!["'remove", "'revoke'", "'suspend'"].iter().any(|it| said.contains(it)), "{said}");
    }
    let outsider = Member::join(&service, "bob");
    service.does("role add viewer --person bob --cluster test");
    for line in ["node list prdo", "node show prod web1", "ssh wbe-1"] {
        let ran = outsider.types(line);
        assert!(!ran.succeeded() && !ran.stderr.contains("did you mean"), "{ran:#?}");
    }
}

#[test]
fn a_change_to_a_group_or_a_label_says_what_access_ends() {
    let service = Service::with_prod(json!({}));
    let _known = (
        Member::join(&service, "ann"),
        node_in(&service, "prod", "web-1", json!({ "role": "web" })),
    );
    service.does("group create sre\ngroup add-member sre ann\ngrant add prod --group sre --account core --nodes role=web");
    assert!(service.types("group show sre").ok().contains("ann"));
    let before = checkpoint(&service);
    for change in
        ["group remove-member sre ann", "group remove sre", "node label prod web-1 role=db"]
    {
        let losses = service.json(&format!("{change} --dry-run"))["effects"]["losses"].take();
        assert_eq!(
            json!([losses[0]["person"], losses[0]["account"]]),
            json!(["ann", "core"]),
            "{change}"
        );
    }
    assert_eq!(checkpoint(&service), before);
    let ran = service.types("group remove sre");
    assert!(ran.succeeded() && (ran.stdout + &ran.stderr).contains("core"));
}

#[test]
fn enrolling_again_under_another_name_fails_and_says_how_to_rename() {
    let service = Service::with_prod(json!({}));
    let (node, token) = (Node::enrolled(&service, "web-3"), service.join_token("prod", json!({})));
    node.enroll(&[&service.url], &token, "db-3").fails_with("keyvouch node rename prod web-3 db-3");
    node.enroll(&[&service.url], &token, "web-3").ok();
    assert_eq!(service.lists("node list", "name"), ["web-3"]);
    service.does("node rename prod web-3 db-3");
    node.helper(&["enroll", &service.url, "--name", "db-3"]).ok();
}

#[test]
fn bash_completes_exactly_the_commands_that_the_help_lists_by_task() {
    let home = scratch();
    let help = bare_command(&home).arg("--help").run().ok();
    let rows =
        help.split("Options:").next().unwrap().lines().filter_map(|row| row.strip_prefix("  "));
    let listed = BTreeSet::from_iter(rows.filter_map(|row| row.split(' ').next()));
    let script = r#"source <("$0" completions bash); COMP_WORDS=(keyvouch ''); COMP_CWORD=1
        _keyvouch keyvouch '' keyvouch; echo "${COMPREPLY[@]}""#;
    let offered = Command::new("bash").args(["-c", script]).arg(binary("keyvouch")).run().ok();
    let is_command = |word: &&str| !word.starts_with('-') && !["help", "ssh-proxy"].contains(word);
    assert_eq!(listed, offered.split_whitespace().filter(is_command).collect());
    assert!(listed.contains("revoke") && help.contains("Take access away:"));
    for shell in ["zsh", "fish"] {
        assert!(bare_command(&home).args(["completions", shell]).run().ok().contains("ssh-config"));
    }
}

#[test]
fn a_secret_that_is_sent_to_a_new_file_is_for_its_owner_only() {
    let (service, folder) = (Service::with_prod(json!({})), scratch());
    let mode = |line: &str| {
        let script = format!("umask 022; rm -f out; \"$KEYVOUCH\" {line} >out; stat -c %a out");
        service.by_way_of("sh").current_dir(&folder).args(["-ec", &script]).run().ok()
    };
    let secrets = "join-token create prod;person invite ann;token create ci --role viewer -o json;\
        token rotate ci;webhook add http://127.0.0.1:1/ --event sso";
    secrets.split(';').for_each(|line| assert_eq!(mode(line), "600\n", "{line}"));
    assert_eq!(mode("token list"), "644\n");
}
