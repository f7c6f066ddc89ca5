//! `keyvouch person import`: makes people, groups and registered keys from files, in one request.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use keylist::PersonName;
use keyvouch_api::import::{ImportedPeople, ImportedPerson};
use keyvouch_api::limits;
use keyvouch_api::sign_ins::Caller;
use keyvouch_import::{Level, PeopleBatch, RemarkReport, people};
use serde::Serialize;

use crate::batch::{BatchArgs, conclude, refused_items};
use crate::key_file;
use crate::output::{count, joined, note, or_dash, say, table, warn};
use crate::session::Session;
use crate::time::{now, timestamp};

#[derive(clap::Args)]
#[command(after_help = "\
Formats, detected from the content: CSV with a header, LDIF, and the users of Ansible, Puppet and
Salt. CSV needs a column `name` or `email`, and may have `login`, `groups`, `key` and `expires_at`.

Examples:
  keyvouch person import team.csv --dry-run
  ldapsearch -LLL -b dc=example,dc=com '*' memberOf nsAccountLock | keyvouch person import -")]
pub struct PeopleImportArgs {
    /// Files, or `-` for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A column or field that neither limits nor ends access, whatever its name suggests
    #[arg(long = "ignore-field", value_name = "NAME")]
    ignored_fields: Vec<String>,
    #[command(flatten)]
    batch_args: BatchArgs,
}

#[derive(Serialize)]
struct Summary<'a> {
    dry_run: bool,
    people: &'a [ImportedPerson],
    groups_created: &'a [keylist::Name],
    to_suspend: &'a [PersonName],
    /// The command with which anyone who has a registered key signs in.
    sign_in: String,
    remarks: Vec<RemarkReport<'a>>,
}

impl PeopleImportArgs {
    pub fn run(self, session: &Session) -> Result<()> {
        let BatchArgs { dry_run, skip_invalid } = self.batch_args;
        let files = self.files.iter().map(|path| {
            let bytes = key_file::bytes(path, limits::IMPORT_BODY);
            (
                key_file::name(path),
                bytes.and_then(|it| people::read(&it, &self.ignored_fields, now())),
            )
        });
        let mut batch = PeopleBatch::new(files, dry_run, skip_invalid);
        let must_fail = batch.remarks.must_fail(skip_invalid);
        let client = session.client()?;
        let reply = client.post::<ImportedPeople>(&["people-imports"], &batch.request);
        match &reply {
            Ok(reply) => batch.add_reply(reply),
            Err(error) => batch.add_problems(Level::Error, refused_items(error)),
        }
        let mut remarks = batch.remarks;
        let reply = conclude(&mut remarks, reply, must_fail)?;
        ensure!(
            !reply.people.is_empty() || remarks.explain_nothing(),
            "nothing was imported: no person was found"
        );

        let pin = client
            .get::<Caller>(&["whoami"])?
            .pin
            .map(|pin| format!(" --pin {pin}"))
            .unwrap_or_default();
        let summary = Summary {
            dry_run,
            people: &reply.people,
            groups_created: &reply.groups_created,
            to_suspend: &reply.to_suspend,
            sign_in: format!(
                "keyvouch login {}{pin}",
                reply.urls.first().unwrap_or(&client.endpoint.url)
            ),
            remarks: remarks.reports(),
        };
        for name in &reply.to_suspend {
            let quoted = shlex::try_quote(name.as_str())?;
            warn(format!(
                "{name} has left, and still has access here; run: keyvouch person suspend {quoted}"
            ));
        }
        session.print(&summary, |summary| {
            summary.print(remarks.count(Level::Skipped) + remarks.count(Level::Error))
        })
    }
}

impl Summary<'_> {
    fn print(&self, skipped: usize) {
        let Self { dry_run, people, groups_created, sign_in, .. } = self;
        let is_changed = |person: &&ImportedPerson| {
            person.created
                || person.expiry_changed
                || !person.groups_joined.is_empty()
                || !person.keys_added.is_empty()
        };
        let changed = Vec::from_iter(people.iter().filter(is_changed));
        if *dry_run && !changed.is_empty() {
            let row = |person: &&ImportedPerson| {
                cells![
                    person.name,
                    if person.created { "new" } else { "known" },
                    or_dash(&person.login),
                    joined(&person.groups_joined),
                    person.expires_at.map_or("never".into(), timestamp),
                    joined(&person.keys_added),
                ]
            };
            table(
                &["NAME", "PERSON", "LOGIN", "JOINS", "EXPIRES", "NEW KEYS"],
                changed.iter().map(row),
            );
        }
        let total = |of: fn(&ImportedPerson) -> usize| people.iter().map(of).sum::<usize>();
        let created = total(|person| person.created.into());
        say(format!(
            "{} {created} {}, {}, {}, {} and {}; {} unchanged, {skipped} skipped.",
            if *dry_run { "Would add" } else { "Added" },
            if created == 1 { "person" } else { "people" },
            count(groups_created.len(), "group"),
            count(total(|person| person.groups_joined.len()), "membership"),
            count(total(|person| person.keys_added.len()), "key"),
            count(total(|person| person.expiry_changed.into()), "end date"),
            people.len() - changed.len(),
        ));
        let (keyless, with_key): (Vec<_>, Vec<_>) =
            people.iter().partition(|person| person.keys == 0);
        if !dry_run && !with_key.is_empty() {
            say("Everyone who has a key signs in with this command, which holds no secret:");
            say(format!("  {sign_in}"));
        }
        if !keyless.is_empty() {
            let names = joined(keyless.iter().take(20).map(|person| &person.name));
            let more = if keyless.len() > 20 {
                format!(" and {} more", keyless.len() - 20)
            } else {
                String::new()
            };
            note(format!(
                "Without a key, and so in need of `keyvouch person invite NAME`: {names}{more}"
            ));
        }
    }
}
