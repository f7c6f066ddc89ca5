//! A warm lookup's time beside that of `/bin/true`, and the helper's size and memory.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use keyvouch_tests::{Key, Node, Service, binary, eventually, user};
use serde_json::json;

use crate::figure::Figure;
use crate::measure::{MIB, Samples, memory, status, timed};
use crate::report::Report;

const ROUNDS: usize = 15;
const TURNS: usize = 200;

pub fn run(report: &mut Report) {
    let (small, large) = (Cached::with(100), Cached::with(100_000));
    let contenders: [&dyn Fn(usize) -> f64; 3] =
        [&|_| timed(&mut Command::new("/bin/true")).0, &|turn| small.time(turn), &|turn| {
            large.time(turn)
        }];
    // They take turns, so that whatever else the machine does slows all three alike.
    let mut medians = <[Samples; 3]>::default();
    for round in 0..ROUNDS {
        let mut times = <[Samples; 3]>::default();
        for turn in round * TURNS..(round + 1) * TURNS {
            for which in (turn..turn + 3).map(|place| place % 3) {
                times[which].add(contenders[which](turn));
            }
        }
        medians.iter_mut().zip(times).for_each(|(medians, times)| medians.add(times.median()));
    }

    let [floor, few, many] = &medians;
    for (what, ms) in [("/bin/true", floor), ("100 keys", few), ("100,000 keys", many)] {
        report.add(Figure::median(what, ms, "ms"));
    }
    for (what, ratio, limit) in [
        ("100 keys over /bin/true", few.over(floor), 2.5),
        ("100,000 keys over /bin/true", many.over(floor), 2.5),
        ("100,000 keys over 100", many.over(few), 1.15),
    ] {
        report.add(Figure::median(what, &ratio, "x").at_most(limit));
    }
    let size = binary("keyvouch-helper").metadata().unwrap().len() as f64 / MIB;
    report.add(Figure::once("size of the helper", size, "MiB").at_most(6.0));
    let peaks: Samples = (0..20).map(|turn| large.peak_memory(turn)).collect();
    report.add(Figure::percentile("peak RSS, 100,000 keys", &peaks, 100, "MiB").at_most(5.0));
}

/// A node with a young cache, whose service is gone.
struct Cached {
    node: Node,
    account: String,
    keys: usize,
}

impl Cached {
    fn with(keys: usize) -> Self {
        let service = Service::with_prod(json!({ "refresh_after": "1d" }));
        service.grant_numbered(0..keys);
        Self { node: Node::enrolled(&service, "web-1"), account: user(), keys }
    }

    /// A lookup of another key in each turn, and the line that it must print.
    fn lookup(&self, turn: usize) -> (Command, String) {
        let (mut command, key) = (self.node.command(), Key::numbered(turn % self.keys));
        command.args(["keys", "--", &self.account]).args(key.split(' '));
        (command, key + "\n")
    }

    fn time(&self, turn: usize) -> f64 {
        let (mut command, line) = self.lookup(turn);
        let (ms, output) = timed(&mut command);
        assert!(output.status.success() && output.stdout == line.as_bytes(), "{output:?}");
        ms
    }

    /// The peak that `wait` reports would include this program's, from before the `exec`. So the
    /// helper is held at its last act, its line on stderr, by a socket that is full.
    fn peak_memory(&self, turn: usize) -> f64 {
        let (mut full, other_end) = UnixStream::pair().unwrap();
        full.set_nonblocking(true).unwrap();
        while full.write(&[0; 4096]).is_ok() {}
        full.set_nonblocking(false).unwrap();

        let ((mut command, line), mut printed) = (self.lookup(turn), String::new());
        let mut helper =
            command.stdout(Stdio::piped()).stderr(OwnedFd::from(full)).spawn().unwrap();
        eventually("the helper is held", || status(helper.id(), "State") == "S");
        let peak = memory(helper.id(), "VmHWM");
        drop(other_end);
        BufReader::new(helper.stdout.take().unwrap()).read_line(&mut printed).unwrap();
        assert!(helper.wait().unwrap().success() && printed == line, "it printed {printed:?}");
        peak
    }
}
