//! What `import` costs on files past its limits, and how `person import` grows.

use std::process::Stdio;
use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Service};
use serde_json::json;

use crate::figure::Figure;
use crate::measure::{memory_if_alive, ms_since};
use crate::report::Report;

const MIB: usize = 1 << 20;

pub fn run(report: &mut Report) {
    let keys =
        |count| String::from_iter((0..count).map(|number| Key::numbered(number % 1000) + "\n"));
    let files: [(&str, &dyn Fn() -> String); 7] = [
        ("JSON of 12 million values", &|| format!("[{}0]", "[[0]],".repeat(4_000_000))),
        ("120 MiB of `[]`", &|| "[]".repeat(60 * MIB)),
        ("YAML of 12 million values", &|| format!("a:\n{}", "- {a: b, c: d}\n".repeat(2_400_000))),
        ("10 MiB of junk lines", &|| "ssh-x\n".repeat(10 * MIB / 6)),
        ("250 MiB of empty lines", &|| "\n".repeat(250 * MIB)),
        ("One LDIF entry of 4 million values", &|| {
            format!("dn: uid=a\n{}", "a: b\n".repeat(4_000_000))
        }),
        ("3 million keys", &|| keys(3_000_000)),
    ];
    let service = Service::on_sqlite(&[]).and_prod(json!({}));
    for (what, content) in files {
        let (seconds, peak) = measure(&service, &content(), "import prod --account core", false);
        report.add(Figure::once(what, seconds, "s").under("Refused in").at_most(10.0));
        report.add(Figure::once(what, peak, "MiB").under("Peak RSS").at_most(1024.0));
    }
    report.table("import-people");
    let mut seconds = Vec::new();
    for (what, people) in [("1,000 people", 1000), ("10,000 people", 10_000)] {
        let row = |number| format!("p{number},g{},{}\n", number % 200, Key::numbered(number));
        let table =
            (0..people).map(row).fold("name,groups,key\n".to_owned(), |all, row| all + &row);
        let service = Service::on_sqlite(&[]);
        seconds.push(measure(&service, &table, "person import", true).0);
        report.add(
            Figure::once(what, seconds[seconds.len() - 1], "s")
                .under("Import")
                .at_most((15.0 * seconds[0]).ceil()),
        );
        report.add(
            Figure::once(what, measure(&service, &table, "person import", true).0, "s")
                .under("Repeat"),
        );
    }
}

/// Runs a command on a file. Returns its seconds, and its peak RSS as last read.
fn measure(service: &Service, content: &str, words: &str, succeeds: bool) -> (f64, f64) {
    let file = service.directory.path().join("file");
    std::fs::write(&file, content).unwrap();
    let (mut command, start, mut peak) = (service.command(), Instant::now(), 0.0);
    let mut child = command
        .args(words.split(' '))
        .arg(file)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while let Some(memory) = memory_if_alive(child.id(), "VmHWM") {
        peak = memory;
        std::thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(child.wait().unwrap().code(), Some((!succeeds).into()));
    (ms_since(start) / 1000.0, peak)
}
