//! Grants on their way to the service, each with the place that it came from, so that all that is
//! said of them, here or there, comes out together as `file:line: cause`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use keylist::{Line, Name};
use keyvouch_api::import::{Import, Imported, PlacedGrant};
use keyvouch_api::keys::AddKey;
use keyvouch_api::{ItemProblem, limits};
use keyvouch_import::{Found, Level, Unreadable};
use serde::Serialize;

use crate::client::Refused;
use crate::output::{count, joined, note, or_dash, relative, say, table};
use crate::{Session, keys};

/// From this many keys on, an import takes long enough to say that it has begun.
const LARGE: usize = 5000;

/// An index into the sources, and a line.
type Place = (usize, usize);

#[derive(Default)]
pub struct Batch {
    sources: Vec<String>,
    keys: Vec<AddKey>,
    team_grants: Vec<PlacedGrant>,
    places: Vec<Place>,
    remarks: Vec<(Place, Level, String)>,
    /// Whether there is an error that `--skip-invalid` does not cover.
    is_doomed: bool,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Manner {
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Leave out the keys that are in error, and take the rest
    #[arg(long)]
    pub skip_invalid: bool,
}

#[derive(Serialize)]
struct Outcome<'a> {
    dry_run: bool,
    created: usize,
    existing: usize,
    /// New grants by account.
    accounts: BTreeMap<&'a str, usize>,
    remarks: Vec<Said<'a>>,
}

#[derive(Serialize)]
struct Said<'a> {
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
        self.places.extend(entries.iter().map(|entry| (index, entry.line)));
        self.keys.extend(entries.into_iter().map(|entry| entry.key));
        self.remarks.extend(remarks.into_iter().map(|r| ((index, r.line), r.level, r.text)));
    }

    pub fn refuse(&mut self, source: String, error: Unreadable, may_be_skipped: bool) {
        self.remarks.push(((self.sources.len(), error.line), Level::Error, error.cause));
        self.sources.push(source);
        self.is_doomed |= !may_be_skipped;
    }

    pub fn apply(mut self, session: &Session, cluster: &Name, manner: Manner) -> Result<()> {
        let Manner { dry_run, skip_invalid } = manner;
        ensure!(
            self.keys.len() <= limits::IMPORT,
            "{} keys are over the limit of {}; split the import",
            self.keys.len(),
            limits::IMPORT
        );
        // An import that cannot succeed is still sent, to learn what else is wrong.
        let must_fail = self.is_doomed || (self.tally(Level::Error) > 0 && !skip_invalid);
        let keys = std::mem::take(&mut self.keys);
        let request = Import {
            keys,
            grants: std::mem::take(&mut self.team_grants),
            dry_run: dry_run || must_fail,
            skip_invalid,
        };
        let imported = self.send(session, cluster, &request);
        self.remarks.sort_by_key(|(place, ..)| *place);
        self.said().for_each(|said| said.print());

        let (imported, errors) = (imported?, self.tally(Level::Error));
        let Some(imported) = imported.filter(|_| !must_fail) else {
            let hint = if self.is_doomed { "leave that file out" } else { "give --skip-invalid" };
            bail!(
                "{}, so nothing was imported; fix what is listed above, or {hint}",
                count(errors, "error")
            );
        };
        if imported.created.is_empty() && imported.existing == 0 && request.grants.is_empty() {
            let is_explained = self.tally(Level::Skipped) + self.tally(Level::Note) > 0;
            ensure!(is_explained && errors == 0, "nothing was imported: no usable key was found");
        }

        let created = || imported.created.iter().filter_map(|&index| request.keys.get(index));
        let mut accounts = BTreeMap::new();
        created().for_each(|key| *accounts.entry(key.account.as_str()).or_default() += 1);
        let outcome = Outcome {
            dry_run,
            created: imported.created.len() + imported.grants_created,
            existing: imported.existing + request.grants.len() - imported.grants_created,
            accounts,
            remarks: self.said().collect(),
        };
        session.print(&outcome, |outcome| {
            if dry_run && outcome.created > 0 {
                let header = ["ACCOUNT", "FINGERPRINT", "PERSON", "EXPIRES", "TERMS", "COMMENT"];
                table(&header, created().filter_map(row));
            }
            outcome.print(cluster, errors + self.tally(Level::Skipped));
        })
    }

    /// Adds what the service says of single keys to the remarks. `None` if it refused for them.
    fn send(
        &mut self,
        session: &Session,
        cluster: &Name,
        request: &Import,
    ) -> Result<Option<Imported>> {
        let spinner = ProgressBar::new_spinner();
        if request.keys.len() >= LARGE {
            let verb = if request.dry_run { "Checking" } else { "Storing" };
            note(format!("{verb} {} keys...", request.keys.len()));
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        let reply = session.client()?.post(&["clusters", cluster.as_str(), "import"], request);
        spinner.finish_and_clear();
        match reply {
            Ok::<Imported, _>(imported) => {
                self.place(Level::Error, &imported.refused);
                self.place(Level::Warning, &imported.warnings);
                Ok(Some(imported))
            }
            Err(error) => match error.downcast_ref::<Refused>() {
                Some(Refused(problem)) if !problem.errors.is_empty() => {
                    self.place(Level::Error, &problem.errors);
                    Ok(None)
                }
                _ => Err(error),
            },
        }
    }

    fn place(&mut self, level: Level, items: &[ItemProblem]) {
        for ItemProblem { index, field, explanation, detail, .. } in items {
            // The line is the key, so naming that field would add nothing.
            let is_of_key = field.as_deref() == Some("public_key");
            let text = explanation.as_ref().filter(|_| is_of_key).unwrap_or(detail).clone();
            self.remarks.extend(self.places.get(*index).map(|&place| (place, level, text)));
        }
    }

    fn tally(&self, level: Level) -> usize {
        self.remarks.iter().filter(|remark| remark.1 == level).count()
    }

    fn said(&self) -> impl Iterator<Item = Said<'_>> {
        self.remarks.iter().map(|&((source, line), level, ref text)| Said {
            file: &self.sources[source],
            line: (line > 0).then_some(line),
            level,
            text,
        })
    }
}

impl Said<'_> {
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

impl Outcome<'_> {
    fn print(&self, cluster: &Name, skipped: usize) {
        const MOST_NAMED: usize = 10;
        let accounts = match self.accounts.len() {
            0 => String::new(),
            1..=MOST_NAMED => format!(" for {}", joined(self.accounts.keys())),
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
