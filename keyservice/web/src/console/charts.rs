//! The console's two charts: a row of marks for node states, and a bar chart of logins per day.

use askama::Template;
use keyvouch_api::health::NodeState;
use keyvouch_core::logins::activity::Activity;

use super::show;

const MAX_MARKS: u64 = 100;

/// One mark per node. Above `MAX_MARKS` nodes, each state gets a proportional share of the marks.
#[derive(Template)]
#[template(path = "marks.html")]
pub struct Marks {
    /// Each state's CSS class, and its number of marks.
    pub runs: Vec<(&'static str, u64)>,
    nodes: u64,
}

impl askama::filters::HtmlSafe for Marks {}

impl Marks {
    pub fn by_state(counts: &[u64; 4]) -> Self {
        Self::new(NodeState::ALL.map(NodeState::word).into_iter().zip(*counts).collect())
    }

    /// Scales the counts to at most `MAX_MARKS` marks. A state with any node keeps at least one.
    pub fn new(mut runs: Vec<(&'static str, u64)>) -> Self {
        let nodes: u64 = runs.iter().map(|run| run.1).sum();
        if nodes > MAX_MARKS {
            for (_, count) in runs.iter_mut().filter(|run| run.1 > 0) {
                *count = (*count * MAX_MARKS / nodes).max(1);
            }
            let drawn: u64 = runs.iter().map(|run| run.1).sum();
            if let Some((_, most)) = runs.iter_mut().max_by_key(|run| run.1) {
                *most = *most + MAX_MARKS - drawn;
            }
        }
        Self { runs, nodes }
    }
}

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart<'a> {
    activity: &'a Activity,
    total: u64,
    highest: u64,
}

impl askama::filters::HtmlSafe for Chart<'_> {}

impl<'a> Chart<'a> {
    const HEIGHT: u64 = 60;

    pub fn new(activity: &'a Activity) -> Self {
        let counts = || activity.days.iter().map(|day| day.1);
        Self { activity, total: counts().sum(), highest: counts().max().unwrap_or_default() }
    }

    /// The height of a day's bar. It has a minimum, so that one login is visible beside thousands.
    fn height(&self, count: &u64) -> u64 {
        if *count == 0 { 1 } else { (count * Self::HEIGHT / self.highest).max(3) }
    }
}
