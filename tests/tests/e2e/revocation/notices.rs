//! Notices: bans that reach a node in its held wait, with no new list.

use std::collections::VecDeque;
use std::fs;
use std::sync::Mutex;

use keylist::notice::{Notice, SignedNotice};
use keyvouch_tests::{Answer, Daemon, Key, Node, Service, Sshd, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::agent::running_agent;
use super::{await_confirmation, pending, receipt, wait_as};
use crate::support::keyring::Keyring;
use crate::support::operations::{Safe, admits, forge};
use crate::support::scene::Scene;
use crate::support::team::Typist;

/// Keys 0 to 3 are granted and cached. From now on the node gets no other list.
fn scene_without_syncs() -> Scene {
    let scene = Scene::seldom_asking();
    scene.service.grant_numbered(1..4);
    scene.node.sync();
    refuse_syncs(&scene);
    scene
}

fn refuse_syncs(scene: &Scene) {
    scene.relay.on("sync", |_| Answer::Json(503, json!({ "code": "halted" })));
}

/// The notice that the service has for the node's list.
fn notice_for(service: &Service, node: &Node) -> Value {
    wait_as(service, node, json!({ "notices": true }))["notice"].take()
}

fn claims(notice: &Value) -> Notice {
    serde_json::from_value::<SignedNotice>(notice.clone()).unwrap().claims().unwrap()
}

/// Starts an agent that gets these notices, and nothing from the service.
fn agent_that_hears(scene: &Scene, notices: Vec<Value>) -> Daemon {
    let notices = Mutex::new(VecDeque::from(notices));
    scene.relay.on_all(move |call| {
        let next = || notices.lock().unwrap().pop_front();
        match (call.route == "wait").then(next).flatten() {
            Some(notice) => Answer::Json(200, json!({ "changed": false, "notice": notice })),
            None => Answer::Json(503, json!({ "code": "halted" })),
        }
    });
    scene.node.start("agent")
}

#[track_caller]
fn await_log(agent: &Daemon, text: &str) {
    eventually(text, || agent.log().contains(text));
}

#[apply(on_both_engines!)]
fn a_notice_alone_stops_a_key_and_completes_the_receipt_and_both_survive_crashes() {
    let (mut scene, key) = (Scene::seldom_asking(), Key::ed25519());
    scene.service.grant(&key, json!({}));
    let file = scene.node.path("authorized_keys");
    fs::write(&file, key.line()).unwrap();
    let settings = format!("AuthorizedKeysFile {}\nStrictModes no", file.display());
    let sshd = Sshd::start_with(&scene.node, &settings, &[]);
    let mut agent = running_agent(&scene.node);
    refuse_syncs(&scene);
    assert!(sshd.admits(&key));

    let id = scene.service.revoke(&key.line());
    await_confirmation(&scene.service, &id);
    let node = scene.service.get("/v1/clusters/prod/nodes/web-1").expect(200);
    let cluster = scene.service.get("/v1/clusters/prod").expect(200);
    assert!(node["state"] == "current" && node["generation"] != cluster["generation"], "{node}");
    let ways = scene.service.get("/v1/access?via=old_list").expect(200);
    assert_eq!(ways["items"], json!([]));

    agent.end(Signal::KILL);
    scene.service.restart();
    scene.go_offline();
    assert_eq!(receipt(&scene.service, &id)["nodes_confirmed"], 1);
    for lost in ["revoked.krl", "cache/unsaved"] {
        fs::remove_file(scene.node.state(lost)).unwrap();
    }
    scene.node.helper(&["repair"]).ok();
    assert!(!sshd.admits(&key));
    let restarted = scene.node.start("agent");
    await_log(&restarted, "could not refresh");
    assert!(!sshd.admits(&key) && !scene.node.admits(&key.line()));
    assert!(scene.admits(0));
}

#[test]
fn a_notice_that_is_forged_or_for_another_cluster_bans_nobody() {
    let scene = scene_without_syncs();
    let Scene { service, node, .. } = &scene;
    service.does("cluster create dev");
    let stranger = Node::blank();
    stranger.enroll(&[&service.url], &service.join_token("dev", json!({})), "dev-1").ok();
    // The other cluster's list must be the newer, or that alone would make the node refuse it.
    for number in [7, 8, 9, 10, 0] {
        let ban = json!({ "public_key": Key::numbered(number) });
        service.post("/v1/clusters/dev/revocations", ban).expect(201);
    }
    let mut foreign = Value::Null;
    eventually("the notice has every ban", || {
        foreign = notice_for(service, &stranger);
        claims(&foreign).keys.len() == 5
    });
    let own = Notice { cluster: "prod".parse().unwrap(), ..claims(&foreign) };
    let Keyring { signing, certificate, .. } = Keyring::of(service);
    let forged = own.sign(&ed25519_dalek::SigningKey::from_bytes(&[7; 32]), &certificate);

    let mut agent = agent_that_hears(&scene, vec![json!(forged), foreign]);
    await_log(&agent, "the notice is not signed by the key that this node trusts");
    await_log(&agent, "the notice was signed for another cluster");
    assert_eq!(admits(node, [0]), [true]);
    agent.end(Signal::KILL);

    let agent = agent_that_hears(&scene, vec![json!(own.sign(&signing, &certificate))]);
    await_log(&agent, "took the bans");
    assert_eq!(admits(node, [0]), [false]);
}

#[test]
fn a_notice_that_is_out_of_order_or_replayed_undoes_no_lift() {
    let scene = scene_without_syncs();
    let Scene { service, node, .. } = &scene;
    let id = service.revoke(&Key::numbered(1));
    let first = notice_for(service, node);
    service.does(&format!("revocation lift {id} --reason mistake"));
    service.grant_numbered(1..2);
    service.revoke(&Key::numbered(2));
    let mut second = Value::Null;
    eventually("the second notice is made", || {
        second = notice_for(service, node);
        !second.is_null() && claims(&second).keys.iter().any(|key| *key != claims(&first).keys[0])
    });

    let mut agent = agent_that_hears(&scene, vec![second.clone(), first.clone()]);
    await_log(&agent, "the notice is older than what this node has");
    assert_eq!(admits(node, [0, 1, 2]), [true, true, false]);
    agent.end(Signal::KILL);

    scene.go_online();
    node.sync();
    let agent = agent_that_hears(&scene, vec![first]);
    await_log(&agent, "the notice is older than what this node has");
    assert_eq!(admits(node, [0, 1, 2]), [true, true, false]);
}

#[test]
fn a_lift_ends_a_ban_that_came_by_notice() {
    let scene = Scene::seldom_asking();
    scene.node.set("agent_only", true);
    scene.service.does("person add ann");
    scene.grant(1, json!({ "person": "ann" }));
    let agent = running_agent(&scene.node);
    scene.service.does("person suspend ann");
    eventually("the key is refused", || !scene.admits(1));
    scene.service.does("person resume ann");
    eventually("the key works again", || scene.admits(1));
    assert!(!scene.node.state("notice").exists(), "{}", agent.log());
}

#[apply(on_both_engines!)]
fn a_notice_proves_what_a_restore_has_lost_and_new_bans_pass_through_the_halt() {
    let Scene { service, node, relay } = scene_without_syncs();
    let safe = Safe::with_backup_of(&service);
    let short = safe.write("short", &service.types("audit list -o jsonl").ok());
    let agent = node.start("agent");
    await_confirmation(&service, &service.revoke(&Key::numbered(1)));
    let whole = safe.export(&service);

    let (service, _) = safe.replace_from(service, &short);
    // No node has shown the rollback yet.
    service.revoke(&Key::numbered(3));
    relay.on_all(|call| call.pass_on());
    node.helper(&["sync"]).fails_with("rolled back");
    eventually("the earlier ban has passed", || !node.admits(&Key::numbered(3)));
    assert_eq!(admits(&node, [0, 1, 2]), [true, false, true]);
    assert!(node.helper(&["doctor"]).stdout.contains("keyvouch cluster resume"));
    let file = safe.write("4.pub", &Key::numbered(4));
    let added = service.types(&format!("key add prod --account core {file}"));
    assert!(added.stderr.contains("its nodes get this only once it is resumed"), "{added:?}");

    let ban = json!({ "public_key": Key::numbered(2) });
    service.post("/v1/revocations", ban).refused(503, "running agents get new bans");
    eventually("the ban has passed", || agent.log().matches("took the bans").count() == 3);
    assert_eq!(admits(&node, [0, 1, 2]), [true, false, false]);

    service.does(&format!("cluster resume prod --replay {whole}"));
    node.sync();
    assert_eq!(admits(&node, [0, 1, 2]), [true, false, false]);
}

#[test]
fn a_halt_that_a_replay_began_passes_no_ban_that_lost_history_may_have_lifted() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..2);
    service.revoke(&Key::numbered(0));
    let (node, safe) = (Node::enrolled(&service, "web-1"), Safe::with_backup_of(&service));
    let before = service.types("audit list -o jsonl").ok();
    service.grant_numbered(2..3);
    let after = service.types("audit list -o jsonl").ok();
    let mut record: Value = serde_json::from_str(after.lines().last().unwrap()).unwrap();
    record["detail"]["added"][0].as_object_mut().unwrap().remove("public_key").unwrap();
    let export = safe.write("export", &forge(&before, "key.add", &record["detail"]));

    let (service, said) = safe.replace(service, &["--replay", &export, "--trust-unsealed"]);
    assert!(said.contains("need a decision"), "{said}");
    let ban = json!({ "public_key": Key::numbered(1) });
    service.post("/v1/revocations", ban).refused(503, "running agents get new bans");
    let reply = wait_as(&service, &node, json!({ "notices": true, "cannot_sync": true }));
    assert_eq!(claims(&reply["notice"]).keys.len(), 1);
}

