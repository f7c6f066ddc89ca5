//! A simulated fleet against the real service.

use crate::report::Report;

pub fn run(_: &mut Report) {
    eprintln!("not built yet");
}
