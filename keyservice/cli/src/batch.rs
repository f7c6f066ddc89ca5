//! Sends grants that were read from files to the service in one request. Each key keeps its file
//! and line, so that problems found here or by the service are printed as `file:line: cause`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use keylist::{Line, Name};
use keyvouch_api::ItemProblem;
use keyvouch_api::import::{Import, Imported, PlacedGrant};
use keyvouch_api::keys::AddKey;
use keyvouch_api::limits::IMPORT;
use keyvouch_import::{Found, Level, Unreadable};
use serde::Serialize;

use crate::client::ServiceError;
use crate::keys;
use crate::output::{count, joined, note, or_dash, say, table};
use crate::session::Session;
use crate::time::relative;

/// An import of this many keys is slow enough to need a progress message.
const SLOW_IMPORT_KEYS: usize = 5000;

/// An index into `Batch::sources`, and a line number.
type FileLine = (usize, usize);

#[derive(Default)]
pub struct Batch {
    sources: Vec<String>,
    keys: Vec<AddKey>,
    team_grants: Vec<PlacedGrant>,
    key_lines: Vec<FileLine>,
    remarks: Vec<(FileLine, Level, String)>,
    /// Whether there is an error that `--skip-invalid` does not cover.
    has_fatal_error: bool,
}

#[derive(clap::Args, Clone, Copy)]
pub struct BatchArgs {
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Skip the invalid keys and import the rest
    #[arg(long)]
    pub skip_invalid: bool,
}

#[derive(Serialize)]
struct ImportSummary<'a> {
    dry_run: bool,
    created: usize,
    existing: usize,
    /// The number of new key grants for each account.
    accounts: BTreeMap<&'a str, usize>,
    remarks: Vec<RemarkReport<'a>>,
}

#[derive(Serialize)]
struct RemarkReport<'a> {
    file: &'a str,
    line: Option<usize>,
    level: Level,
    text: &'a str,
}

impl Batch {
    pub fn add(&mut self, source: String, Found { entries, remarks, team_grants }: Found) {
        let after = |placed: PlacedGrant| PlacedGrant {
            after_keys: self.keys.len() + placed.after_keys,
            ..placed
        };
        self.team_grants.extend(team_grants.into_iter().map(after));
        let index = self.sources.len();
        self.sources.push(source);
        self.key_lines.extend(entries.iter().map(|entry| (index, entry.line)));
        self.keys.extend(entries.into_iter().map(|entry| entry.key));
        self.remarks.extend(remarks.into_iter().map(|r| ((index, r.line), r.level, r.text)));
    }

    pub fn refuse(&mut self, source: String, error: Unreadable, may_be_skipped: bool) {
        self.remarks.push(((self.sources.len(), error.line), Level::Error, error.cause));
        self.sources.push(source);
        self.has_fatal_error |= !may_be_skipped;
    }

    /// Accepts every grant whose selector has a `!=` term that keeps no node out.
    pub fn force(&mut self) {
        self.keys.iter_mut().for_each(|key| key.force = Some(true));
        self.team_grants.iter_mut().for_each(|placed| placed.grant.force = Some(true));
    }

    pub fn apply(mut self, session: &Session, cluster: &Name, batch_args: BatchArgs) -> Result<()> {
        let BatchArgs { dry_run, skip_invalid } = batch_args;
        let total = self.keys.len();
        ensure!(total <= IMPORT, "{total} keys are over the limit of {IMPORT}; split the import");
        // An import that must fail is still sent, as a dry run, to get the service's errors too.
        let must_fail =
            self.has_fatal_error || (self.count_remarks(Level::Error) > 0 && !skip_invalid);
        let request = Import {
            keys: std::mem::take(&mut self.keys),
            grants: std::mem::take(&mut self.team_grants),
            dry_run: dry_run || must_fail,
            skip_invalid,
        };
        let imported = self.send(session, cluster, &request);
        self.remarks.sort_by_key(|(at, ..)| *at);
        self.reports().for_each(|remark| remark.print());

        let imported = imported?;
        let errors = self.count_remarks(Level::Error);
        let Some(imported) = imported.filter(|_| !must_fail) else {
            let hint =
                if self.has_fatal_error { "leave that file out" } else { "give --skip-invalid" };
            let errors = count(errors, "error");
            bail!("{errors}, so nothing was imported; fix what is listed above, or {hint}");
        };
        if imported.created.is_empty() && imported.existing == 0 && request.grants.is_empty() {
            let is_explained =
                self.count_remarks(Level::Skipped) + self.count_remarks(Level::Note) > 0;
            ensure!(is_explained && errors == 0, "nothing was imported: no usable key was found");
        }

        let created = || imported.created.iter().filter_map(|&index| request.keys.get(index));
        let mut accounts = BTreeMap::new();
        created().for_each(|key| *accounts.entry(key.account.as_str()).or_default() += 1);
        let summary = ImportSummary {
            dry_run,
            created: imported.created.len() + imported.grants_created,
            existing: imported.existing + request.grants.len() - imported.grants_created,
            accounts,
            remarks: self.reports().collect(),
        };
        session.print(&summary, |summary| {
            if dry_run && summary.created > 0 {
                let header = ["ACCOUNT", "FINGERPRINT", "PERSON", "EXPIRES", "TERMS", "COMMENT"];
                table(&header, created().filter_map(row));
            }
            summary.print(cluster, errors + self.count_remarks(Level::Skipped));
        })
    }

