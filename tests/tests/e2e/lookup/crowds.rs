//! Many lookups on one node at once.

use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use keyvouch_tests::{Key, eventually, user};

use crate::support::scene::{HOUR, Scene};

/// Blocks the node's fetches until `open` is set.
#[derive(Default)]
struct Gate {
    open: OnceLock<()>,
    fetches: AtomicUsize,
}

impl Gate {
    fn before(scene: &Scene) -> Arc<Self> {
        let gate = Arc::<Self>::default();
        let own = gate.clone();
        scene.relay.on("sync", move |call| {
            own.fetches.fetch_add(1, SeqCst);
            own.open.wait();
            call.pass_on()
        });
        gate
    }
}

/// Starts a lookup of each numbered key, and returns when all are waiting for a refresh.
fn waiting_lookups(scene: &Scene, gate: &Gate, numbers: impl Iterator<Item = usize>) -> Vec<Child> {
    let lookups = Vec::from_iter(numbers.map(|number| {
        let mut command = scene.node.command();
        command.args(["keys", "--", &user()]).args(Key::numbered(number).split(' '));
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    }));
    let threads = |id| std::fs::read_dir(format!("/proc/{id}/task")).unwrap().count();
    eventually("all have begun to refresh", || {
        gate.fetches.load(SeqCst) > 0 && lookups.iter().all(|lookup| threads(lookup.id()) > 1)
    });
    lookups
}

fn printed(lookup: Child) -> String {
    let output = lookup.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

#[test]
fn two_hundred_lookups_on_a_stale_cache_share_their_fetch_and_all_learn_of_a_revocation() {
    let scene = Scene::seldom_asking();
    scene.service.grant_numbered(1..2);
    scene.node.sync();
    scene.service.revoke(&Key::numbered(1));
    scene.reboot_after(HOUR);

    let gate = Gate::before(&scene);
    let lookups = waiting_lookups(&scene, &gate, (0..200).map(|place| place % 2));
    assert_eq!(gate.fetches.load(SeqCst), 1);
    gate.open.set(()).unwrap();
    for (place, lookup) in lookups.into_iter().enumerate() {
        assert_eq!(printed(lookup), if place % 2 == 0 { Key::numbered(0) } else { String::new() });
    }
    // A refused lookup that started after the first fetch may cause one more, which the rest share.
    assert!(gate.fetches.load(SeqCst) <= 2);
}

#[test]
fn a_flood_of_unknown_keys_makes_one_fetch_at_a_time_and_holds_up_no_granted_key() {
    let scene = Scene::seldom_asking();
    let gate = Gate::before(&scene);
    let mut flood = waiting_lookups(&scene, &gate, 100..130);

    assert!(scene.admits(0));
    assert!(flood.iter_mut().all(|lookup| lookup.try_wait().unwrap().is_none()), "it waited");
    assert_eq!(gate.fetches.load(SeqCst), 1);

    gate.open.set(()).unwrap();
    flood.into_iter().for_each(|lookup| assert_eq!(printed(lookup), ""));
}
