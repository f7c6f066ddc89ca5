//! Detects which kind of JSON or YAML document a tree is, and calls the reader for that kind.

use keylist::{Invalid, Time};

use crate::found::{KeyMetadata, Reader, time};
use crate::lines::has_content;
use crate::tree::{Node, Value};
use crate::{Unreadable, detect, export, forges, google, kubernetes, provisioning, scan};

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
        _ if has("key") || (has("id") && error_reply(node).is_none()) => forges::read(reader, node),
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

/// Adds the keys in a string of authorized_keys lines, or in a list of such strings.
pub fn keys(reader: &mut Reader<'_>, node: &Node, info: &KeyMetadata<'_>) {
    for item in node.items().iter().filter(|item| !matches!(item.value, Value::Null)) {
        let Some(lines) = item.lines() else {
            reader.error(item.line, "the key is not text; put its line in quotes");
            continue;
        };
        let mut lines = lines.filter(|(_, line)| has_content(line)).peekable();
        if lines.peek().is_none() {
            reader.warn(item.line, "the key is empty, as when a template's variable was not set");
        }
        lines.for_each(|(number, line)| reader.key(number, line, info));
    }
}

/// Reads an optional expiry field. An invalid time is an error, so it cannot mean "no expiry".
pub fn expiry(node: &Node, name: &str) -> Result<Option<Time>, Invalid> {
    let read = |value: &Node| time(&format!("`{name}`"), value.text().unwrap_or_default());
    node.at(&[name]).map(read).transpose()
}
