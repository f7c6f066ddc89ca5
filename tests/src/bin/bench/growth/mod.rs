//! How each job grows with the number of keys.

use crate::report::Report;

pub fn run(_: &mut Report) {
    eprintln!("not built yet");
}