    /// Sends the import, and adds the service's errors and warnings about individual keys to
    /// `self.remarks`. Returns `None` if those errors made the service refuse the whole import.
    fn send(
        &mut self,
        session: &Session,
        cluster: &Name,
        request: &Import,
    ) -> Result<Option<Imported>> {
        let spinner = ProgressBar::new_spinner();
        if request.keys.len() >= SLOW_IMPORT_KEYS {
            let verb = if request.dry_run { "Checking" } else { "Storing" };
            note(format!("{verb} {} keys...", request.keys.len()));
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        let reply = session.client()?.post(&["clusters", cluster.as_str(), "import"], request);
        spinner.finish_and_clear();
        match reply {
            Ok::<Imported, _>(imported) => {
                self.add_problems(Level::Error, &imported.refused);
                self.add_problems(Level::Warning, &imported.warnings);
                Ok(Some(imported))
            }
            Err(error) => match error.downcast_ref::<ServiceError>() {
                Some(ServiceError(problem)) if !problem.errors.is_empty() => {
                    self.add_problems(Level::Error, &problem.errors);
                    Ok(None)
                }
                _ => Err(error),
            },
        }
    }

    fn add_problems(&mut self, level: Level, items: &[ItemProblem]) {
        for ItemProblem { index, field, explanation, detail, .. } in items {
            // `file:line` already points at the key, so omit the field name `public_key`.
            let is_of_key = field.as_deref() == Some("public_key");
            let text = explanation.as_ref().filter(|_| is_of_key).unwrap_or(detail).clone();
            self.remarks.extend(self.key_lines.get(*index).map(|&at| (at, level, text)));
        }
    }

    fn count_remarks(&self, level: Level) -> usize {
        self.remarks.iter().filter(|remark| remark.1 == level).count()
    }

    fn reports(&self) -> impl Iterator<Item = RemarkReport<'_>> {
        self.remarks.iter().map(|&((source, line), level, ref text)| RemarkReport {
            file: &self.sources[source],
            line: (line > 0).then_some(line),
            level,
            text,
        })
    }
}

impl RemarkReport<'_> {
    fn print(&self) {
        let level = match self.level {
            Level::Error => "",
            Level::Skipped => "warning: skipped: ",
            Level::Warning => "warning: ",
            Level::Note => "note: ",
        };
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        note(format!("{}{line}: {level}{}", self.file, self.text));
    }
}

impl ImportSummary<'_> {
    fn print(&self, cluster: &Name, skipped: usize) {
        const MAX_NAMED_ACCOUNTS: usize = 10;
        let accounts = match self.accounts.len() {
            0 => String::new(),
            1..=MAX_NAMED_ACCOUNTS => format!(" for {}", joined(self.accounts.keys())),
            many => format!(" for {many} accounts"),
        };
        let verb = if self.dry_run { "Would add" } else { "Added" };
        say(format!(
            "{verb} {} to {cluster}{accounts}; {} already there, {skipped} skipped.",
            count(self.created, "grant"),
            self.existing
        ));
    }
}

fn row(key: &AddKey) -> Option<Vec<String>> {
    let line = Line::parse(&key.public_key).ok()?;
    let options = line.options.or(key.options.as_deref());
    let (options, in_options) =
        options.and_then(|text| keylist::Options::with_expiry(text).ok()).unwrap_or_default();
    Some(cells![
        key.account,
        line.offer.fingerprint(),
        or_dash(&key.person),
        relative(key.expires_at.into_iter().chain(in_options.map(|expiry| expiry.at)).min()),
        keys::limits(key.break_glass == Some(true), &key.nodes, &options),
        format!("{:.40}", key.note.as_ref().map_or(line.comment, keylist::Note::as_str)),
    ])
}
