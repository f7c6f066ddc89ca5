//! How the console shows numbers, ages and counts of nodes.

use std::time::Duration;

use keyvouch_web::console::charts::Marks;
use keyvouch_web::console::show::{number, roughly};

#[test]
fn one_expired_node_among_thousands_keeps_its_mark() {
    let counts = |nodes| Vec::from_iter(Marks::by_state(&nodes).runs.iter().map(|run| run.1));
    assert_eq!(counts([7, 2, 0, 1]), [7, 2, 0, 1]);
    assert_eq!(counts([9998, 0, 1, 1]), [98, 0, 1, 1]);
    assert_eq!(counts([2500, 7500, 0, 0]), [25, 75, 0, 0]);
}

#[test]
fn numbers_and_ages_read_as_people_write_them() {
    let numbers = [0, 999, 1000, 100_000, 1_234_567].map(|n: u64| number(n));
    assert_eq!(numbers, ["0", "999", "1,000", "100,000", "1,234,567"]);
    let ages = [59, 60, 3599, 86_399, 7 * 86_400 - 1].map(|s| roughly(Duration::from_secs(s)));
    assert_eq!(ages, ["59 seconds", "1 minute", "1 hour", "24 hours", "7 days"]);
}
