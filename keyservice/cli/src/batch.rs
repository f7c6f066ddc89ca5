//! Sends grants that were read from files to the service in one request. Each key keeps its file
//! and line, so that problems found here or by the service are printed as `file:line: cause`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use keylist::{Line, Name};
use keyvouch_api::ItemProblem;
use keyvouch_api::grants::AddGrant;
use keyvouch_api::import::{Import, Imported, PlacedGrant};
use keyvouch_api::keys::AddKey;
use keyvouch_import::{Found, Level};
use serde::Serialize;

use crate::client::ServiceError;
use crate::keys;
use crate::output::{count, joined, note, or_dash, say, table};
use crate::remarks::{FileLine, FileRemarks, RemarkReport};
use crate::session::Session;
use crate::time::relative;

/// An import of this many keys is slow enough to need a progress message.
const SLOW_IMPORT_KEYS: usize = 5000;

#[derive(Default)]
pub struct Batch {
    keys: Vec<AddKey>,
    team_grants: Vec<PlacedGrant>,
    key_lines: Vec<FileLine>,
    pub remarks: FileRemarks,
}

#[derive(clap::Args, Clone, Copy)]
pub struct BatchArgs {
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Skip what is invalid and import the rest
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
    /// What a dry run would add.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<&'a AddKey>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    grants: Vec<&'a AddGrant>,
}

impl Batch {
    pub fn add(&mut self, source: String, Found { entries, remarks, team_grants, .. }: Found) {
        let after = |placed: PlacedGrant| PlacedGrant {
            after_keys: self.keys.len() + placed.after_keys,
            ..placed
        };
        self.team_grants.extend(team_grants.into_iter().map(after));
        let index = self.remarks.add_file(source, remarks);
        self.key_lines.extend(entries.iter().map(|entry| (index, entry.line)));
        self.keys.extend(entries.into_iter().map(|entry| entry.key));
    }

    /// Accepts every grant whose selector has a `!=` term that keeps no node out.
    pub fn force(&mut self) {
        self.keys.iter_mut().for_each(|key| key.force = Some(true));
        self.team_grants.iter_mut().for_each(|placed| placed.grant.force = Some(true));
    }

    pub fn apply(mut self, session: &Session, cluster: &Name, batch_args: BatchArgs) -> Result<()> {
        let BatchArgs { dry_run, skip_invalid } = batch_args;
        // An import that must fail is still sent, as a dry run, to get the service's errors too.
        let must_fail = self.remarks.must_fail(skip_invalid);
        let request = Import {
            keys: std::mem::take(&mut self.keys),
            grants: std::mem::take(&mut self.team_grants),
            dry_run: dry_run || must_fail,
            skip_invalid,
        };
        let imported = self.send(session, cluster, &request);
        self.remarks.print();
        let Some(imported) = imported?.filter(|_| !must_fail) else { return self.remarks.fail() };
        let errors = self.remarks.count(Level::Error);
        if imported.created.is_empty() && imported.existing == 0 && request.grants.is_empty() {
            ensure!(
                self.remarks.explain_nothing(),
                "nothing was imported: no usable key was found"
            );
        }

        let created = || imported.created.iter().filter_map(|&index| request.keys.get(index));
        let mut accounts = BTreeMap::new();
        created().for_each(|key| *accounts.entry(key.account.as_str()).or_default() += 1);
        let summary = ImportSummary {
            dry_run,
            created: imported.created.len() + imported.grants_created,
            existing: imported.existing + request.grants.len() - imported.grants_created,
            accounts,
            remarks: self.remarks.reports(),
            keys: created().filter(|_| dry_run).collect(),
            grants: imported
                .grants
                .iter()
                .filter(|_| dry_run)
                .filter_map(|&index| Some(&request.grants.get(index)?.grant))
                .collect(),
        };
        session.print(&summary, |summary| {
            if !summary.keys.is_empty() {
                let header = ["ACCOUNT", "FINGERPRINT", "PERSON", "EXPIRES", "TERMS", "COMMENT"];
                table(&header, summary.keys.iter().copied().filter_map(row));
            }
            if !summary.grants.is_empty() {
                table(
                    &["ACCOUNT", "GRANTED TO", "EXPIRES", "TERMS"],
                    summary.grants.iter().copied().map(team_row),
                );
            }
            summary.print(cluster, errors + self.remarks.count(Level::Skipped));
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
            if let Some(&at) = self.key_lines.get(*index) {
                self.remarks.add(at, level, text);
            }
        }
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

fn team_row(grant: &AddGrant) -> Vec<String> {
    let holder = [
        ("person", grant.person.as_ref().map(ToString::to_string)),
        ("group", grant.group.as_ref().map(Name::to_string)),
        ("bot", grant.bot.as_ref().map(Name::to_string)),
    ];
    let options = grant.options.as_ref().and_then(|text| text.parse().ok());
    let terms = keys::limits(grant.break_glass == Some(true), &grant.nodes, &options);
    cells![
        grant.account.as_ref().map_or("their own", |account| account.as_str()),
        joined(holder.into_iter().filter_map(|(kind, name)| Some(format!("{kind} {}", name?)))),
        relative(grant.expires_at),
        if grant.on_request == Some(true) { format!("on request; {terms}") } else { terms },
    ]
}
