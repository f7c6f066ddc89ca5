//! Sizing for 100,000 nodes: ten times what was measured with 10,000.

use super::{FLEET_TABLES, in_table};
use crate::figure::Figure;
use crate::report::Report;

const NODES: f64 = 100_000.0;
const GROWTH: f64 = NODES / 10_000.0;

/// An estimate's name, the measured row that it is scaled from, the factor, and its unit.
#[rustfmt::skip]
const ESTIMATES: &[(&str, &str, f64, &str)] = &[
    ("Memory of the service", "Service memory, all waiting", GROWTH / 1024.0, "GiB"),
    ("Its CPU with no change", "Service CPU, idle", GROWTH / 100.0, "cores"),
    ("Its CPU for one change", "Service CPU for one change, a node", NODES / 1000.0, "core-seconds"),
    ("PostgreSQL's CPU with no change", "PostgreSQL CPU, idle", GROWTH / 100.0, "cores"),
    ("PostgreSQL's CPU for one change", "PostgreSQL CPU for one change, a node", NODES / 1000.0, "core-seconds"),
    ("Traffic for one change", "Bytes for one change, a node", NODES / 1024.0, "MiB"),
];

pub fn figures(reports: &[Report]) -> Vec<Figure> {
    let mut figures = Vec::new();
    for &(what, row, factor, unit) in ESTIMATES {
        for (table, engine) in FLEET_TABLES {
            let found =
                in_table(reports, table).find(|f| f.what == row && f.column == "10,000 nodes");
            let figure = match found.and_then(|figure| figure.value) {
                Some(value) => Figure::once(what, two_digits(value * factor), unit),
                None if row.starts_with("PostgreSQL") && engine != "PostgreSQL" => continue,
                None => Figure::missing(what, "not measured with 10,000"),
            };
            figures.push(figure.under(&format!("Estimate, {engine}")));
        }
    }
    figures
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap()
}
