//! Times several contenders in turns, so that background load slows them all equally.

use keylist::Digest;

use crate::figure::Figure;
use crate::measure::Samples;
use crate::peers::Peer;

#[derive(Default)]
pub struct Race<'a>(Vec<Contender<'a>>);

struct Contender<'a> {
    name: String,
    every: usize,
    time: Peer<Box<dyn Fn(usize) -> f64 + 'a>>,
}

/// Each contender's median in each round, in milliseconds.
pub struct Times(Vec<(String, Peer<Samples>)>);

impl<'a> Race<'a> {
    /// Adds a contender that runs once in `every` turns. `time` is given the turn's number.
    pub fn enter(&mut self, name: &str, every: usize, time: Peer<impl Fn(usize) -> f64 + 'a>) {
        self.0.push(Contender { name: name.into(), every, time: time.map(|t| Box::new(t) as _) });
    }

    pub fn run(self, rounds: usize, turns: usize) -> Times {
        let fresh = || Vec::from_iter(self.0.iter().map(|_| Samples::default()));
        let (mut medians, mut order) = (fresh(), Vec::from_iter(self.0.iter().enumerate()));
        order.retain(|(_, contender)| contender.time.is_ok());
        for round in 0..rounds {
            let mut times = fresh();
            for turn in round * turns..(round + 1) * turns {
                // Shuffle, since each contender inherits the CPU caches of the one before.
                order.sort_by_key(|(place, _)| Digest::of(format!("{turn} {place}")));
                for (place, contender) in order.iter().filter(|(_, c)| turn % c.every == 0) {
                    times[*place].add(contender.time.as_ref().unwrap()(turn));
                }
            }
            order.iter().for_each(|&(place, _)| medians[place].add(times[place].median()));
        }
        let results = self.0.into_iter().zip(medians);
        Times(results.map(|(entry, medians)| (entry.name, entry.time.map(|_| medians))).collect())
    }
}

impl Times {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn figure(&self, name: &str) -> Figure {
        Figure::or_missing(name, self.of(name).map(|ms| Figure::median(name, ms, "ms")))
    }

    /// The median of the rounds' ratios.
    pub fn ratio(&self, name: &str, base: &str) -> Figure {
        let ratios = self.of(name).and_then(|ms| Ok(ms.over(self.of(base)?)));
        Figure::or_missing(name, ratios.map(|ratios| Figure::median(name, &ratios, "x")))
    }

    fn of(&self, name: &str) -> Peer<&Samples> {
        self.0.iter().find(|entry| entry.0 == name).unwrap().1.as_ref().map_err(String::clone)
    }
}
