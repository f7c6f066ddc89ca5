//! Reads cloud-init's user data, and Ubuntu's autoinstall, as cloud-init would apply them.

use std::collections::{HashMap, HashSet};

use crate::collector::{Collector, Source};
use crate::fields::{Meaning, meaning};
use crate::mime::Part;
use crate::tree::{self, Element, Value};
use crate::unreadable::Unreadable;
use crate::user::{User, owner};

const KEYS: [&str; 2] = ["ssh_authorized_keys", "ssh-authorized-keys"];
const IMPORT_ID: [&str; 2] = ["ssh_import_id", "ssh-import-id"];
/// Fields that tell a cloud-config from other YAML when its first line is missing.
const OWN_FIELDS: [&str; 11] = [
    "autoinstall",
    "bootcmd",
    "chpasswd",
    "disable_root",
    "manage_etc_hosts",
    "package_update",
    "runcmd",
    "ssh_pwauth",
    "system_info",
    "user-data",
    "write_files",
];

pub fn is_config(element: &Element, text: &str) -> bool {
    let mut comments = text
        .lines()
        .map(str::trim)
        .take_while(|line| !crate::text::has_content(line) || *line == "---");
    comments.any(|line| line.starts_with("#cloud-config"))
        || element.any(&OWN_FIELDS).or(element.at(&["identity", "username"])).is_some()
        || element.at(&["user", "name"]).is_some()
            && element.at(&["name"]).is_none()
            && element.at(&["user", "state"]).is_none()
}

/// Reads multipart user data. A later cloud-config replaces the lists of an earlier one.
pub fn read_parts(out: &mut Collector<'_>, parts: Vec<Part>) -> Result<(), Unreadable> {
    let mut fields = Vec::new();
    for Part { line, kind, body } in parts {
        let body = "\n".repeat(line - 1) + &body;
        if kind.ends_with("cloud-config") || body.trim_start().starts_with("#cloud-config") {
            fields.extend(tree::yaml(&body)?.into_iter().flat_map(Element::into_fields));
        } else {
            let part = Element { line: 1, is_block: true, value: Value::Text(body) };
            out.report.skip_all(
                &part,
                format!("the key is in a part of the type {kind:.64}, which is not read"),
            );
        }
    }
    let config = Element { line: 1, is_block: false, value: Value::map(fields) };
    read(out, &config);
    out.report.skip_unread(&config);
    Ok(())
}

pub fn read(out: &mut Collector<'_>, config: &Element) {
    let installer = config.at(&["autoinstall"]).unwrap_or(config);
    let first_user = installer.text_at(&["identity", "username"]);
    if let Some(keys) = installer.at(&["ssh", "authorized-keys"]) {
        user(out, keys.line, first_user, [("authorized-keys", keys)].into_iter());
    }
    installer.at(&["user-data"]).into_iter().for_each(|data| read(out, data));

    let defaults = [config.at(&["user"]), config.at(&["system_info", "default_user"])];
    let default =
        defaults.iter().flatten().find_map(|user| user.text_at(&["name"]).or(user.text()));
    let mut records =
        Vec::from_iter(defaults.into_iter().flatten().map(|record| (default, record)));
    for entry in config.items_at(&["users"]) {
        if entry.any(&KEYS).or(entry.at(&["name"])).is_none() {
            records.extend(entry.fields().map(|(name, record)| (Some(name), record)));
        } else if let Some(name) = entry.text_at(&["name"]) {
            records.push((Some(name), entry));
        } else {
            out.refuse_all(entry, "the user's `name` is missing or not text; give it in quotes");
        }
    }

    // Where a user is listed twice, the first value of each field counts.
    let (mut users, mut places, mut seen) =
        (vec![(default, config.line, Vec::new())], HashMap::from([(default, 0)]), HashSet::new());
    for (name, record) in records {
        let name = if name == Some("default") { default } else { name };
        let place = *places.entry(name).or_insert(users.len());
        if place == users.len() {
            users.push((name, record.line, Vec::new()));
        }
        for (field, value) in record.fields() {
            if seen.insert((name, field.replace('-', "_"))) {
                users[place].2.push((field, value));
            } else {
                out.report.skip_all(value, "cloud-init takes only the first entry of this user");
            }
        }
    }
    users[0].2.extend(
        config.fields().filter(|(name, _)| KEYS.contains(name) || IMPORT_ID.contains(name)),
    );
    for (name, line, mut fields) in users {
        fields.retain(|(field, _)| KEYS.contains(field) || meaning(field) != Meaning::Keys);
        // This counts days from the password's expiry, which stops no key.
        fields.retain(|(field, value)| {
            *field != "inactive" || value.scalar().is_none_or(|days| days.parse::<i32>().is_err())
        });
        user(out, line, name, fields.into_iter());
    }
    config
        .at(&["ssh_keys"])
        .into_iter()
        .for_each(|keys| out.report.skip_all(keys, "`ssh_keys` has the machine's host keys"));
    out.warn_of_key_files(config.items_at(&["write_files"]));
}

fn user<'e>(
    out: &mut Collector<'_>,
    line: usize,
    account: Option<&str>,
    fields: impl Iterator<Item = (&'e str, &'e Element)>,
) {
    let user = User::read(&out.report, line, fields);
    out.user(user, &Source { account, person: account.and_then(owner), ..Source::default() });
}
