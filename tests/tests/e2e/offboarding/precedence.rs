//! Writes that remove access have priority, and a write that changes nothing has no side effects.

use keyvouch_tests::{eventually, user};

use crate::support::credentials::*;

/// Repeats `long`, and calls each of `removals` in turn until `action` has yielded to it.
fn gives_way(service: &Service, action: &str, long: impl Fn(usize) + Sync, removals: &[&dyn Fn()]) {
    let line = format!("{action} gives way");
    let count = || service.daemon.log().matches(&line).count();
    let (mut seen, mut left) = (count(), removals);
    for round in 0..5 * removals.len() {
        std::thread::scope(|scope| {
            let long = scope.spawn(|| long(round));
            eventually("it has given way to all, or ended", || {
                left[0]();
                if count() > seen {
                    (seen, left) = (count(), &left[1..]);
                }
                left.is_empty() || long.is_finished()
            });
        });
        if left.is_empty() {
            return;
        }
    }
    panic!("{action} never gave way to removal {}", removals.len() - left.len());
}

fn import(service: &Service) {
    let key = |number| json!({ "account": user(), "public_key": Key::numbered(number) });
    let keys = Vec::from_iter((0..3000).map(key));
    service.post("/v1/clusters/prod/import", json!({ "keys": keys, "dry_run": true })).expect(200);
}

#[apply(on_both_engines!)]
fn an_import_gives_way_to_every_kind_of_removal() {
    let service = two_clusters();
    service.does("person add ann\ngroup create sre\nbot create ci");
    // Each takes the write lock before it finds that there is nothing to remove.
    let removals =
        ["tokens/t_0", "roles/b_0", "clusters/prod/keys/g_0", "people/nobody", "groups/none"];
    let service = &service;
    let removals =
        removals.map(|path| move || drop(service.delete(&format!("/v1/{path}")).expect(404)));
    let suspend =
        || drop(service.patch("/v1/people/ann", json!({ "suspended": true })).expect(200));
    let mut all = Vec::from_iter(removals.iter().map(|remove| remove as &dyn Fn()));
    all.push(&suspend);
    gives_way(service, "key.import", |_| import(service), &all);
}

#[apply(on_both_engines!)]
fn changing_and_removing_a_large_group_give_way_to_a_revocation_and_then_finish() {
    let service = two_clusters();
    let people = Vec::from_iter((0..150).map(|number| format!("p{number}")));
    for (number, name) in people.iter().enumerate() {
        service.post("/v1/people", json!({ "name": name })).expect(201);
        let key = json!({ "public_key": Key::numbered(number) });
        service.post(&format!("/v1/people/{name}/keys"), key).expect(201);
    }
    let clusters = Vec::from_iter((0..12).map(|number| format!("c{number}")));
    clusters
        .iter()
        .for_each(|name| drop(service.post("/v1/clusters", json!({ "name": name })).expect(201)));
    let group = |name: &str| {
        service.post("/v1/groups", json!({ "name": name })).expect(201);
        for cluster in &clusters {
            let grant = json!({ "group": name, "account": name });
            service.post(&format!("/v1/clusters/{cluster}/grants"), grant).expect(201);
        }
        format!("/v1/groups/{name}")
    };
    let fill = |path: &str| {
        assert_eq!(service.patch(path, json!({ "add": people })).expect(200)["members"], 150)
    };
    let revoke = || {
        service.post("/v1/revocations", json!({ "public_key": Key::ed25519().line() })).expect(201);
    };
    gives_way(&service, "group.members", |round| fill(&group(&format!("in{round}"))), &[&revoke]);
    assert_eq!(service.granted("--cluster c11 --account in0", "person").len(), 150);

    let doomed = Vec::from_iter((0..5).map(|round| group(&format!("out{round}"))));
    doomed.iter().for_each(|path| fill(path));
    gives_way(
        &service,
        "group.remove",
        |round| drop(service.delete(&doomed[round]).expect(204)),
        &[&revoke],
    );
    assert!(service.granted("--account out0", "person").is_empty());
}

#[apply(on_both_engines!)]
fn a_write_that_changes_nothing_leaves_no_record_and_no_new_list() {
    let service = two_clusters();
    let (ann, _node) = (Member::join(&service, "ann"), web(&service));
    let (_, token) = secret(&service, "token create ci --role viewer");
    service.does("person add bob\nperson add cat\nperson add dan\ngroup create sre\nbot create ci");
    let (key, stolen) = (Key::ed25519(), Key::ed25519());
    let writes = format!(
        "group add-member sre ann bob\ngroup remove-member sre cat\ngrant add prod --group sre --account core
         key add prod --account core {}\nperson key add --person ann {}\nrole add viewer --person ann
         person set ann --login a\nperson resume ann\nperson suspend cat\nrevoke --person dan\nrevoke {}
         cluster set prod --max-offline 1d\nnode label prod web-1 a=b\nnode set prod web-1 --ssh-address a:22
         ssh-settings prod --account core\ntoken set {token} --bot ci",
        key.file(),
        ann.key.file(),
        stolen.file()
    );
    service.does(&writes);
    let state = || (checkpoint(&service), service.lists("cluster list", "generation"));
    let before = state();
    for write in writes.lines() {
        service.does(write);
        assert_eq!(state(), before, "{write}");
    }
}

#[apply(on_both_engines!)]
fn a_change_of_members_touches_only_the_groups_own_clusters() {
    let service = two_clusters();
    Member::join(&service, "ann");
    service.does("group create sre\ngrant add prod --group sre --account a\ngrant add test --person ann --account a");
    let before = service.lists("cluster list", "generation");
    service.does("group add-member sre ann");
    let after = service.lists("cluster list", "generation");
    assert!(before[0] != after[0] && before[1] == after[1]);
}
