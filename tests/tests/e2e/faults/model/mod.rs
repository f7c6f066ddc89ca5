//! A seeded random run of changes, outages, restarts and restores, checked against a model.
//!
//! `KEYVOUCH_SEED` chooses the run and `KEYVOUCH_STEPS` its length.

mod records;
mod world;

use keylist::Digest;

use world::World;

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

/// Steps are drawn from this deck, reshuffled when empty, so that even a short run has every kind.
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

struct Dice(Digest);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = Digest::of(self.0.0);
        usize::from(u16::from_be_bytes([self.0.0[0], self.0.0[1]])) % bound
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices.swap_remove(self.below(choices.len())))
    }
}

fn setting(name: &str, default: usize) -> usize {
    let number = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, number)
}

#[test]
fn no_node_admits_a_key_that_it_confirmed_revoked_or_refuses_a_grant_that_it_holds() {
    let (seed, steps) = (setting("KEYVOUCH_SEED", 1), setting("KEYVOUCH_STEPS", 88));
    println!("KEYVOUCH_SEED={seed} KEYVOUCH_STEPS={steps}");
    let (mut dice, mut deck) = (Dice(Digest::of(seed.to_string())), Vec::new());
    let mut world = World::new();
    for number in 1..=steps {
        if deck.is_empty() {
            deck.extend(DECK.iter().flat_map(|&(step, copies)| [step].repeat(copies)));
        }
        let step = deck.swap_remove(dice.below(deck.len()));
        print!("{number}: {step:?} ");
        world.take(step, &mut dice);
        println!();
        world.check(&mut dice);
    }
    println!("{:?}", world.tally);
    assert!(world.tally.confirmed_and_refused > 0 && world.tally.held_and_admitted > 0);
}