#[test]
fn only_a_notice_with_all_that_the_node_lacks_confirms() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..1);
    let node = Node::enrolled(&service, "web-1");
    let id = service.revoke(&Key::numbered(0));
    assert_eq!(wait_as(&service, &node, json!({})), json!({ "changed": true }));
    let reply = wait_as(&service, &node, json!({ "notices": true }));
    assert_eq!(reply["changed"], false);

    let noticed = json!(claims(&reply["notice"]).noticed());
    let reporting = |edit: &dyn Fn(&mut Value)| {
        let mut request =
            json!({ "notices": true, "timeout_ms": 0, "report": { "noticed": noticed } });
        edit(&mut request["report"]["noticed"]);
        (wait_as(&service, &node, request)["changed"].clone(), pending(&service, &id).len())
    };
    let with_gap = |notice: &mut Value| notice["after"] = notice["list"]["generation"].clone();
    assert_eq!(reporting(&with_gap), (json!(true), 1));
    let of_other_history = |notice: &mut Value| notice["list"]["change"] = "ab".repeat(32).into();
    assert_eq!(reporting(&of_other_history), (json!(true), 1));
    assert_eq!(reporting(&|_| {}), (json!(false), 0));
}

#[test]
fn more_bans_than_fit_in_a_notice_send_the_node_for_the_list() {
    let service = Service::with_prod(json!({}));
    let grant =
        |number| json!({ "account": "core", "person": "ann", "public_key": Key::numbered(number) });
    let keys = json!({ "keys": Vec::from_iter((0..=keylist::limits::NOTICE_KEYS).map(grant)) });
    service.post("/v1/clusters/prod/keys/batch", keys).expect(201);
    let node = Node::enrolled(&service, "web-1");
    service.post("/v1/revocations", json!({ "person": "ann" })).expect(201);
    let reply = wait_as(&service, &node, json!({ "notices": true }));
    assert_eq!(reply["changed"], true);
    assert_eq!(claims(&reply["notice"]).keys.len(), keylist::limits::NOTICE_KEYS);
}

