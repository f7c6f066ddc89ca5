//! A seeded random run of changes, outages, restarts and restores, checked against a model.
//!
//! `KEYVOUCH_SEED` chooses the run and `KEYVOUCH_STEPS` its length.

mod records;
mod world;

use world::World;

use crate::support::dice::{Dice, setting};

#[derive(Debug, Clone, Copy)]
enum Step {
    Grant,
    Remove,
    Revoke,
    Lift,
    Enrol,
    Sync,
    LookUp,
    Outage,
    Kill,
    Stop,
    Backup,
    Replay,
    AcceptLoss,
}

const DECK: [(Step, usize); 13] = [
    (Step::Grant, 9),
    (Step::Remove, 2),
    (Step::Revoke, 5),
    (Step::Lift, 2),
    (Step::Enrol, 2),
    (Step::Sync, 12),
    (Step::LookUp, 4),
    (Step::Outage, 2),
    (Step::Kill, 1),
    (Step::Stop, 1),
    (Step::Backup, 1),
    (Step::Replay, 2),
    (Step::AcceptLoss, 1),
];

#[test]
fn no_node_admits_a_key_that_it_confirmed_revoked_or_refuses_a_grant_that_it_holds() {
    let (seed, steps) = (setting("KEYVOUCH_SEED", 1), setting("KEYVOUCH_STEPS", 88));
    println!("KEYVOUCH_SEED={seed} KEYVOUCH_STEPS={steps}");
    let (mut dice, mut deck) = (Dice::seeded(seed), Vec::new());
    let mut world = World::new();
    for number in 1..=steps {
        let step = dice.draw(&mut deck, &DECK);
        print!("{number}: {step:?} ");
        world.take(step, &mut dice);
        println!();
        world.check(&mut dice);
    }
    println!("{:?}", world.tally);
    assert!(world.tally.confirmed_and_refused > 0 && world.tally.held_and_admitted > 0);
}
