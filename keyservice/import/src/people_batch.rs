//! The rows of all files of an import of people, merged into one for each person, as one request.

use std::collections::HashMap;

use keylist::{Line, PersonName};
use keyvouch_api::ItemProblem;
use keyvouch_api::import::{ImportPeople, ImportedPeople, NewPerson};

use crate::file_remarks::{FileLine, FileRemarks};
use crate::found::{Level, Removals};
use crate::people::{FoundPeople, Row, Standing};
use crate::unreadable::Unreadable;

pub struct PeopleBatch {
    /// In the order of the request's people.
    people: Vec<Merged>,
    pub remarks: FileRemarks,
    /// An import that must fail is a dry run, which gets the service's errors too.
    pub request: ImportPeople,
}

impl PeopleBatch {
    /// `files` has each file's name, and what was read from it.
    pub fn new(
        files: impl IntoIterator<Item = (String, Result<FoundPeople, Unreadable>)>,
        dry_run: bool,
        skip_invalid: bool,
    ) -> Self {
        let mut remarks = FileRemarks::default();
        let (mut people, mut leavers, mut leavers_keys) = (Vec::new(), Vec::new(), Vec::new());
        for person in merge(files, &mut remarks) {
            let Row { name, keys, standing, .. } = &person.row;
            match standing {
                Standing::Active => people.push(person),
                Standing::Refused => {}
                Standing::Left(why) => {
                    remarks.add(person.at, Level::Skipped, format!("{name} has left: {why}"));
                    leavers.extend(person.names().flat_map(|name| name.parse::<PersonName>()));
                    let keys = keys.iter().flat_map(|(_, line)| Line::parse(line));
                    leavers_keys.extend(keys.map(|line| line.offer.fingerprint()));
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
        let request = ImportPeople {
            people: people.iter().map(new).collect(),
            leavers,
            leavers_keys,
            dry_run: dry_run || remarks.must_fail(skip_invalid),
            skip_invalid,
        };
        Self { people, remarks, request }
    }

    pub fn add_reply(&mut self, reply: &ImportedPeople) {
        self.add_problems(Level::Error, &reply.refused);
        self.add_problems(Level::Skipped, &reply.skipped);
        self.add_problems(Level::Warning, &reply.warnings);
    }

    pub fn add_problems(&mut self, level: Level, items: &[ItemProblem]) {
        for ItemProblem { index, field, explanation, detail, .. } in items {
            let Some(person) = self.people.get(*index) else { continue };
            let key = field.as_ref().and_then(|field| {
                field.strip_prefix("keys[")?.strip_suffix(']')?.parse::<usize>().ok()
            });
            let at = key.and_then(|key| person.key_lines.get(key)).unwrap_or(&person.at);
            self.remarks.add(*at, level, explanation.as_ref().unwrap_or(detail).clone());
        }
    }
}

struct Merged {
    at: FileLine,
    row: Row,
    /// Where each of the row's keys stands.
    key_lines: Vec<FileLine>,
}

fn merge(
    files: impl IntoIterator<Item = (String, Result<FoundPeople, Unreadable>)>,
    remarks: &mut FileRemarks,
) -> Vec<Merged> {
    let (mut people, mut places, mut removals) =
        (Vec::<Merged>::new(), HashMap::new(), Removals::default());
    for (name, found) in files {
        let mut found = match found {
            Ok(found) => found,
            Err(error) => {
                remarks.refuse_file(name, error, false);
                continue;
            }
        };
        removals.take_from(&mut found.remarks.removals);
        let file = remarks.add_file(name, found.remarks);
        for row in found.rows {
            let key_lines = row.keys.iter().map(|(line, _)| (file, *line)).collect();
            let person = Merged { at: (file, row.line), row, key_lines };
            let place =
                *places.entry(person.row.name.as_str().to_lowercase()).or_insert(people.len());
            match people.get_mut(place) {
                Some(first) => first.merge(person, remarks),
                None => people.push(person),
            }
        }
    }
    spread_leaving(&mut people, remarks);
    drop_keys(&mut people, &removals, remarks);
    people
}

/// A leaver's row may spell their name otherwise than the row that it ends.
fn spread_leaving(people: &mut [Merged], remarks: &FileRemarks) {
    let leavers = people.iter().filter(|person| matches!(person.row.standing, Standing::Left(_)));
    let leavers =
        leavers.flat_map(|person| person.names().map(|name| (name.to_lowercase(), person.at)));
    let leavers = HashMap::<_, _>::from_iter(leavers);
    for person in people.iter_mut().filter(|person| person.row.standing == Standing::Active) {
        let leaver = person.names().find_map(|name| leavers.get(&name.to_lowercase()));
        if let Some(at) = leaver {
            person.row.standing = Standing::Left(format!("{} says so", remarks.place(*at)));
        }
    }
}

/// Leaves out the keys that a file removes, or gives to a second person.
fn drop_keys(people: &mut [Merged], removals: &Removals, remarks: &mut FileRemarks) {
    let mut owners = HashMap::new();
    for Merged { row, key_lines, .. } in
        people.iter_mut().filter(|person| person.row.standing == Standing::Active)
    {
        for (key, at) in std::mem::take(&mut row.keys).into_iter().zip(std::mem::take(key_lines)) {
            let fingerprint = Line::parse(&key.1).ok().map(|line| line.offer.fingerprint());
            let (owner, first) = owners.entry(fingerprint).or_insert((row.name.clone(), at));
            if let Some(why) = removals.of(row.name.as_str(), &key.1) {
                remarks.add(at, Level::Skipped, why);
            } else if *owner != row.name {
                let cause = format!(
                    "{} gives this key to {owner}, and a key is one person's; remove it from one",
                    remarks.place(*first)
                );
                remarks.add(at, Level::Error, cause);
            } else {
                row.keys.push(key);
                key_lines.push(at);
            }
        }
    }
}

/// Fills in `own`. Returns whether the two contradict each other.
fn differs<T: PartialEq>(own: &mut Option<T>, other: Option<T>) -> bool {
    other.is_some_and(|other| match own {
        Some(own) => *own != other,
        None => own.replace(other).is_some(),
    })
}

impl Merged {
    /// The name, the login and the e-mail address.
    fn names(&self) -> impl Iterator<Item = &str> {
        let Row { name, login, email, .. } = &self.row;
        [Some(name.as_str()), login.as_ref().map(|login| login.as_str()), email.as_deref()]
            .into_iter()
            .flatten()
    }

    fn merge(&mut self, Self { at, row, key_lines }: Self, remarks: &mut FileRemarks) {
        let own = &mut self.row;
        own.email = own.email.take().map(|email| email.to_lowercase());
        let clashes = [
            (
                "e-mail address",
                differs(&mut own.email, row.email.map(|email| email.to_lowercase())),
            ),
            ("login", differs(&mut own.login, row.login)),
            ("expiry", differs(&mut own.expires_at, row.expires_at)),
        ];
        own.groups.extend(row.groups);
        own.keys.extend(row.keys);
        self.key_lines.extend(key_lines);
        match (&own.standing, row.standing, clashes.iter().find(|(_, clashes)| *clashes)) {
            (Standing::Left(_), ..) | (_, Standing::Active, None) => {}
            (_, standing @ (Standing::Left(_) | Standing::Refused), _) => own.standing = standing,
            (.., Some((what, _))) => {
                let cause = format!(
                    "{} has another {what} at {}; make them agree, or give two people two names",
                    own.name,
                    remarks.place(self.at)
                );
                remarks.add(at, Level::Error, cause);
                own.standing = Standing::Refused;
            }
        }
    }
}