#[test]
fn a_node_whose_syncs_fail_still_gets_a_ban_and_confirms_it() {
    let scene = scene_without_syncs();
    scene.relay.on("sync", |_| Answer::Json(500, json!({ "code": "internal" })));
    let agent = scene.node.start("agent");
    await_log(&agent, "could not refresh");
    await_confirmation(&scene.service, &scene.service.revoke(&Key::numbered(1)));
    assert_eq!(admits(&scene.node, [0, 1]), [true, false]);
}

#[test]
fn on_sqlite_a_confirmation_goes_before_a_long_write_but_a_repeated_one_does_not() {
    for is_by_notice in [true, false] {
        let service = Service::on_sqlite(&[]).and_prod(json!({}));
        let nodes = Vec::from_iter((0..8).map(|n| Node::enrolled(&service, &format!("web-{n}"))));
        service.revoke(&Key::numbered(0));
        let noticed = is_by_notice.then(|| claims(&notice_for(&service, &nodes[0])).noticed());
        nodes.iter().filter(|_| !is_by_notice).for_each(Node::sync);
        let confirm = |node| {
            wait_as(&service, node, json!({ "timeout_ms": 0, "report": { "noticed": noticed } }));
            std::thread::sleep(std::time::Duration::from_millis(400));
        };
        std::thread::scope(|scope| {
            let write = scope.spawn(|| service.grant_numbered(100..5200));
            let first = nodes.iter().find(|node| {
                confirm(node);
                service.daemon.log().contains("key.add gives way")
            });
            let first = first.expect("the confirmations waited for the write");
            eventually("the write ends", || {
                confirm(first);
                write.is_finished()
            });
        });
    }
}

#[apply(on_postgres!)]
fn a_confirmation_needs_no_write_lock_and_another_replica_shows_it() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..1);
    let (other, node) = (service.replica(), Node::enrolled(&service, "web-1"));
    let id = service.revoke(&Key::numbered(0));
    let noticed = claims(&notice_for(&other, &node)).noticed();

    let url = service.database_url().unwrap();
    let sql = |text| keyvouch_tests::Postgres::sql(&url, text);
    let held = "SELECT COUNT(*) FROM pg_locks WHERE objid = 7422 AND granted AND pid IN
        (SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database())";
    let hold = "DO $$ BEGIN PERFORM pg_advisory_xact_lock(7422);
        WHILE NOT EXISTS (SELECT 1 FROM released) AND clock_timestamp() < now() + '100 s' LOOP PERFORM pg_sleep(0.2); END LOOP; END $$";
    sql("CREATE TABLE released ()");
    std::thread::scope(|scope| {
        let holder = scope.spawn(|| sql(hold));
        eventually("the lock is held", || sql(held).trim() == "1");
        wait_as(&other, &node, json!({ "timeout_ms": 0, "report": { "noticed": noticed } }));
        await_confirmation(&service, &id);
        assert!(!holder.is_finished());
        sql("INSERT INTO released DEFAULT VALUES");
    });
}
