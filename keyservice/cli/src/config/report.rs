//! Printing a plan: for a terminal, or as a comment for a pull request.

use anyhow::Result;
use keyvouch_api::ItemProblem;
use keyvouch_api::config::{ObjectKind, Plan, PlannedAction, PlannedChange};
use keyvouch_api::effects::AccessChange;
use keyvouch_import::config::{Places, in_reading_order, on_one_line};
use serde_json::Value;

use crate::effects;
use crate::output::{self, OutputFormat, Tabular, count, enum_name, note, say, warn};

/// The bytes of one block of a comment. GitHub takes 65,536 characters in all.
const BLOCK: usize = 12_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Planned,
    Applied,
    /// The plan has been printed already.
    AppliedAsShown,
}

pub fn print(format: OutputFormat, plan: &Plan, places: &Places, stage: Stage) -> Result<()> {
    match format {
        OutputFormat::Table | OutputFormat::Markdown if stage == Stage::AppliedAsShown => {
            say(summary(plan, stage))
        }
        OutputFormat::Table => print_text(plan, places, stage),
        OutputFormat::Markdown => print_markdown(plan, places, stage),
        OutputFormat::Json => output::json(plan)?,
        OutputFormat::Jsonl | OutputFormat::Csv => output::json_line(plan)?,
    }
    for id in &plan.revocations {
        note(format!(
            "To see the nodes confirm a person's removal: keyvouch revocation show {id} --wait"
        ));
    }
    Ok(())
}

pub fn remark(item: &ItemProblem, places: &Places) -> String {
    places.describe(
        item.field.as_deref().unwrap_or_default(),
        item.explanation.as_ref().unwrap_or(&item.detail),
    )
}

fn summary(plan: &Plan, stage: Stage) -> String {
    let changes = count(plan.changes.len(), "change");
    match stage {
        _ if !plan.failed_checks.is_empty() => format!(
            "The plan has {changes}, and fails {}.",
            count(plan.failed_checks.len(), "check")
        ),
        _ if plan.changes.is_empty() => "No changes.".into(),
        Stage::Planned => format!("The plan has {changes}."),
        Stage::Applied | Stage::AppliedAsShown => format!("Applied {changes}."),
    }
}

fn line(PlannedChange { action, kind, cluster, name, before, after }: &PlannedChange) -> String {
    let (mark, remark) = match action {
        PlannedAction::Add => ('+', ""),
        PlannedAction::Remove if *kind == ObjectKind::Person => ('-', " (bans their keys)"),
        PlannedAction::Remove => ('-', ""),
        PlannedAction::Change => ('~', ""),
        PlannedAction::Adopt => ('=', " (adopt)"),
        PlannedAction::Release => ('=', " (keep, and stop owning)"),
    };
    let what = match kind {
        ObjectKind::PersonKey if mark == '=' => "keys of".into(),
        ObjectKind::PersonKey => "key of".into(),
        ObjectKind::Member => "member of".into(),
        ObjectKind::Role => "role for".into(),
        ObjectKind::Grant => "grant to".into(),
        ObjectKind::KeyGrant => "grant to key".into(),
        other => enum_name(other),
    };
    let cluster = cluster.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
    let mut all = before.clone();
    all.extend(after.clone());
    let shown = |value: Option<&Value>| value.map_or("(none)".into(), on_one_line);
    let field = |(name, value): (&String, &Value)| match action {
        PlannedAction::Change => {
            format!("{name}: {} -> {}", shown(before.get(name)), shown(after.get(name)))
        }
        _ => format!("{name}: {}", on_one_line(value)),
    };
    let fields = Vec::from_iter(in_reading_order(&all).into_iter().map(field)).join(", ");
    let fields = if fields.is_empty() { fields } else { format!(" {{{fields}}}") };
    format!("{mark} {what} {name}{cluster}{fields}{remark}")
}

fn needs_force(plan: &Plan, stage: Stage) -> impl Iterator<Item = String> {
    let start = if stage == Stage::Planned { "an apply needs --force" } else { "this was forced" };
    plan.needs_force.iter().map(move |harm| format!("{start}: {harm}"))
}

fn print_text(plan: &Plan, places: &Places, stage: Stage) {
    if !plan.changes.is_empty() {
        say("Changes:");
        plan.changes.iter().for_each(|change| say(line(change)));
        effects::print(&plan.effects);
    } else {
        output::note_left_out(plan.effects.left_out.as_ref());
    }
    for (kind, remarks) in
        [("skipped", &plan.skipped), ("warning", &plan.warnings), ("error", &plan.failed_checks)]
    {
        remarks.iter().for_each(|item| note(format!("{kind}: {}", remark(item, places))));
    }
    needs_force(plan, stage).for_each(warn);
    say(summary(plan, stage));
}

fn print_markdown(plan: &Plan, places: &Places, stage: Stage) {
    let remarks =
        |items: &[ItemProblem]| Vec::from_iter(items.iter().map(|item| remark(item, places)));
    say(format!("### keyvouch: {}", summary(plan, stage).trim_end_matches('.').to_lowercase()));
    block(
        "Needs attention",
        "text",
        remarks(&plan.failed_checks).into_iter().chain(needs_force(plan, stage)).collect(),
    );
    block("Changes", "diff", plan.changes.iter().map(line).collect());
    for (title, changes) in
        [("Access that begins", &plan.effects.gains), ("Access that ends", &plan.effects.losses)]
    {
        let to_root = changes.iter().filter(|change| change.leads_to_root()).count();
        if !changes.is_empty() {
            let table =
                output::format_table(AccessChange::HEADER, changes.iter().map(Tabular::row));
            block(
                &format!("{title}: {} in all, {to_root} to root", changes.len()),
                "text",
                table.lines().map(Into::into).collect(),
            );
        }
    }
    let left_out = plan.effects.left_out.iter().map(|what| format!("this leaves out {what}"));
    if !plan.changes.is_empty()
        && plan.effects.gains.len() + plan.effects.losses.len() + left_out.len() == 0
    {
        say("");
        say(effects::NO_EFFECT);
    }
    let skipped = remarks(&plan.skipped).into_iter().map(|text| format!("skipped: {text}"));
    block("Remarks", "text", left_out.chain(skipped).chain(remarks(&plan.warnings)).collect());
}

/// Prints each error, for markdown also as the comment, and fails.
pub fn fail<T>(format: OutputFormat, errors: Vec<String>) -> Result<T> {
    if format == OutputFormat::Markdown {
        say("### keyvouch: the files cannot be applied");
        block("Errors", "text", errors.clone());
    }
    errors.iter().for_each(|error| note(format!("error: {error}")));
    anyhow::bail!("nothing was changed, because of {}", count(errors.len(), "error"))
}

/// Prints the lines in a fenced block, where users' text can be nothing but text.
fn block(title: &str, language: &str, lines: Vec<String>) {
    if lines.is_empty() {
        return;
    }
    let mut size = 0;
    let fits = |line: &&String| {
        size += line.len() + 1;
        size <= BLOCK
    };
    let shown = Vec::from_iter(lines.iter().take_while(fits));
    let longest_run = shown.iter().flat_map(|line| line.split(|c| c != '`')).map(str::len).max();
    let fence = "`".repeat(longest_run.unwrap_or(0).max(2) + 1);
    ["", &format!("**{title}**"), "", &format!("{fence}{language}")].into_iter().for_each(say);
    shown.iter().for_each(say);
    say(fence);
    if shown.len() < lines.len() {
        say(format!(
            "**{} not shown.** Run `keyvouch plan` to see all.",
            count(lines.len() - shown.len(), "line")
        ));
    }
}
