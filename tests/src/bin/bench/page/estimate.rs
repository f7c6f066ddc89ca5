//! Sizing for 100,000 nodes, scaled from the larger fleets that were measured on PostgreSQL.

use super::in_table;
use crate::figure::Figure;
use crate::report::Report;

const NODES: f64 = 100_000.0;

/// How a measured figure becomes one for all nodes.
enum Scale {
    /// It is the fleet's, and this many of its unit make one of the estimate's.
    Fleet(f64),
    /// It is one node's.
    Node(f64),
}

/// An estimate's name and unit, and the measured row that it is scaled from.
#[rustfmt::skip]
const ESTIMATES: &[(&str, &str, &str, Scale)] = &[
    ("Memory of all replicas", "GiB", "Service memory, peak", Scale::Fleet(1024.0)),
    ("Replicas, with no change", "cores", "Service CPU, idle", Scale::Fleet(100.0)),
    ("Replicas, for a revocation in a second", "cores", "Revocation: service CPU for a node", Scale::Node(1e6)),
    ("PostgreSQL, with no change", "cores", "PostgreSQL CPU, idle", Scale::Fleet(100.0)),
    ("PostgreSQL, for its receipt in that second", "cores", "Revocation: PostgreSQL CPU for a node", Scale::Node(1e6)),
    ("Traffic in that second", "MiB", "Revocation: bytes for a node", Scale::Node(1024.0)),
];

pub fn figures(reports: &[Report]) -> Vec<Figure> {
    let mut figures = Vec::new();
    for (what, unit, row, scale) in ESTIMATES {
        let measured = in_table(reports, "fleet-postgres").chain(in_table(reports, "fleet-large"));
        for figure in measured.filter(|figure| figure.what == *row) {
            let nodes = figure.column.replace(|c: char| !c.is_ascii_digit(), "").parse();
            let (Ok(nodes @ 10_000.0..), Some(value)) = (nodes, figure.value) else { continue };
            let value = match scale {
                Scale::Fleet(per_unit) => value * NODES / nodes / per_unit,
                Scale::Node(per_unit) => value * NODES / per_unit,
            };
            let column = format!("Estimate from {}", figure.column);
            figures.push(Figure::once(what, two_digits(value), unit).under(&column));
        }
    }
    figures
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap()
}
