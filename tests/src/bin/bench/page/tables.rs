//! The page's tables, in Markdown.

use crate::figure::Figure;
use crate::goal::GOALS;
use crate::report::Report;

const NOT_MEASURED: &str = "Not measured";

/// Each goal's verdict, and a link to the section that has its figures.
pub fn goals<'a>(reports: &[Report], heading_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let mut text = header(["Measure", "Target", "Result", "Figures"]);
    for &(goal, measure, limit, unit) in GOALS {
        let decides = |figure: &&Figure| figure.goal == Some(goal);
        let figures = Vec::from_iter(reports.iter().flat_map(|r| &r.figures).filter(decides));
        let has_measured = |name: &&str| {
            let mut finished = reports.iter().filter(|r| r.benchmark == *name && !r.failed);
            finished.any(|report| report.figures.iter().any(|figure| decides(&figure)))
        };
        let is_whole = goal.benchmarks().iter().all(has_measured)
            && figures.iter().all(|figure| figure.value.is_some());
        let verdict = match figures.first() {
            None => NOT_MEASURED,
            _ if figures.iter().any(|figure| figure.is_missed()) => "**Missed**",
            _ if is_whole => "Holds",
            _ => "Not measured in full",
        };
        let headings = figures.iter().filter_map(|figure| heading_of(&figure.table));
        let links = Vec::from_iter(distinct(headings).into_iter().map(link));
        text += &row([measure, &limit.text(unit), verdict, &links.join(", ")]);
    }
    text
}

/// Which benchmarks ran on which machine, and when.
pub fn runs(reports: &[Report]) -> String {
    let tables =
        distinct(reports.iter().map(|report| &*report.machine)).into_iter().map(|machine| {
            let columns = ["Benchmark", "Day", "Commit", "Load at its start", "Took"];
            let mut text = format!("On {machine}:\n\n{}", header(columns));
            for report in reports.iter().filter(|report| report.machine == machine) {
                let end = if report.failed { ", and **failed**" } else { "" };
                let (name, took) = (format!("`{}`", report.benchmark), report.seconds);
                let took = format!("{took} s{end}");
                text += &row([&*name, &report.day, &report.commit, &report.load, &took]);
            }
            text
        });
    Vec::from_iter(tables).join("\n")
}

/// A row for each `what` and a column for each `column`, in the order in which they were measured.
pub fn figures<'a>(figures: impl IntoIterator<Item = &'a Figure>) -> String {
    let figures = Vec::from_iter(figures);
    if figures.is_empty() {
        return format!("{NOT_MEASURED}.\n");
    }
    let columns = distinct(figures.iter().map(|figure| &*figure.column));
    let titles = columns.iter().map(|&column| if column.is_empty() { "Measured" } else { column });
    let mut text = header([""].into_iter().chain(titles));
    for what in distinct(figures.iter().map(|figure| &*figure.what)) {
        let cells = Vec::from_iter(columns.iter().map(|&column| {
            let found =
                figures.iter().find(|figure| figure.what == what && figure.column == column);
            found.map(|figure| cell(figure)).unwrap_or_default()
        }));
        text += &row([what].into_iter().chain(cells.iter().map(String::as_str)));
    }
    text
}

/// The table of goals shows a goal's limit, so a cell repeats it only on a miss.
fn cell(figure: &Figure) -> String {
    let (measured, limit) = (figure.measured(), figure.limit.map(|limit| limit.text(&figure.unit)));
    match limit {
        Some(limit) if figure.is_missed() => format!("{measured}, **misses** {limit}"),
        Some(limit) if figure.goal.is_none() => format!("{measured}, holds {limit}"),
        _ => measured,
    }
}

fn link(heading: &str) -> String {
    let kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let anchor = String::from_iter(heading.to_lowercase().chars().filter(kept));
    format!("[{heading}](#{})", anchor.replace(' ', "-"))
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    names.fold(Vec::new(), |mut seen, name| {
        if !seen.contains(&name) {
            seen.push(name);
        }
        seen
    })
}

fn header<'a>(titles: impl IntoIterator<Item = &'a str>) -> String {
    let titles = Vec::from_iter(titles);
    format!("{}{}|\n", row(titles.iter().copied()), "|---".repeat(titles.len()))
}

fn row<'a>(cells: impl IntoIterator<Item = &'a str>) -> String {
    let cells = cells.into_iter().map(|cell| cell.replace('|', "\\|").replace('\n', " "));
    format!("| {} |\n", Vec::from_iter(cells).join(" | "))
}
