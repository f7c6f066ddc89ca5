//! Detects which kind of JSON or YAML document a tree is, and calls the reader for that kind.

use crate::found::{KeyMetadata, Reader, expiry, keys};
use crate::tree::{Node, Value};
use crate::{Unreadable, detect, export, google, kubernetes, provisioning, scan};

pub fn read_all(reader: &mut Reader<'_>, documents: &[Node], text: &str) -> Result<(), Unreadable> {
    documents.iter().try_for_each(|document| read(reader, document, text))
}

fn read(reader: &mut Reader<'_>, node: &Node, text: &str) -> Result<(), Unreadable> {
    let has = |name| node.at(&[name]).is_some();
    let kind = node.text_at(&["kind"]).unwrap_or_default();
    match &node.value {
        Value::Null => {}
        Value::List(items) => read_all(reader, items, text)?,
        Value::Text(line) if line.contains("AAAA") => keys(reader, node, &KeyMetadata::default()),
        _ if has(scan::VERSION_FIELD) => scan::read(reader, node)?,
        _ if has(export::VERSION_FIELD) => export::read(reader, node)?,
        _ if google::is_metadata(node) => google::read(reader, node),
        _ if kind.ends_with("List") => read_all(reader, node.items_at(&["items"]), text)?,
        _ if has("apiVersion") && kind != "Status" => kubernetes::read(reader, node, kind),
        _ if has("ignition") || has("variant") => provisioning::ignition(reader, node),
        _ if provisioning::is_cloud_config(node, text) => provisioning::cloud_init(reader, node),
        _ if has("key") || (has("id") && error_reply(node).is_none()) => forge_key(reader, node),
        _ => return Err(error_reply(node).unwrap_or_else(|| detect::unknown(text))),
    }
    Ok(())
}

fn error_reply(node: &Node) -> Option<Unreadable> {
    let paths = [&["message"][..], &["error", "message"], &["error_description"], &["error"]];
    let message = paths.into_iter().find_map(|path| node.text_at(path))?;
    let cause = format!("this is an error reply (`{message:.200}`); download the keys again");
    Some(Unreadable::at(node.line, cause))
}

/// Reads a key from GitHub's or GitLab's API.
fn forge_key(reader: &mut Reader<'_>, item: &Node) {
    if item.text_at(&["usage_type"]) == Some("signing") {
        return reader.skip(item.line, "the key is for signing only");
    }
    let info = match expiry(item, "expires_at") {
        Ok(expires_at) => {
            KeyMetadata { expires_at, title: item.text_at(&["title"]), ..KeyMetadata::default() }
        }
        Err(error) => return reader.error(item.line, error),
    };
    match item.at(&["key"]) {
        Some(key) => keys(reader, key, &info),
        None => reader.error(item.line, "the item has no `key`; download the list of keys again"),
    }
}
