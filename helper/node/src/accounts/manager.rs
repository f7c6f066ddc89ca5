//! Brings the accounts in line, in short rounds, so that a suspension never waits for a long run.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use keylist::accounts::AccountProblem;
use keylist::head::Position;
use keylist::limits::ACCOUNT_PROBLEMS;
use keylist::list::AccountPages;

use super::ledger::Ledger;
use super::plan::Plan;
use super::processes::Reaper;
use super::steps::{Action, Step};
use super::system::SystemFiles;
use super::wanted::{ParsedRecord, Wanted};
use super::{status, sudoers};
use crate::local_node::LocalNode;

/// How long a round goes on with steps that are not urgent, before it looks at the list again.
const ROUND: Duration = Duration::from_millis(300);
/// How long a step that has failed is left alone, unless it is urgent.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// A step that succeeds this often in one run and is still needed has no effect.
const MAX_REPEATS: usize = 5;

#[derive(Default)]
pub struct Manager {
    pages: AccountPages<ParsedRecord>,
    ledger: Ledger,
    reaper: Reaper,
    /// By the step's description.
    failures: HashMap<String, (Instant, AccountProblem)>,
    repeats: HashMap<String, usize>,
    position: Option<Position>,
}

pub struct Outcome {
    /// The worst first.
    pub problems: Vec<AccountProblem>,
    /// How long it is until a grant or the list expires.
    pub lasts: Option<Duration>,
    /// Whether something that a receipt waits for has failed.
    pub is_behind: bool,
    is_settled: bool,
}

impl Manager {
    /// Runs rounds until nothing is left that can be done. `tell` hears of each change.
    pub fn settle(&mut self, local: &LocalNode, tell: &impl Fn(&str)) -> Result<Outcome> {
        self.repeats.clear();
        loop {
            let _lock = self.ledger.lock()?;
            let outcome = self.round(local, tell).inspect_err(|error| {
                let problems =
                    vec![AccountProblem::general(format!("no account can be changed: {error:#}"))];
                let _ = status::change(local, |report| report.problems = problems);
            })?;
            if outcome.is_settled {
                return Ok(outcome);
            }
        }
    }

    fn round(&mut self, local: &LocalNode, tell: &impl Fn(&str)) -> Result<Outcome> {
        let wanted = Wanted::read(local, &mut self.pages)?;
        let Plan { steps, rules, stopped, mut problems } =
            Plan::of(&wanted, &self.ledger, &SystemFiles::read()?.parse());
        let Wanted { position, lasts, .. } = wanted;
        if self.position.replace(position) != Some(position) {
            self.repeats.clear();
        }
        self.failures.retain(|_, (at, _)| at.elapsed() < RETRY_AFTER);
        let (urgent, others) = steps.split_at(steps.partition_point(|step| step.is_urgent));

        let mut failed = Vec::new();
        let was_current = sudoers::is_current(&rules).unwrap_or(false);
        match sudoers::install(&rules) {
            Ok(None) if !was_current => {
                tell(&format!("write {} rules to {}", rules.len(), sudoers::FILE))
            }
            Ok(trouble) => problems.extend(trouble.map(AccountProblem::general)),
            Err(error) => failed.push(AccountProblem::general(format!(
                "sudo rules that have ended remain: {error:#}"
            ))),
        }
        // Their processes go first, since one may hold the lock on /etc/passwd, and again afterwards,
        // since cron may have started more.
        failed.extend(self.end_processes(&stopped, tell));
        failed.extend(urgent.iter().filter_map(|step| self.run(step, tell).err()));
        if !urgent.is_empty() {
            failed.extend(self.end_processes(&stopped, tell));
        }
        let is_behind = !failed.is_empty();
        if !is_behind {
            let _ = status::change(local, |report| report.applied = Some(position));
        }

        let began = Instant::now();
        let mut is_settled = urgent.is_empty() || is_behind;
        for step in others {
            if let Some((_, problem)) = self.failures.get(&step.to_string()) {
                problems.push(problem.clone());
            } else if began.elapsed() > ROUND {
                is_settled = false;
                problems.extend(pending(step));
            } else if let Err(problem) = self.run(step, tell) {
                self.failures.insert(step.to_string(), (Instant::now(), problem.clone()));
                problems.push(problem);
            } else {
                is_settled = false;
            }
        }
        problems.sort_by_key(|problem| (problem.account.is_some(), problem.kind));
        problems.splice(..0, failed);
        problems.dedup();
        status::change(local, |report| report.problems = shortened(&problems))?;
        Ok(Outcome { problems, lasts, is_behind, is_settled })
    }

