//! `keyvouch person import`: makes people, groups and registered keys from files, in one request.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use keylist::{Line, PersonName};
use keyvouch_api::ItemProblem;
use keyvouch_api::import::{ImportPeople, ImportedPeople, ImportedPerson, NewPerson};
use keyvouch_api::sign_ins::Caller;
use keyvouch_import::Level;
use keyvouch_import::people::{Row, Standing};
use serde::Serialize;

use crate::batch::BatchArgs;
use crate::client::ServiceError;
use crate::output::{count, joined, note, or_dash, say, table, warn};
use crate::people_rows::{self, Merged};
use crate::remarks::{FileRemarks, RemarkReport};
use crate::session::Session;
use crate::time::timestamp;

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
        let mut remarks = FileRemarks::default();
        let (mut people, mut leavers, mut leavers_keys) = (Vec::new(), Vec::new(), Vec::new());
        for person in people_rows::read(&self.files, &self.ignored_fields, &mut remarks) {
            let Row { name, keys, standing, .. } = &person.row;
            match standing {
                Standing::Active => people.push(person),
                Standing::Refused => {}
                Standing::Left(why) => {
                    remarks.add(person.at, Level::Skipped, format!("{name} has left: {why}"));
                    leavers.extend(person.names().flat_map(|name| name.parse::<PersonName>()));
                    leavers_keys.extend(
                        keys.iter()
                            .flat_map(|(_, line)| Line::parse(line))
                            .map(|line| line.offer.fingerprint()),
                    );
                }
            }
        }
        let new = |Merged { row, .. }: &Merged| NewPerson {
            name: row.name.clone(),
            login: row.login.clone(),
            groups: row.groups.clone(),
            keys: row.keys.iter().map(|(_, key)| key.clone()).collect(),
            expires_at: row.expires_at,
        };
        // An import that must fail is still sent, as a dry run, to get the service's errors too.
        let must_fail = remarks.must_fail(skip_invalid);
        let request = ImportPeople {
            people: people.iter().map(new).collect(),
            leavers,
            leavers_keys,
            dry_run: dry_run || must_fail,
            skip_invalid,
        };
        let client = session.client()?;
        let reply = client.post::<ImportedPeople>(&["people-imports"], &request);
        let mut add = |level, items: &[ItemProblem]| {
            items.iter().for_each(|item| add_problem(&mut remarks, &people, level, item))
        };
        let reply = match reply {
            Ok(reply) => {
                add(Level::Error, &reply.refused);
                add(Level::Skipped, &reply.skipped);
                add(Level::Warning, &reply.warnings);
                Ok(Some(reply))
            }
            Err(error) => match error.downcast_ref() {
                Some(ServiceError(problem)) if !problem.errors.is_empty() => {
                    add(Level::Error, &problem.errors);
                    Ok(None)
                }
                _ => Err(error),
            },
        };
        remarks.print();
        let Some(reply) = reply?.filter(|_| !must_fail) else { return remarks.fail() };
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

fn add_problem(remarks: &mut FileRemarks, people: &[Merged], level: Level, item: &ItemProblem) {
    let Some(person) = people.get(item.index) else { return };
    let key = item
        .field
        .as_ref()
        .and_then(|field| field.strip_prefix("keys[")?.strip_suffix(']')?.parse::<usize>().ok());
    let at = key.and_then(|key| person.key_lines.get(key)).unwrap_or(&person.at);
    remarks.add(*at, level, item.explanation.as_ref().unwrap_or(&item.detail).clone());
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
