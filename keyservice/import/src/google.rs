//! Google Compute Engine's `ssh-keys` metadata: `ACCOUNT:KEY` lines, either alone or inside gcloud's
//! description of a project or an instance.

use keylist::{Line, Name, Selector};

use crate::found::{KeyMetadata, Reader, field};
use crate::text::{begins_with_a_key, has_content, is_known_host};
use crate::tree::Node;

const NAMES: [&str; 2] = ["ssh-keys", "sshKeys"];

/// Splits an `ACCOUNT:KEY` line into the account and the key.
pub fn split(line: &str) -> Option<(&str, &str)> {
    let (account, key) = line.trim().split_once(':')?;
    let is_name = !account.contains(|c: char| c.is_whitespace() || "\"#=,".contains(c));
    let is_key = || begins_with_a_key(key.trim_start()) || Line::parse(key).is_ok();
    (is_name && !NAMES.contains(&account) && is_key() && !is_known_host(line))
        .then_some((account, key))
}

pub fn read_lines<'a>(
    reader: &mut Reader<'_>,
    lines: impl Iterator<Item = (usize, &'a str)>,
    nodes: Option<Selector>,
) {
    for (number, line) in lines.filter(|(_, line)| has_content(line)) {
        let Some((account, key)) = split(line) else {
            reader.error(number, "is not `ACCOUNT:TYPE BASE64 [comment]`; fix or remove it");
            continue;
        };
        let info =
            KeyMetadata { account: Some(account), nodes: nodes.clone(), ..KeyMetadata::default() };
        reader.key(number, key, &info);
    }
}

pub fn is_metadata(node: &Node) -> bool {
    node.text_at(&["kind"]).is_some_and(|kind| kind.starts_with("compute#"))
        || values(node).next().is_some()
}

fn values(node: &Node) -> impl Iterator<Item = &Node> {
    let metadata = node.any(&["commonInstanceMetadata", "metadata"]).unwrap_or(node);
    let items = metadata.items_at(&["items"]).iter().chain([node]);
    let items = items.filter(|item| item.text_at(&["key"]).is_some_and(|key| NAMES.contains(&key)));
    items.filter_map(|item| item.at(&["value"])).chain(metadata.any(&NAMES))
}

/// Reads the metadata. An instance's keys are limited to the node that has the instance's name.
pub fn read(reader: &mut Reader<'_>, node: &Node) {
    let instance = node.text_at(&["name"]).filter(|_| node.at(&["metadata"]).is_some());
    let nodes = match instance.map(|name| field::<Name>("the instance's name", name)).transpose() {
        Ok(name) => name.and_then(|name| reader.only_on(&name)),
        Err(error) => return reader.error(node.line, error),
    };
    for value in values(node).flat_map(Node::items) {
        match value.lines() {
            Some(lines) => read_lines(reader, lines, nodes.clone()),
            None => reader.error(value.line, "the keys are not text; put them in quotes"),
        }
    }
}
