//! Lookup time against `/bin/true`, SSSD and a curl script, and the helper's size and memory.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use keyvouch_tests::{Key, Node, Run, Service, binary, eventually};
use rustix::fs::{Advice, fadvise};
use serde_json::json;

use super::{admitting, floor, lookup};
use crate::figure::{Figure, rounded};
use crate::goal::Goal;
use crate::measure::{MIB, Samples, memory, status};
use crate::peers::{Nginx, Peer, Sssd};
use crate::race::Race;
use crate::report::Report;

const SIZES: [usize; 4] = [100, 1_000, 10_000, 100_000];
const MOST: usize = SIZES[3];
const ROUNDS: usize = 11;
const TURNS: usize = 100;
/// Slow contenders run only once in this many turns.
const SELDOM: usize = 5;

pub const OVER_FLOOR: &str = "Over `/bin/true`";
const FLOOR: &str = "`/bin/true`";
const DYNAMIC: &str = "Warm, as `cargo install` builds it";
const REFRESHING: &str = "Refreshing";

pub fn run(report: &mut Report) {
    let (service, mut granted) = (Service::with_prod(json!({ "refresh_after": "1d" })), 0);
    // Each node keeps the list that it fetched when it enrolled.
    let nodes = SIZES.map(|keys| {
        service.grant_numbered(std::mem::replace(&mut granted, keys)..keys);
        Node::enrolled(&service, &format!("web-{keys}"))
    });
    service.patch("/v1/clusters/prod", json!({ "refresh_after": "0s" })).expect(200);
    let asking = Node::enrolled(&service, "asking");
    let largest = &nodes[3];
    let packaged = |node| from_disk("keyvouch-helper", node).unwrap();
    from_disk("keyvouch-node", &asking).unwrap();
    let (helpers, asker) = (nodes.each_ref().map(packaged), packaged(&asking));
    let (helper, dynamic) = (&helpers[3], from_disk("keyvouch-helper-dynamic", largest));
    let (sssd, nginx) = (Sssd::start(MOST, 5400), Nginx::start());
    let warm = |keys: usize| format!("Warm, {} keys", rounded(keys as f64));

    let mut race = Race::default();
    race.enter(FLOOR, 1, Ok(|_| floor()));
    for ((keys, node), helper) in SIZES.into_iter().zip(&nodes).zip(&helpers) {
        race.enter(&warm(keys), 1, Ok(move |turn| admitting(helper, node, turn % keys)));
    }
    let time = |helper: PathBuf| move |turn| admitting(&helper, largest, turn);
    race.enter(DYNAMIC, 1, dynamic.clone().map(time));
    race.enter(REFRESHING, SELDOM, Ok(|turn| refreshing(&asker, &asking, turn)));
    let sssd = sssd.as_ref().map_err(String::clone);
    race.enter("SSSD, warm", 1, sssd.clone().map(|sssd| |turn| sssd.time(turn)));
    let script = nginx.as_ref().map_err(String::clone).and_then(Nginx::curl_script);
    race.enter("curl script", SELDOM, script);
    let times = race.run(ROUNDS, TURNS);

    let warm_goal = if is_static(helper) { Goal::StaticLookup } else { Goal::DynamicLookup };
    for name in times.names() {
        report.add(times.figure(name).under("Time"));
        let ratio = times.ratio(name, FLOOR).under(OVER_FLOOR);
        match name {
            FLOOR => {}
            DYNAMIC => report.add(ratio.decides(Goal::DynamicLookup)),
            REFRESHING => report.add(ratio.decides(Goal::RefreshingLookup)),
            _ if name.starts_with("Warm") => report.add(ratio.decides(warm_goal)),
            _ => report.add(ratio),
        }
    }
    let flat = times.ratio(&warm(MOST), &warm(SIZES[0]));
    report.add(flat.under("Over 100 keys").decides(Goal::FlatLookup));

    report.table("footprint");
    for (name, helper) in
        [("Helper", Ok(helper.clone())), ("As `cargo install` builds it", dynamic)]
    {
        let size = helper
            .clone()
            .map(|helper| Figure::once(name, helper.metadata().unwrap().len() as f64 / MIB, "MiB"));
        let peak = helper.map(|helper| {
            let peaks = (0..20).map(|number| peak_memory(&helper, largest, number));
            Figure::percentile(name, &Samples::from_iter(peaks), 100, "MiB")
        });
        report.add(Figure::or_missing(name, size).under("Size").decides(Goal::HelperSize));
        report.add(Figure::or_missing(name, peak).under("RSS").decides(Goal::HelperMemory));
    }
    let name = "SSSD's daemons together";
    let daemons = sssd.map(|sssd| Figure::once(name, sssd.memory(), "MiB"));
    report.add(Figure::or_missing(name, daemons).under("RSS"));
}

/// Gives the node its own copy of a program, so that no row warms the page cache for another. The
/// copy is evicted so that it is read from disk, as after a boot and as `/bin/true` was: a fresh
/// copy may be cached in larger blocks of memory, and then starts much faster.
fn from_disk(name: &str, node: &Node) -> Peer<PathBuf> {
    let copy = node.path(name);
    std::fs::copy(binary(name), &copy).map_err(|error| format!("{name}: {}", error.kind()))?;
    let file = File::open(&copy).unwrap();
    file.sync_all().unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
    Ok(copy)
}

fn is_static(program: &Path) -> bool {
    !Command::new("ldd").arg(program).run().stdout.contains("libc.so")
}

/// Times a lookup and asserts that it refreshed: one that failed to would still answer, and sooner.
fn refreshing(helper: &Path, node: &Node, number: usize) -> f64 {
    let head = || std::fs::read(node.state("cache/head")).unwrap();
    let (before, ms) = (head(), admitting(helper, node, number));
    assert_ne!(head(), before, "the lookup did not refresh");
    ms
}

/// The peak that `wait` reports would include this program's, from before the `exec`. So this reads
/// /proc while a full socket blocks the helper's last write, its log line on stderr.
fn peak_memory(helper: &Path, node: &Node, number: usize) -> f64 {
    let (mut full, other_end) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();

    let (mut command, mut printed) = (lookup(helper, node, number), String::new());
    let mut helper = command.stdout(Stdio::piped()).stderr(OwnedFd::from(full)).spawn().unwrap();
    eventually("the helper is held", || status(helper.id(), "State") == "S");
    let peak = memory(helper.id(), "VmHWM");
    drop(other_end);
    BufReader::new(helper.stdout.take().unwrap()).read_line(&mut printed).unwrap();
    assert!(helper.wait().unwrap().success());
    assert_eq!(printed.trim_end(), Key::numbered(number));
    peak
}
