//! Seeded random changes of every kind, around a backup. A restore with the audit log must give the
//! same database. One with a shortened log must halt, and change no node's answers.
//!
//! A run goes on until it has made every kind of audit record, so it fails for one that no step
//! makes. `KEYVOUCH_SEED` is added to each test's seed.

mod state;
mod steps;
mod world;

use std::collections::BTreeSet;

use keyvouch_core::audit::event::Event;
use keyvouch_tests::{Postgres, Provider};
use serde_json::Value;

use self::state::State;
use self::world::World;
use crate::support::dice::{Dice, setting};
use crate::support::operations::Safe;
use crate::support::team::{Typist, text};

/// No step can make these, so each is replayed by the test that is named.
const ELSEWHERE: [(&str, &str); 6] = [
    ("cluster.halt", "halts::a_restore_keeps_a_halt_and_the_loss_that_was_accepted"),
    ("cluster.resume", "halts::a_restore_keeps_a_halt_and_the_loss_that_was_accepted"),
    (
        "key.expire",
        "replay::records_that_anyone_could_have_added_are_replayed_only_on_the_operators_word",
    ),
    ("service.create", "none: it comes before any backup"),
    ("service.restore", "halts::a_restore_keeps_a_halt_and_the_loss_that_was_accepted"),
    ("service.upgrade", "none: it changes nothing by itself"),
];
const MOST_ROUNDS: usize = 12;

fn round(world: &mut World) {
    let mut left = steps::STEPS.to_vec();
    while !left.is_empty() {
        let step = left.swap_remove(world.dice.below(left.len()));
        step(world);
    }
}

fn run(seed: usize) {
    let seed = seed + setting("KEYVOUCH_SEED", 0);
    println!("seed {seed}");
    let safe = Safe::new();
    let Some(provider) = Provider::start_or_skip() else { return };
    let mut world = World::new(Dice::seeded(seed), &safe.path("log"), provider);
    round(&mut world);
    world.service.on_host(&["backup", &safe.path("backup")]).ok();
    let kept = State::last_record(&safe.read("backup"));

    let mut unseen = BTreeSet::from_iter(Event::ACTIONS.iter().map(|action| action.to_string()));
    unseen.retain(|action| ELSEWHERE.iter().all(|(other, _)| other != action));
    for number in 0.. {
        assert!(number < MOST_ROUNDS, "no step makes {unseen:?}; add one to steps.rs");
        round(&mut world);
        for line in safe.read("log").lines().skip(kept) {
            unseen
                .remove(&text(&serde_json::from_str::<Value>(line).unwrap_or_default()["action"]));
        }
        if unseen.is_empty() {
            break;
        }
    }
    // Whatever a shortened log lacks, it then lacks a revocation and a new key.
    let (mut service, node, keys) = world.end_with_a_revocation_and_a_grant();
    let answers = || Vec::from_iter(keys.iter().map(|key| node.admits(key)));
    let (state, admitted) = (State::of(&service), answers());
    assert!(admitted.contains(&true) && admitted.contains(&false));
    service.stop();
    let log = safe.read("log");
    let lines = Vec::from_iter(log.split_inclusive('\n'));
    let cut = kept + Dice::seeded(seed).below(lines.len() - kept - 2);
    println!("{} records, {kept} in the backup, {cut} in the shortened log", lines.len());

    let (service, _) = safe.replace_from(service, &safe.write("short", &lines[..cut].concat()));
    node.helper(&["sync"]).fails_with("rolled back");
    assert_eq!(answers(), admitted);
    let said = service.types(&format!("cluster resume prod --replay {}", safe.path("log"))).ok();
    assert!(!said.contains("is halted"), "{said}");
    node.sync();
    assert_eq!(answers(), admitted);
    state.assert_same_access(&State::of(&service));

    let (service, said) = safe.replace_from(service, &safe.path("log"));
    assert!(!said.contains("warning"), "{said}");
    state.assert_same(&State::of(&service));
    service.does("audit verify");
}

#[test]
fn a_restore_gives_the_same_state_with_seed_1() {
    run(1);
}

#[test]
fn a_restore_gives_the_same_state_on_postgres_with_seed_2() {
    Postgres::as_default_engine(|| run(2));
}
