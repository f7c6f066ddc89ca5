//! Merges the rows of all files of `keyvouch person import` into one for each person.

use std::collections::HashMap;
use std::path::PathBuf;

use keylist::Line;
use keyvouch_api::limits;
use keyvouch_import::people::{self, Row, Standing};
use keyvouch_import::{Level, Removals};

use crate::key_file;
use crate::remarks::{FileLine, FileRemarks};
use crate::time::now;

pub struct Merged {
    pub at: FileLine,
    pub row: Row,
    /// Where each of the row's keys stands.
    pub key_lines: Vec<FileLine>,
}

pub fn read(
    files: &[PathBuf],
    ignored_fields: &[String],
    remarks: &mut FileRemarks,
) -> Vec<Merged> {
    let (mut people, mut places, mut removals) =
        (Vec::<Merged>::new(), HashMap::new(), Removals::default());
    for path in files {
        let found = key_file::bytes(path, limits::IMPORT_BODY)
            .and_then(|bytes| people::read(&bytes, ignored_fields, now()));
        let mut found = match found {
            Ok(found) => found,
            Err(error) => {
                remarks.refuse_file(key_file::name(path), error, false);
                continue;
            }
        };
        removals.take_from(&mut found.remarks.removals);
        let file = remarks.add_file(key_file::name(path), found.remarks);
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
    pub fn names(&self) -> impl Iterator<Item = &str> {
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
