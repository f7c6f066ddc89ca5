//! Expiry on a node whose clock, or whose service's clock, is wrong.

use keyvouch_tests::{Key, Relay, eventually};
use serde_json::json;

use crate::support::keyring::Keyring;
use crate::support::scene::{DAY, HOUR, Scene, patient_node, shift};

/// Key 0 is granted, key 1 is a break-glass key, and key 2's grant lasts two hours.
fn scene() -> Scene {
    let scene = Scene::always_asking();
    scene.grant(1, json!({ "break_glass": true }));
    scene.grant(2, json!({ "ttl": "2h" }));
    scene.node.sync();
    scene.go_offline();
    scene
}

fn admitted(scene: &Scene) -> [bool; 3] {
    [0, 1, 2].map(|number| scene.admits(number))
}

#[test]
fn past_max_offline_only_break_glass_keys_work() {
    let scene = scene();
    scene.service.patch("/v1/clusters/prod", json!({ "max_offline": "1s" })).expect(200);
    scene.go_online();
    scene.node.sync();
    scene.go_offline();
    eventually("the list expires", || !scene.admits(0));
    scene.refuses(0, "list has expired");
    assert!(scene.admits(1));
    scene.node.helper(&["status"]).fails_with("the list has expired");
}

#[test]
fn across_reboots_the_wall_clock_expires_grants_and_then_the_list() {
    let scene = scene();
    scene.reboot_after(HOUR);
    assert_eq!(admitted(&scene), [true, true, true]);
    scene.reboot_after(6 * DAY);
    assert_eq!(admitted(&scene), [true, true, false]);
    scene.reboot_after(DAY);
    assert_eq!(admitted(&scene), [false, true, false]);
    scene.go_online();
    assert!(scene.admits(0));
}

#[test]
fn a_clock_that_went_back_over_a_reboot_counts_as_expired_until_the_node_connects() {
    let scene = scene();
    scene.reboot_after(-HOUR);
    assert_eq!(admitted(&scene), [false, true, false]);
    scene.go_online();
    assert_eq!(admitted(&scene), [true, true, true]);
}

#[test]
fn within_a_boot_a_jump_of_the_wall_clock_changes_nothing() {
    let scene = scene();
    for jump in [3650 * DAY, -7300 * DAY] {
        scene.edit_fetch_time(|stamp| shift(&mut stamp["wall"], jump));
        assert_eq!(admitted(&scene), [true, true, true]);
    }
}

#[test]
fn a_list_from_the_future_or_the_past_is_accepted_and_ages_as_any_other() {
    let scene = scene();
    for (number, skew) in (3..).zip([3650 * DAY, -3650 * DAY]) {
        let keyring = Keyring::of(&scene.service);
        scene.relay.on("sync", move |call| {
            call.edited(|reply| {
                keyring.sign_again(reply, |head| {
                    shift(&mut head["issued_at"], skew);
                    shift(&mut head["expires_at"], skew);
                });
            })
        });
        scene.forget_failure();
        scene.grant(number, json!({}));
        assert!(scene.admits(number));
        scene.go_offline();
        assert!(scene.admits(number));
        scene.reboot_after(7 * DAY);
        scene.refuses(number, "list has expired");
    }
}

#[test]
fn a_pinned_certificate_is_believed_whatever_the_nodes_date() {
    let Scene { service, .. } = Scene::always_asking();
    for years in [2001..2002, 2901..2902] {
        let (name, relay) = (format!("in-{}", years.start), Relay::certified_for(&service, years));
        let token = relay.pinned_in(&service.join_token("prod", json!({})));
        assert!(patient_node(&relay.url, &token, &name).admits(&Key::numbered(0)));
    }
}
