//! Detects which kind of JSON or YAML document a tree is, and calls the reader for that kind.

use crate::collector::{Collector, KeyMetadata, expiry};
use crate::found::Unreadable;
use crate::tree::{Element, Value};
use crate::{detect, export, google, kubernetes, provisioning, scan};

pub fn read_all(
    out: &mut Collector<'_>,
    documents: &[Element],
    text: &str,
) -> Result<(), Unreadable> {
    documents.iter().try_for_each(|document| read(out, document, text))
}

fn read(out: &mut Collector<'_>, element: &Element, text: &str) -> Result<(), Unreadable> {
    let has = |name| element.at(&[name]).is_some();
    let kind = element.text_at(&["kind"]).unwrap_or_default();
    match &element.value {
        Value::Null => {}
        Value::List(items) => read_all(out, items, text)?,
        Value::Text(line) if line.contains("AAAA") => out.keys(element, &KeyMetadata::default()),
        _ if has(scan::VERSION_FIELD) => scan::read(out, element)?,
        _ if has(export::VERSION_FIELD) => export::read(out, element)?,
        _ if google::is_metadata(element) => google::read(out, element),
        _ if kind.ends_with("List") => read_all(out, element.items_at(&["items"]), text)?,
        _ if has("apiVersion") && kind != "Status" => kubernetes::read(out, element, kind),
        _ if has("ignition") || has("variant") => provisioning::ignition(out, element),
        _ if provisioning::is_cloud_config(element, text) => provisioning::cloud_init(out, element),
        _ if has("key") || (has("id") && error_reply(element).is_none()) => {
            git_host_key(out, element)
        }
        _ => return Err(error_reply(element).unwrap_or_else(|| detect::unknown(text))),
    }
    Ok(())
}

fn error_reply(element: &Element) -> Option<Unreadable> {
    let paths = [&["message"][..], &["error", "message"], &["error_description"], &["error"]];
    let message = paths.into_iter().find_map(|path| element.text_at(path))?;
    let cause = format!("this is an error reply (`{message:.200}`); download the keys again");
    Some(Unreadable::at(element.line, cause))
}

/// Reads a key from GitHub's or GitLab's API.
fn git_host_key(out: &mut Collector<'_>, item: &Element) {
    if item.text_at(&["usage_type"]) == Some("signing") {
        return out.skip(item.line, "the key is for signing only");
    }
    let info = match expiry(item, "expires_at") {
        Ok(expires_at) => {
            KeyMetadata { expires_at, title: item.text_at(&["title"]), ..Default::default() }
        }
        Err(error) => return out.error(item.line, error),
    };
    match item.at(&["key"]) {
        Some(key) => out.keys(key, &info),
        None => out.error(item.line, "the item has no `key`; download the list of keys again"),
    }
}
