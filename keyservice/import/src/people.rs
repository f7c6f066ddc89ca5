//! Reads people from a table, from LDIF, or from the users of Ansible, Puppet and Salt.

use std::collections::{BTreeSet, HashMap, HashSet};

use keylist::{Account, Invalid, Line, Name, PersonName, Time};
use keyvouch_api::limits::IMPORT_PEOPLE;

use crate::detect::{self, Format};
use crate::found::Remarks;
use crate::report::Report;
use crate::text::normalize_spaces;
use crate::tree::Element;
use crate::unreadable::Unreadable;
use crate::user::{Key, User, owner, parse};
use crate::{ldif, table, text, tree, user_lists};

#[derive(Default)]
pub struct FoundPeople {
    /// A person may have several.
    pub rows: Vec<Row>,
    pub remarks: Remarks,
}

pub struct Row {
    pub line: usize,
    pub name: PersonName,
    pub login: Option<Account>,
    pub email: Option<String>,
    pub groups: Vec<Name>,
    /// Each key's line number, and its type, base64 and comment.
    pub keys: Vec<(usize, String)>,
    pub expires_at: Option<Time>,
    pub standing: Standing,
}

#[derive(PartialEq, Eq)]
pub enum Standing {
    Active,
    /// The person has left, for this reason.
    Left(String),
    /// The row has an error, which may hide a limit. So none of the person's rows counts.
    Refused,
}

pub fn read(bytes: &[u8], ignored_fields: &[String], now: Time) -> Result<FoundPeople, Unreadable> {
    let text = text::decode(bytes)?;
    let (mut report, mut rows) = (Report::new(now, ignored_fields), Vec::new());
    let mut add = |report: &mut Report<'_>, user| {
        if rows.len() <= MOST_ROWS {
            rows.extend(row(report, user));
        }
    };
    match (detect::format(&text), table::header(&text)) {
        (Format::Ldif, _) => directory(&mut report, &text, add)?,
        (format @ (Format::Json | Format::Yaml), _) => {
            let documents = if matches!(format, Format::Json) {
                tree::json(&text)?
            } else {
                tree::yaml(&text)?
            };
            for user in user_lists::find(&report, documents.iter()) {
                add_account(&mut report, user, &mut add);
            }
            documents.iter().for_each(|document| report.skip_unread(document));
        }
        (_, Some(header)) => table::read(&mut report, &text, header, add)?,
        (_, None) => {
            let hint = if text::has_key(&text) {
                "add one, or grant the keys with `keyvouch import`"
            } else {
                "add one"
            };
            return Err(Unreadable::at(
                0,
                format!(
                    "the file has no header row with `name` or `email`, and is not LDIF or YAML; {hint}"
                ),
            ));
        }
    }
    if rows.len() > MOST_ROWS {
        return Err(Unreadable::at(0, format!("the file has over {MOST_ROWS} rows; split it")));
    }
    report.skip_commented(&text);
    report.check_size()?;
    if rows.is_empty() && report.is_empty() {
        report.warn(0, "the file names no person");
    }
    Ok(FoundPeople { rows, remarks: report.finish() })
}

const MOST_ROWS: usize = 10 * IMPORT_PEOPLE;
const MOST_GROUPS: usize = 200;

