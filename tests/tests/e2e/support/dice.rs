//! Seeded choices, for the tests that take random steps.

use keylist::Digest;

pub struct Dice(Digest);

impl Dice {
    pub fn seeded(seed: usize) -> Self {
        Self(Digest::of(seed.to_string()))
    }

    /// Draws from `left`, which is refilled from `deck`, so that even a short run has every kind.
    pub fn draw<T: Copy>(&mut self, left: &mut Vec<T>, deck: &[(T, usize)]) -> T {
        if left.is_empty() {
            left.extend(deck.iter().flat_map(|&(card, copies)| [card].repeat(copies)));
        }
        left.swap_remove(self.below(left.len()))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = Digest::of(self.0.0);
        usize::from(u16::from_be_bytes([self.0.0[0], self.0.0[1]])) % bound
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices.swap_remove(self.below(choices.len())))
    }
}

pub fn setting(name: &str, default: usize) -> usize {
    let number = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, number)
}
