//! Seeded random changes and faults on real nodes. After each step, `access`, `explain`, the
//! receipts, the console and the metrics must agree with each other and with real logins.
//!
//! `KEYVOUCH_SEED` is added to each test's seed, and `KEYVOUCH_STEPS` sets a run's length.

mod checks;
mod world;

use world::World;

use crate::support::dice::{Dice, setting};

#[derive(Debug, Clone, Copy)]
enum Step {
    GrantKey,
    GrantGroup,
    RemoveGrant,
    Membership,
    Suspension,
    Revoke,
    Lift,
    MinRsaBits,
    KeyFile,
    CutOff,
    Reconnect,
    Relabel,
    RemoveNode,
    Expire,
}

const DECK: [(Step, usize); 14] = [
    (Step::GrantKey, 5),
    (Step::GrantGroup, 1),
    (Step::RemoveGrant, 3),
    (Step::Membership, 1),
    (Step::Suspension, 2),
    (Step::Revoke, 3),
    (Step::Lift, 2),
    (Step::MinRsaBits, 2),
    (Step::KeyFile, 3),
    (Step::CutOff, 3),
    (Step::Reconnect, 2),
    (Step::Relabel, 1),
    (Step::RemoveNode, 1),
    (Step::Expire, 1),
];

fn run(seed: usize) {
    let (seed, steps) = (seed + setting("KEYVOUCH_SEED", 0), setting("KEYVOUCH_STEPS", 20));
    println!("seed {seed}, {steps} steps");
    let (mut dice, mut deck) = (Dice::seeded(seed), Vec::new());
    let mut world = World::new();
    let mut logins = [0; 2];
    for number in 1..=steps {
        let step = dice.draw(&mut deck, &DECK);
        println!("{number}: {step:?}");
        let changed = world.take(step, &mut dice);
        for is_admitted in checks::check(&world, changed, &mut dice) {
            logins[usize::from(is_admitted)] += 1;
        }
    }
    println!("{} logins were refused, and {} admitted", logins[0], logins[1]);
    assert!(logins.iter().all(|count| *count > 0));
}

#[test]
fn every_answer_agrees_with_sshd_with_seed_1() {
    run(1);
}

#[test]
fn every_answer_agrees_with_sshd_with_seed_2() {
    run(2);
}

#[test]
fn every_answer_agrees_with_sshd_on_postgres_with_seed_3() {
    keyvouch_tests::Postgres::as_default_engine(|| run(3));
}