    fn run(&mut self, step: &Step, tell: &impl Fn(&str)) -> Result<(), AccountProblem> {
        let repeats = self.repeats.entry(step.to_string()).or_default();
        if *repeats >= MAX_REPEATS {
            return Err(step.problem(&anyhow::anyhow!("it has been done, and had no effect")));
        }
        step.run(&mut self.ledger).map_err(|error| step.problem(&error))?;
        *repeats += 1;
        tell(&step.to_string());
        Ok(())
    }

    fn end_processes(&mut self, stopped: &[u32], tell: &impl Fn(&str)) -> Option<AccountProblem> {
        match self.reaper.end(stopped) {
            Ok(0) => {}
            Ok(count) => tell(&format!("end {count} processes of stopped accounts")),
            Err(error) => return Some(AccountProblem::general(format!("{error:#}"))),
        }
        None
    }
}

fn pending(step: &Step) -> Option<AccountProblem> {
    let opens_it = matches!(step.action, Action::Make(_) | Action::Reopen(_));
    opens_it.then(|| step.problem(&anyhow::anyhow!("the node is still busy with other accounts")))
}

fn shortened(problems: &[AccountProblem]) -> Vec<AccountProblem> {
    if problems.len() <= ACCOUNT_PROBLEMS {
        return problems.to_vec();
    }
    let (shown, rest) = problems.split_at(ACCOUNT_PROBLEMS - 1);
    let more = format!(
        "{} more accounts have a problem; `keyvouch-helper accounts --dry-run` there lists them",
        rest.len()
    );
    [shown, &[AccountProblem::general(more)]].concat()
}

/// What the next round would do, and what it could not.
pub fn preview(local: &LocalNode) -> Result<(Vec<String>, Vec<AccountProblem>)> {
    let mut ledger = Ledger::default();
    let _lock = ledger.lock()?;
    let mut pages = AccountPages::default();
    let wanted = Wanted::read(local, &mut pages)?;
    let Plan { steps, rules, stopped, mut problems } =
        Plan::of(&wanted, &ledger, &SystemFiles::read()?.parse());
    let mut changes = Vec::new();
    for step in &steps {
        match (step.check(), &step.action) {
            (Err(error), _) => problems.push(step.problem(&error)),
            (Ok(()), Action::Make(new)) => {
                let own = wanted
                    .open
                    .iter()
                    .filter(|open| *open.person == new.person)
                    .flat_map(|open| &open.grants);
                let privileges = own.filter(|(_, privileges)| !privileges.is_empty());
                changes.push(privileges.fold(step.to_string(), |text, (_, privileges)| {
                    format!("{text}, with {privileges}")
                }));
            }
            (Ok(()), _) => changes.push(step.to_string()),
        }
    }
    if !sudoers::is_current(&rules)? {
        changes.push(format!("write {} rules to {}", rules.len(), sudoers::FILE));
    }
    if let count @ 1.. = super::processes::count(&stopped)? {
        changes.push(format!("end {count} processes of stopped accounts"));
    }
    Ok((changes, problems))
}

/// For a node that no longer manages accounts: takes away every sudo rule and group, since nothing
/// would end them later. The accounts stay as they are.
pub fn release(local: &LocalNode) -> Result<()> {
    let mut ledger = Ledger::default();
    let _lock = ledger.lock()?;
    sudoers::install(&[])?;
    for step in Plan::leaving_groups(&ledger, &SystemFiles::read()?.parse()).steps {
        step.run(&mut ledger)?;
    }
    status::remove(local);
    Ok(())
}
