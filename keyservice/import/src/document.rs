//! Detects which kind of JSON or YAML document a tree is, and calls the reader for that kind.

use crate::collector::{Collector, Source};
use crate::fields::{Meaning, meaning};
use crate::tree::{Element, Value};
use crate::unreadable::Unreadable;
use crate::user::{User, owner};
use crate::{cloud_init, detect, export, google, ignition, kubernetes, ldif, scan, user_lists};

pub fn read_all(
    out: &mut Collector<'_>,
    documents: &[Element],
    text: &str,
) -> Result<(), Unreadable> {
    let mut variables = Vec::new();
    documents.iter().try_for_each(|document| read(out, document, text, &mut variables))?;
    let users = user_lists::find(&out.report, variables.iter().copied());
    let (has_users, holds_key) = (!users.is_empty(), crate::text::has_key(text));
    for user in users {
        let name = user.account().map(String::from);
        // That is cloud-init's word for the image's own user.
        let account = name.as_deref().filter(|name| *name != "default");
        out.found_people |= account.and_then(owner).is_some();
        out.user(
            user,
            &Source {
                account,
                person: account.and_then(owner),
                is_user: true,
                ..Source::default()
            },
        );
    }
    for document in variables {
        let has_keys = !user_lists::is_user(document) && key_list(out, document);
        if !has_users && !has_keys {
            let cause = match error_reply(document) {
                _ if document.holds_key() => {
                    "this holds keys, but not in a format that says whom they let in; `keyvouch import --help` names the formats"
                }
                None if holds_key => "this is not a key, or a record that has one; remove it",
                reply => return Err(reply.unwrap_or_else(|| detect::unknown(text))),
            };
            out.report.error(document.line, cause);
        }
        out.report.skip_unread(document);
    }
    Ok(())
}

/// Adds to `variables` what is of no format with a mark of its own.
fn read<'e>(
    out: &mut Collector<'_>,
    element: &'e Element,
    text: &str,
    variables: &mut Vec<&'e Element>,
) -> Result<(), Unreadable> {
    let has = |name| element.at(&[name]).is_some();
    let kind = element.text_at(&["kind"]).unwrap_or_default();

    match &element.value {
        Value::Null => {}
        Value::List(items) => {
            return items.iter().try_for_each(|item| read(out, item, text, variables));
        }
        _ if kind.ends_with("List") => {
            for (name, beside) in element.fields().filter(|(name, _)| *name != "items") {
                out.report.skip_all(
                    beside,
                    format!("the key is in `{name:.64}`, and not in an item of the list"),
                );
            }
            return element
                .items_at(&["items"])
                .iter()
                .try_for_each(|item| read(out, item, text, variables));
        }
        Value::Text(_) if element.holds_key() => {
            let lines = User::read(&out.report, element.line, [("key", element)].into_iter());
            out.user(lines, &Source::default());
        }
        _ if has(scan::VERSION_FIELD) => return scan::read(out, element),
        _ if has(export::VERSION_FIELD) => return export::read(out, element),
        _ if google::is_metadata(element) || google::is_setting(element) => {
            google::read(out, element)
        }
        _ if has("apiVersion") && kind != "Status" => kubernetes::read(out, element, kind),
        _ if ignition::is_config(element) => ignition::read(out, element),
        _ if cloud_init::is_config(element, text) => cloud_init::read(out, element),
        _ if has("id") && !has("key") && !element.holds_key() && error_reply(element).is_none() => {
            out.report
                .error(element.line, "the item has no `key`; download the list of keys again");
        }
        _ => {
            variables.push(element);
            return Ok(());
        }
    }
    out.report.skip_unread(element);
    Ok(())
}

fn error_reply(element: &Element) -> Option<Unreadable> {
    let paths = [&["message"][..], &["error", "message"], &["error_description"], &["error"]];
    let message = paths.into_iter().find_map(|path| element.text_at(path))?;
    let cause = format!("this is an error reply (`{message:.200}`); download the keys again");
    Some(Unreadable::at(element.line, cause))
}

/// Reads a record that has keys of its own, such as an item of GitHub's API or the arguments of
/// Ansible's `authorized_key`. Returns whether it is one.
fn key_list(out: &mut Collector<'_>, record: &Element) -> bool {
    if !record.fields().any(|(name, _)| meaning(name) == Meaning::Keys) {
        return false;
    }
    let fields = record
        .fields()
        .filter(|(name, value)| !user_lists::is_list(name, value) && *name != "become");
    let mut item = User::read(&out.report, record.line, fields);
    let (account, name, email) = (item.login.take(), item.name.take(), item.email.take());
    // A name of several words describes the key.
    let person =
        email.as_deref().or(name.as_deref().filter(|name| !name.contains(' ')).and_then(owner));
    let person = person.or(account.as_deref().and_then(owner));
    item.title = item.title.or(name.clone());
    out.user(item, &Source { account: account.as_deref(), person, ..Source::default() });
    true
}

pub fn directory_entry(out: &mut Collector<'_>, entry: &Element) {
    let user = ldif::user(&mut out.report, entry);
    let account = user.login.clone();
    let person = account.as_deref().and_then(owner);
    out.found_people |= person.is_some() && !ldif::is_host(entry);
    out.user(user, &Source { account: account.as_deref(), person, ..Source::default() });
    out.report.skip_unread(entry);
}