/// Adds a user whose name is that of an account.
fn add_account(
    report: &mut Report<'_>,
    mut user: User,
    add: &mut impl FnMut(&mut Report<'_>, User),
) {
    user.name = user.account().map(Into::into);
    add(report, user);
}

fn directory(
    report: &mut Report<'_>,
    text: &str,
    mut add: impl FnMut(&mut Report<'_>, User),
) -> Result<(), Unreadable> {
    let fold = |dn: &str| {
        Vec::from_iter(
            ldif::parts(dn).map(|(name, value)| format!("{name}={}", value.to_lowercase())),
        )
        .join(",")
    };
    let is_group = |entry: &Element| {
        ldif::values(entry, "objectclass").any(|class| {
            class.to_lowercase().contains("group")
                && !class.eq_ignore_ascii_case("ipaSshGroupOfPubKeys")
        }) || ["member", "uniquemember", "memberuid"]
            .iter()
            .any(|name| ldif::values(entry, name).next().is_some())
    };
    // From a member's distinguished name or `uid` to its groups, each with its own distinguished name.
    let mut groups_of = HashMap::<String, Vec<(String, String)>>::new();
    // For each group's name, the distinguished names that have it.
    let mut namesakes = HashMap::<String, BTreeSet<String>>::new();
    ldif::entries(text, |entry| {
        let dn = ldif::values(&entry, "dn").next().unwrap_or_default();
        for group in ldif::values(&entry, "memberof")
            .chain(is_group(&entry).then_some(dn))
            .filter(|dn| is_of_people(dn))
        {
            let name = ldif::parts(group).next().unwrap_or_default().1.to_lowercase();
            namesakes.entry(name).or_default().insert(fold(group));
        }
        let Some((_, name)) =
            ldif::parts(dn).next().filter(|_| is_group(&entry) && is_of_people(dn))
        else {
            return;
        };
        let by_name = ["member", "uniquemember"]
            .into_iter()
            .flat_map(|name| ldif::values(&entry, name))
            .map(fold);
        for member in by_name.chain(ldif::values(&entry, "memberuid").map(String::from)) {
            groups_of.entry(member).or_default().push((name.clone(), fold(dn)));
        }
    })?;
    ldif::entries(text, |entry| {
        let mut user = ldif::user(report, &entry);
        if let Some(login) =
            user.login.clone().filter(|_| !ldif::is_host(&entry) && !is_group(&entry))
        {
            let direct = ldif::values(&entry, "memberof").filter(|dn| is_of_people(dn));
            user.groups = direct.clone().filter_map(|dn| Some(ldif::parts(dn).next()?.1)).collect();
            // Groups can be members of groups.
            let mut members =
                Vec::from_iter(ldif::values(&entry, "dn").chain(direct).map(fold).chain([login]));
            let mut seen = HashSet::new();
            while let Some(member) = members.pop().filter(|_| user.groups.len() <= MOST_GROUPS) {
                for (name, dn) in
                    groups_of.get(&member).into_iter().flatten().filter(|(_, dn)| seen.insert(dn))
                {
                    user.groups.push(name.clone());
                    members.push(dn.clone());
                }
            }
            if let Some(name) = user
                .groups
                .iter()
                .find(|name| namesakes.get(&name.to_lowercase()).is_some_and(|all| all.len() > 1))
            {
                user.terms.refuse(format!("several groups are called `{name:.64}`, and would become one; export only one branch of groups"));
            }
            add_account(report, user, &mut add);
        } else {
            report.skip_all(&entry, "the entry is not a user with a `uid` or `sAMAccountName`");
        }
        report.skip_unread(&entry);
    })
}

/// FreeIPA also makes people members of its rules, roles and permissions.
fn is_of_people(dn: &str) -> bool {
    let is_other = |(_, name): (String, String)| {
        ["compat", "hbac", "sudo", "sudorules", "pbac", "roles", "ng", "hostgroups"]
            .contains(&&*name.to_lowercase())
    };
    !ldif::parts(dn).skip(1).any(is_other)
}

fn row(report: &mut Report<'_>, user: User) -> Option<Row> {
    let User { line, name, login, email, full_name, groups, mut terms, keys, elsewhere, .. } = user;
    keys.iter().for_each(|key| _ = report.cover(key.line, &key.text));
    let account = login.as_ref().or(name.as_ref());
    if let Some(account) = account.filter(|account| owner(account).is_none()) {
        report.skip(line, format!("{account} is a shared account, and not a person; grant its keys with `keyvouch import`"));
        return None;
    }
    let name = [&name, &email, &login, &full_name].into_iter().flatten().next();
    let unnamed = "the row names nobody; give each row a name or an e-mail address";
    let name = name.ok_or_else(|| Invalid(terms.refusal.as_deref().unwrap_or(unnamed).into()));
    let name: PersonName = name
        .and_then(|name| parse("the name", name))
        .map_err(|error| report.error(line, error))
        .ok()?;
    let mut row = Row {
        line,
        name,
        login: None,
        email,
        groups: Vec::new(),
        keys: Vec::new(),
        expires_at: terms.expires_at,
        standing: Standing::Active,
    };
    match login.map(|login| parse("the login", &login)).transpose() {
        Ok(login) => row.login = login,
        Err(error) => terms.refuse(error),
    }
    terms
        .expires_at
        .filter(|at| *at <= report.now)
        .into_iter()
        .for_each(|at| terms.end(format!("their access expired at {at}")));
    match terms.odd_shell.take() {
        Some((field, true)) => terms.end(field),
        Some((field, false)) => terms.refuse(format!("{field}, which would not limit the person's other grants; leave them out, or give --ignore-field with that name")),
        None => {}
    }
    if let Some(why) = terms.ended {
        row.keys = keys.into_iter().map(|key| (key.line, key.text)).collect();
        return Some(Row { standing: Standing::Left(why.to_string()), ..row });
    }
    if groups.len() > MOST_GROUPS {
        terms.refuse(format!("the person is in over {MOST_GROUPS} groups; export fewer"));
    }
    for group in groups.iter().map(|group| group.trim()).filter(|group| !group.is_empty()) {
        match group_name(group) {
            Ok(name) => row.groups.push(name),
            Err(error) => terms.refuse(error),
        }
    }
    if let Some(hosts) = terms.hosts.take() {
        terms.refuse(format!("{} may limit {} to some hosts, which only grants can; give --ignore-field with that name, and see to it in the grants", hosts.label, row.name));
    }
    if terms.options.is_some() {
        terms.refuse(NO_OPTIONS);
    }
    if let Some(cause) = terms.refusal {
        report.error(line, cause);
        return Some(Row { standing: Standing::Refused, ..row });
    }
    report.note_unknown(&terms.unknown);
    for (field, line) in elsewhere {
        report.warn(line, format!("the keys that `{field:.64}` names are not read; add them with `keyvouch person key add`"));
    }
    for key in keys.into_iter().filter(|key| !key.text.is_empty() || key.terms.refusal.is_some()) {
        match (&key.terms.ended, plain(&key, &row)) {
            (Some(why), _) => {
                report.removals().add_keys(&key.text, Some(row.name.as_str()), why);
                report.skip(key.line, format!("{why} (a key of {})", row.name));
            }
            (None, Ok(text)) => row.keys.push((key.line, text)),
            (None, Err(error)) => report.error(key.line, error),
        }
    }
    Some(row)
}

const NO_OPTIONS: &str = "the key has options or limits, which a registered key cannot; leave it out, and grant it with `keyvouch import`";

/// Checks that the key may work wherever its person's grants do.
fn plain(key: &Key, row: &Row) -> Result<String, Invalid> {
    let Key { text, terms, account, .. } = key;
    terms.refusal.clone().map_or(Ok(()), |cause| Err(Invalid(cause.to_string())))?;
    let text = normalize_spaces(text);
    let line = Line::parse(&text).map_err(|error| Invalid(format!("the key: {error}")))?;
    line.key()?;
    let ends_sooner = terms.expires_at.is_some_and(|at| row.expires_at.is_none_or(|own| at < own));
    let is_for_other = account.as_deref().is_some_and(|account| account != row.name.as_str());
    let is_limited = line.options.is_some()
        || terms.options.is_some()
        || terms.hosts.is_some()
        || line.comment.starts_with("google-ssh");
    if is_limited || ends_sooner || is_for_other {
        return Err(Invalid(NO_OPTIONS.into()));
    }
    if line.hides_a_key() {
        return Err(Invalid("the comment holds a second key; give it a line of its own".into()));
    }
    Ok(text.into())
}

/// A group's name has no blanks, so `Site Reliability` becomes `Site-Reliability`.
fn group_name(text: &str) -> Result<Name, Invalid> {
    let name = Vec::from_iter(text.split_whitespace()).join("-");
    parse(&format!("the group `{text:.64}`"), if text::is_template(text) { text } else { &name })
}
