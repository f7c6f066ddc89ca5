//! A grant is what was typed, or is refused.

use super::*;
use crate::support::operations::Safe;
use crate::support::team::node_in;

#[apply(on_both_engines!)]
fn a_grant_says_how_many_nodes_it_matches_and_a_doubtful_selector_is_refused() {
    let service = prod();
    let key = Key::ed25519();
    service.does("person add ann");
    let commands = [format!("key add prod {}", key.file()), "grant add prod --person ann".into()];
    commands
        .iter()
        .for_each(|add| service.does(&format!("{add} --account early --nodes role!=none")));
    let _nodes = [("web-1", "web"), ("web-2", "web"), ("db-1", "db")]
        .map(|(name, role)| node_in(&service, "prod", name, json!({ "role": role })));
    for add in commands {
        let with = |nodes: &str| service.types(&format!("{add} --account a --nodes {nodes}"));
        for nodes in ["rol!=db", "role!=dbb", "role=web,name!=web1"] {
            with(nodes).fails_with("keeps no node out");
        }
        for nodes in ["role=a,role=b --force", "role=a,role!=a"] {
            with(nodes).fails_with("no node can match");
        }
        for (nodes, matched) in [
            ("role!=db", "2 nodes"),
            ("role=web,name!=web-1", "1 node"),
            ("role!=dbb --force", "3 nodes"),
            ("role!=dbb", "3 nodes"),
        ] {
            assert!(with(nodes).ok().contains(&format!("on {matched}")), "{nodes}");
        }
        let void = with("role=wroker");
        assert!(
            void.stdout.contains("on 0 nodes") && void.stderr.contains("no node matches"),
            "{void:#?}"
        );
    }
    for listing in ["key list prod", "grant list prod", "access --via key"] {
        assert_eq!(service.lists(listing, "nodes_matched"), ["3", "2", "1", "3", "0"]);
    }
    let import = format!("import prod {} --account b --nodes rol!=db", key.file());
    service.types(&import).fails_with("keeps no node out");
    service.does(&format!("{import} --force"));
}

#[test]
fn an_expiry_that_would_end_nothing_is_refused_and_key_set_ends_the_grant() {
    let service = prod();
    let key = Key::ed25519();
    let id = service.grant(&key, json!({}));
    let other = service.grant(&Key::ed25519(), json!({ "ttl": "1h" }));
    let host = Host::start(&service, "web-1", json!({}));
    let safe = Safe::with_backup_of(&service);
    let add = format!("key add prod --account {} --ttl 1h {}", user(), key.file());
    service.types(&add).fails_with(&format!("keyvouch key set prod {id}"));
    service.does("person add ann\ngrant add prod --person ann --account a");
    service
        .types("grant add prod --person ann --account a --ttl 1h")
        .fails_with("would end nothing");
    let own = Key::ed25519();
    service.does(&format!("person key add --person ann {}", own.file()));
    service
        .types(&format!("key add prod --account a --ttl 1h {}", own.file()))
        .fails_with("would end nothing");

    service.does(&format!(
        "key set prod {id} --ttl 1s --reason done\nkey set prod {other} --never-expires"
    ));
    host.node.sync();
    eventually("the grant has ended", || !host.sshd.admits(&key));
    service.types(&format!("key set prod {id} --ttl 1h")).fails_with("expired");

    let (service, _) = safe.replay(service);
    let restored = |id: &str| service.json(&format!("key show prod {id}"));
    assert!(restored(&id)["refused"].is_string(), "a shorter life is replayed");
    assert!(restored(&other)["expires_at"].is_null(), "and so is a longer one");
}

#[test]
fn a_renewal_says_so_and_records_its_reason() {
    let service = prod();
    let key = Key::ed25519();
    service.does("person add ann");
    for (add, noun) in [
        (format!("key add prod {}", key.file()), "key"),
        ("grant add prod --person ann".into(), "grant"),
    ] {
        let add =
            |reason| service.types(&format!("{add} --account a --ttl 8h --reason {reason}")).ok();
        assert!(!add("first").contains("Renewed"));
        assert!(add("second").contains("Renewed it: its end moves from"));
        assert_eq!(service.lists(&format!("{noun} list prod"), "reason"), ["second"]);
        assert_eq!(
            service.lists(&format!("audit list --action {noun}.add --about second"), "seq").len(),
            1
        );
    }
}

#[test]
fn a_label_that_is_given_twice_is_refused() {
    let service = prod();
    let _node = Node::enrolled(&service, "web-1");
    service
        .types("join-token create prod --label role=worker --label role=db")
        .fails_with("given twice");
    service.types("node label prod web-1 role=worker role=db").fails_with("given twice");
    console(&service)
        .post("/console/clusters/prod/add-nodes", &[("label", "role=worker, role=db")])
        .says(422, &["given twice"]);
    let request = service.http().post(format!("{}/v1/clusters/prod/join-tokens", service.url));
    let request = request.bearer_auth(&service.token).header("content-type", "application/json");
    let reply = request.body(r#"{"labels":{"role":"worker","role":"db"}}"#).send().unwrap();
    assert!(reply.status().is_client_error() && reply.text().unwrap().contains("given twice"));
}
