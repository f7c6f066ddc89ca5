//! The page's plots: SVG bar charts, with their own background so that they suit any theme.

use super::{FLEET_TABLES, in_table};
use crate::figure::{Figure, Limit, rounded, with_unit};
use crate::lookup::warm::OVER_FLOOR;
use crate::report::Report;

const WIDTH: f64 = 760.0;
/// The x positions where the labels end and the bars begin. The values go between them.
const LABELS: f64 = 240.0;
const BARS: f64 = 325.0;
const LONGEST_BAR: f64 = 420.0;
const TOP: f64 = 62.0;
const ROW: f64 = 26.0;
const STYLE: &str = "\
svg { --paper: #fff; --ink: #1f2328; --own: #2f81f7; --peer: #a8b1bb; --limit: #cf222e }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --own: #2f81f7; --peer: #59636e; --limit: #ff7b72 }
}
text { font: 13px sans-serif; fill: var(--ink) }
.title { font-weight: bold; font-size: 15px }
.paper { fill: var(--paper) } .own { fill: var(--own) } .peer { fill: var(--peer) }
.spread { stroke: var(--ink) } .limit { stroke: var(--limit); stroke-width: 2 }";

/// Each file's name and content.
pub fn all(reports: &[Report]) -> [(&'static str, String); 2] {
    let ratios = in_table(reports, "lookup-warm").filter(|figure| figure.column == OVER_FLOOR);
    let lookups = ratios.map(|figure| (figure.what.clone(), figure, figure.goal.is_some()));
    let revocations = FLEET_TABLES.into_iter().flat_map(|(table, engine)| {
        let p99 = in_table(reports, table).filter(|f| f.what == "Revocation to refusal, p99");
        p99.map(move |figure| (format!("{engine}, {}", figure.column), figure, true))
    });
    [
        ("lookup.svg", bars("One lookup, in multiples of /bin/true", lookups)),
        ("revocation.svg", bars("From a revocation to its refusal on a node, p99", revocations)),
    ]
}

/// A bar has its label, its figure, and whether it is keyvouch's.
fn bars<'a>(title: &str, bars: impl Iterator<Item = (String, &'a Figure, bool)>) -> String {
    let bars = Vec::from_iter(bars);
    let limit = |figure: &Figure| figure.limit.map(|(Limit::AtMost(at) | Limit::AtLeast(at))| at);
    let reach = |figure: &Figure| figure.spread.map(|[_, greatest]| greatest).or(figure.value);
    let marks = bars.iter().flat_map(|(_, figure, _)| [reach(figure), limit(figure)]).flatten();
    let scale = LONGEST_BAR / marks.fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| BARS + value * scale;

    let height = TOP + ROW * bars.len() as f64 + 8.0;
    let legend = if bars.is_empty() {
        "Not measured."
    } else {
        "Shorter is better. A thin line is the spread, and a red mark the target."
    };
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">"#
        ),
        format!("<title>{title}</title>\n<style>\n{STYLE}\n</style>"),
        r#"<rect class="paper" width="100%" height="100%" rx="6"/>"#.into(),
        format!(r#"<text class="title" x="16" y="26">{title}</text>"#),
        format!(r#"<text x="16" y="46">{legend}</text>"#),
    ];
    for (place, (label, figure, is_own)) in bars.iter().enumerate() {
        let y = TOP + ROW * (place as f64 + 0.5);
        let text = |x: f64, anchor, text: &str| {
            let text = text.replace('`', "").replace('&', "&amp;").replace('<', "&lt;");
            format!(r#"<text x="{x:.1}" y="{y}" dy="4.5" text-anchor="{anchor}">{text}</text>"#)
        };
        parts.push(text(LABELS, "end", label));
        let Some(value) = figure.value else {
            parts.push(text(BARS, "start", &figure.measured()));
            continue;
        };
        let (class, top, width) = (if *is_own { "own" } else { "peer" }, y - 8.0, value * scale);
        parts.push(format!(
            r#"<rect class="{class}" x="{BARS}" y="{top}" width="{width:.1}" height="16"/>"#
        ));
        parts.extend(figure.spread.map(|ends| ends.map(x)).map(|[least, greatest]| {
            format!(r#"<path class="spread" d="M{least:.1} {y}H{greatest:.1}"/>"#)
        }));
        let mark = limit(figure).map(x);
        parts.extend(mark.map(|at| format!(r#"<path class="limit" d="M{at:.1} {top}v16"/>"#)));
        parts.push(text(BARS - 10.0, "end", &with_unit(&rounded(value), &figure.unit)));
    }
    parts.join("\n") + "\n</svg>\n"
}
