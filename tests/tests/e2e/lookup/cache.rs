//! The cache: what a sync fetches, and what is left when one is interrupted.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyvouch_tests::{Answer, Key, Node, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::support::scene::{Scene, files, pack};

/// The pages, in base64, that the node has been sent since the relay's record was last taken.
fn take_pages(scene: &Scene) -> Vec<String> {
    let pages = |(_, answer)| match answer {
        Answer::Json(_, body) => serde_json::from_value::<Vec<String>>(body["pages"].clone()).ok(),
        _ => None,
    };
    scene.relay.take_record().into_iter().filter_map(pages).flatten().collect()
}

#[test]
fn a_sync_fetches_only_the_pages_that_changed() {
    let scene = Scene::always_asking();
    scene.service.grant_numbered(1..3000);
    scene.node.sync();
    assert!(take_pages(&scene).len() > 100);

    scene.node.sync();
    assert_eq!(take_pages(&scene).len(), 0);

    scene.grant(3000, json!({}));
    scene.node.sync();
    let pages = take_pages(&scene);
    assert!((1..=4).contains(&pages.len()) && pages.concat().len() < 32 * 1024, "{}", pages.len());
}

#[test]
fn a_killed_sync_leaves_the_old_list_whole_and_the_next_one_resumes() {
    let scene = Scene::always_asking();
    // Long lines make a deep tree of few keys, which takes several requests.
    let options = format!("command=\"{}\"", "x".repeat(3000));
    let grant = |n| json!({ "account": "ci", "public_key": Key::numbered(n), "options": options });
    let keys = Vec::from_iter((2..900).map(grant));
    scene.service.post("/v1/clusters/prod/keys/batch", json!({ "keys": keys })).expect(201);
    scene.grant(1, json!({}));

    let (pack, stalled) = (pack(&scene.node), Arc::new(AtomicBool::new(false)));
    let (size, own_stalled) = (fs::metadata(&pack).unwrap().len(), stalled.clone());
    let own_pack = pack.clone();
    scene.relay.on("pages", move |call| {
        if fs::metadata(&own_pack).unwrap().len() == size {
            return call.pass_on();
        }
        own_stalled.store(true, Ordering::SeqCst);
        Answer::Hang
    });
    let mut sync = scene.node.start("sync");
    eventually("the sync stalls with part of the list saved", || {
        assert!(sync.is_running());
        stalled.load(Ordering::SeqCst)
    });
    sync.end(Signal::KILL);
    let saved = fs::metadata(&pack).unwrap().len() - size;

    scene.go_offline();
    assert!(scene.admits(0));
    scene.refuses(1, "no grant");

    scene.go_online();
    scene.relay.take_record();
    scene.node.sync();
    let resumed = take_pages(&scene).concat().len();
    scene.node.helper(&["status"]).ok();
    fs::remove_dir_all(scene.node.state("cache")).unwrap();
    scene.node.sync();
    let whole = take_pages(&scene).concat().len();
    assert!(resumed + saved as usize / 2 < whole, "{resumed} of {whole} after saving {saved}");
}

#[test]
fn lookups_always_find_a_whole_list_while_the_cache_is_rewritten_within_bounds() {
    let scene = Scene::seldom_asking();
    let options = |n| format!("command=\"{n}{}\"", "x".repeat(4000));
    for n in 0..10 {
        scene.grant(1, json!({ "options": options(n) }));
    }
    let size = || -> u64 {
        files(&scene.node.state("")).iter().map(|path| fs::metadata(path).unwrap().len()).sum()
    };
    std::thread::scope(|scope| {
        // Each round supersedes a page of 40 KB.
        let changes = scope.spawn(|| {
            for n in 0..24 {
                scene.grant(1, json!({ "account": format!("account-{n}") }));
                scene.node.sync();
                assert!(size() < 512 * 1024, "{} bytes after {n} changes", size());
            }
        });
        while !changes.is_finished() {
            assert!(scene.admits(0));
        }
    });
    assert_eq!(scene.take_syncs(), 24, "a lookup found the cache wanting");
}

#[test]
fn a_damaged_cache_admits_nobody_offline_and_heals_at_the_next_lookup() {
    let scene = Scene::seldom_asking();
    let damages: [fn(&std::path::Path); 4] = [
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, vec![0; fs::read(path).unwrap().len()]).unwrap(),
        |path| fs::write(path, fs::read(path).unwrap().split_last().unwrap().1).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for (damage, in_head) in
        damages.into_iter().flat_map(|damage| [(damage, true), (damage, false)])
    {
        damage(&if in_head { scene.node.state("cache/head") } else { pack(&scene.node) });
        scene.go_offline();
        scene.refuses(0, "refused: ");
        scene.node.helper(&["status"]).fails_with("keyvouch-helper sync");
        scene.go_online();
        assert!(scene.admits(0));
        scene.node.helper(&["status"]).ok();
    }
}

#[test]
fn sync_mends_a_page_that_no_lookup_has_read() {
    let scene = Scene::seldom_asking();
    scene.service.grant_numbered(1..300);
    scene.node.sync();
    for lose_head in [false, true] {
        let mut bytes = fs::read(pack(&scene.node)).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(pack(&scene.node), bytes).unwrap();
        scene.node.helper(&["status"]).fails_with("the cache is damaged");
        if lose_head {
            fs::remove_file(scene.node.state("cache/head")).unwrap();
        }
        scene.node.sync();
        scene.node.helper(&["status"]).ok();
    }
}

#[test]
fn another_nodes_cache_admits_nobody() {
    let scene = Scene::seldom_asking();
    let other = Node::enrolled(&scene.service, "web-2");
    fs::remove_dir_all(scene.node.state("cache")).unwrap();
    fs::rename(other.state("cache"), scene.node.state("cache")).unwrap();
    scene.go_offline();
    scene.refuses(0, "signed for another node");
}
