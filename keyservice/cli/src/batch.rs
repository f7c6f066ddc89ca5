//! Sends the grants that were read from files to the service, and prints what became of them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use indicatif::ProgressBar;
use keylist::{Line, Name};
use keyvouch_api::ItemProblem;
use keyvouch_api::grants::AddGrant;
use keyvouch_api::import::{Import, Imported};
use keyvouch_api::keys::AddKey;
use keyvouch_import::{FileRemarks, KeyBatch, Level, RemarkReport};
use serde::Serialize;

use crate::client::ServiceError;
use crate::keys;
use crate::output::{count, joined, note, or_dash, say, table};
use crate::session::Session;
use crate::time::relative;

/// An import of this many keys is slow enough to need a progress message.
const SLOW_IMPORT_KEYS: usize = 5000;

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

impl BatchArgs {
    pub fn import(self, session: &Session, cluster: &Name, mut batch: KeyBatch) -> Result<()> {
        let Self { dry_run, skip_invalid } = self;
        let must_fail = batch.remarks.must_fail(skip_invalid);
        let request = batch.take_request(dry_run, skip_invalid);
        let reply = send(session, cluster, &request);
        match &reply {
            Ok(imported) => batch.add_reply(imported),
            Err(error) => batch.add_problems(Level::Error, refused_items(error)),
        }
        let imported = conclude(&mut batch.remarks, reply, must_fail)?;
        let errors = batch.remarks.count(Level::Error);
        if imported.created.is_empty() && imported.existing == 0 && request.grants.is_empty() {
            ensure!(
                batch.remarks.explain_nothing(),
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
            remarks: batch.remarks.reports(),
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
            summary.print(cluster, errors + batch.remarks.count(Level::Skipped));
        })
    }
}

fn send(session: &Session, cluster: &Name, request: &Import) -> Result<Imported> {
    let spinner = ProgressBar::new_spinner();
    if request.keys.len() >= SLOW_IMPORT_KEYS {
        let verb = if request.dry_run { "Checking" } else { "Storing" };
        note(format!("{verb} {} keys...", request.keys.len()));
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    let reply = session.client()?.post(&["clusters", cluster.as_str(), "import"], request);
    spinner.finish_and_clear();
    reply
}

/// The items for which the service refused a whole import.
pub fn refused_items(error: &Error) -> &[ItemProblem] {
    error.downcast_ref().map_or(&[], |ServiceError(problem)| &problem.errors)
}

/// Prints the remarks, and fails if errors among them have stopped the import.
pub fn conclude<T>(remarks: &mut FileRemarks, reply: Result<T>, must_fail: bool) -> Result<T> {
    remarks.lines().iter().for_each(note);
    if reply.as_ref().map_or_else(|error| refused_items(error).is_empty(), |_| !must_fail) {
        return reply;
    }
    let hint = if remarks.has_fatal_error { "leave that file out" } else { "give --skip-invalid" };
    let errors = count(remarks.count(Level::Error), "error");
    bail!("{errors}, so nothing was imported; fix what is listed above, or {hint}")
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
