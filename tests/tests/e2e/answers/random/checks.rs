//! What must agree after each step of a random run. No rule of the service is repeated here: each
//! answer is compared with the others, and with sshd.

use keyvouch_tests::console::encoded;
use keyvouch_tests::{eventually, user};
use serde_json::Value;

use super::world::{CERTIFIED, Changed, World};
use crate::answers::{Host, is_green, receipt, short};
use crate::support::dice::Dice;
use crate::support::operations::metric;
use crate::support::team::{column, text};

/// Returns whether each real login that it tried was admitted.
pub fn check(world: &World, changed: Changed, dice: &mut Dice) -> Vec<bool> {
    let mut logins = Vec::new();
    let mut gets_in_somewhere = [false; 4];
    for (index, (host, _)) in world.hosts.iter().enumerate() {
        for (key, somewhere) in gets_in_somewhere.iter_mut().enumerate() {
            let explanation = explain(world, host, key);
            let gets_in = has_working_way(&explanation["ways_in"]);
            *somewhere |= gets_in;
            if [Changed::Key(key), Changed::Host(index)].contains(&changed) || dice.below(8) == 0 {
                assert_eq!(
                    host.sshd.admits(&world.keys[key]),
                    gets_in,
                    "key {key} on {}: {explanation:#}",
                    host.id
                );
                check_console(world, host, key, &explanation);
                logins.push(gets_in);
            }
        }
    }
    for (key, gets_in) in gets_in_somewhere.into_iter().enumerate() {
        let granted = if key == CERTIFIED { &world.ca } else { &world.keys[key] };
        let listed = ways(world, &format!("fingerprint={}", encoded(&granted.fingerprint())));
        assert!(
            !gets_in || has_working_way(&listed),
            "key {key} gets in, but `access` has {listed:#}"
        );
        let page = world.admin.get(&format!("/console/keys/{}", encoded(&granted.fingerprint())));
        assert_eq!(page.text().contains("Nowhere"), listed == Value::Array(Vec::new()));
    }
    check_receipts(world, gets_in_somewhere);
    logins
}

fn ways(world: &World, query: &str) -> Value {
    world.service.get(&format!("/v1/access?account={}&{query}", user())).expect(200)["items"].take()
}

fn has_working_way(ways: &Value) -> bool {
    ways.as_array().unwrap().iter().any(|way| way["dormant"].is_null())
}

fn offered(world: &World, key: usize) -> String {
    if key == CERTIFIED { world.certificate.clone() } else { world.keys[key].line() }
}

/// Returns what `explain` says, having compared it with `access`.
fn explain(world: &World, host: &Host, key: usize) -> Value {
    let path = format!(
        "/v1/explain/{}?account={}&public_key={}",
        host.id,
        user(),
        encoded(&offered(world, key))
    );
    let explanation = world.service.get(&path).expect(200);
    let gets_in = has_working_way(&explanation["ways_in"]);
    // A lagging node fetches a grant that it lacks when the key is offered, if it can.
    let is_conditional = text(&explanation["reason"]).contains("once the node has fetched it");
    assert_eq!(explanation["admitted"], gets_in || is_conditional, "{explanation:#}");
    if key != CERTIFIED {
        let listed = ways(
            world,
            &format!("node={}&fingerprint={}", host.id, encoded(&world.keys[key].fingerprint())),
        );
        assert_eq!(listed, explanation["ways_in"]);
    }
    explanation
}

fn check_console(world: &World, host: &Host, key: usize, explanation: &Value) {
    let fields = [("account", user()), ("key", offered(world, key))];
    let page = world.admin.post(&format!("/console/clusters/prod/nodes/{}", host.id), &fields);
    assert_eq!(page.html.contains("notice good"), explanation["admitted"] == true);
    if key != CERTIFIED {
        let is_listed = page.between("<h2>Who can get in</h2>", "</section>")[0]
            .contains(&short(&world.keys[key]));
        assert_eq!(is_listed, !explanation["ways_in"].as_array().unwrap().is_empty());
    }
}

fn check_receipts(world: &World, gets_in_somewhere: [bool; 4]) {
    let World { service, admin, .. } = world;
    let mut open = 0;
    for id in column(&service.get("/v1/revocations").expect(200)["items"], "id") {
        let receipt = receipt(service, &id);
        let banned = column(&receipt["keys"], "fingerprint");
        let standing = text(&receipt["standing"]);
        for (key, gets_in) in gets_in_somewhere.into_iter().enumerate() {
            let is_of_ca = key == CERTIFIED && banned.contains(&world.ca.fingerprint());
            // These nodes record no logins, so the service cannot know which keys have certificates.
            let is_known = key != CERTIFIED && banned.contains(&world.keys[key].fingerprint());
            if (is_of_ca || is_known) && gets_in {
                assert!(["open", "lifted"].contains(&&*standing), "key {key} gets in: {receipt:#}");
            }
        }
        let is_clear = receipt["pending"] == receipt["obstacles"];
        assert!(standing == "lifted" || is_clear == (standing == "complete"), "{receipt:#}");
        let page = admin.get(&format!("/console/revocations/{id}"));
        assert_eq!(is_green(&page), standing == "complete");
        open += u64::from(standing == "open");
    }
    let health = service.get("/v1/clusters/prod/health").expect(200);
    let concern = health["concerns"]
        .as_array()
        .unwrap()
        .iter()
        .find(|concern| concern["kind"] == "unconfirmed");
    assert_eq!(concern.map_or(0, |concern| concern["count"].as_u64().unwrap()), open);
    let age = || metric(service, "oldest_unconfirmed_revocation_seconds").unwrap();
    eventually("the metric agrees with the receipts", || (age() > 0.0) == (open > 0));
}
