//! The page must say what was measured, and no more.

use keyvouch_tests::scratch;
use tempfile::TempDir;

use super::*;
use crate::goal::Goal;

const BLANK: &str = "<!-- table goals -->\n<!-- end -->\n## The `a`\nProse.\n\
    <!-- table login -->\n<!-- end -->\n## B\n<!-- table b -->\n<!-- end -->\n";

fn docs(page: &str) -> TempDir {
    let docs = scratch();
    fs::write(docs.path().join("performance.md"), page).unwrap();
    docs
}

/// Runs one benchmark as `make bench` does. Returns the page.
fn run(docs: &TempDir, name: &str, benchmark: fn(&mut Report)) -> Result<String> {
    let mut page = Page::open(docs.path().into())?;
    page.record(Report::of(name, benchmark))?;
    page.write()?;
    Ok(fs::read_to_string(docs.path().join("performance.md"))?)
}

fn login(ratio: f64) -> Figure {
    Figure::once("Login", ratio, "x").decides(Goal::Login)
}

#[test]
fn a_run_replaces_its_own_figures_and_keeps_the_others_and_the_prose() {
    let docs = docs(BLANK);
    run(&docs, "login", |report| report.add(Figure::once("Old", 1.0, "ms"))).unwrap();
    run(&docs, "b", |report| report.add(Figure::once("Other", 12_345.6, "ms"))).unwrap();
    let page =
        run(&docs, "login", |report| report.add(Figure::once("New", 2.345_1, "ms"))).unwrap();
    assert!(page.contains("| New | 2.35 ms |") && page.contains("| Other | 12,346 ms |"), "{page}");
    assert!(page.contains("\nProse.\n") && !page.contains("Old"), "{page}");
}

#[test]
fn a_goal_holds_only_if_all_of_it_was_measured_and_kept_its_limit() {
    let verdict = |benchmark| {
        let page = run(&docs(BLANK), "login", benchmark).unwrap();
        let row = page.lines().find(|line| line.starts_with("| Whole login")).unwrap();
        row.split_once("≤ 1.1× | ").unwrap().1.to_owned()
    };
    let link = "| [The `a`](#the-a) |";
    assert_eq!(verdict(|_| {}), "Not measured |  |");
    assert_eq!(verdict(|report| report.add(login(1.1))), format!("Holds {link}"));
    let one_misses =
        |report: &mut Report| [1.0, 1.11].into_iter().for_each(|x| report.add(login(x)));
    assert_eq!(verdict(one_misses), format!("**Missed** {link}"));
    let missing =
        |report: &mut Report| report.add(Figure::missing("", "gone").decides(Goal::Login));
    assert_eq!(verdict(missing), format!("Not measured in full {link}"));
    let fails = |report: &mut Report| {
        report.add(login(1.0));
        panic!("a check failed");
    };
    assert_eq!(verdict(fails), format!("Not measured in full {link}"));
}

#[test]
fn one_database_does_not_vouch_for_another_that_failed_or_never_ran() {
    let (docs, names) = (docs(BLANK), Goal::ServiceMemory.benchmarks());
    let holds = |report: &mut Report| {
        report.table("b");
        report.add(Figure::once("Memory", 1.0, "MiB").decides(Goal::ServiceMemory));
    };
    let says =
        |page: Result<String>, verdict| page.unwrap().contains(&format!("300 MiB | {verdict} |"));
    assert!(says(run(&docs, names[0], holds), "Not measured in full"));
    assert!(says(run(&docs, names[1], |_| panic!("no node enrolled")), "Not measured in full"));
    assert!(says(run(&docs, names[1], holds), "Holds"));
}

#[test]
fn a_table_with_no_end_is_refused_before_any_prose_is_lost() {
    let page = BLANK.replacen("<!-- end -->\n", "", 1);
    let error = run(&docs(&page), "a", |_| {}).unwrap_err();
    assert!(error.to_string().contains("`<!-- table goals -->` lacks its"), "{error}");
}

#[test]
fn the_manuals_tables_are_those_of_its_results() {
    let page =
        Page::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/internals").into()).unwrap();
    let written = fs::read_to_string(page.docs.join("performance.md")).unwrap();
    assert!(written == page.filled().unwrap(), "run `make bench-page`");
}
