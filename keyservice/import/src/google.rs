//! Google Compute Engine's `ssh-keys` metadata: `ACCOUNT:KEY` lines, either alone or inside
//! gcloud's description of a project or an instance.

use keylist::{Line, Name, Selector};

use crate::collector::{Collector, KeyMetadata, field};
use crate::text::{begins_with_a_key, has_content, is_known_host};
use crate::tree::Element;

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
    out: &mut Collector<'_>,
    lines: impl Iterator<Item = (usize, &'a str)>,
    nodes: Option<Selector>,
) {
    for (number, line) in lines.filter(|(_, line)| has_content(line)) {
        let Some((account, key)) = split(line) else {
            out.error(number, "is not `ACCOUNT:TYPE BASE64 [comment]`; fix or remove it");
            continue;
        };
        let info =
            KeyMetadata { account: Some(account), nodes: nodes.clone(), ..Default::default() };
        out.key(number, key, &info);
    }
}

pub fn is_metadata(element: &Element) -> bool {
    element.text_at(&["kind"]).is_some_and(|kind| kind.starts_with("compute#"))
        || values(element).next().is_some()
}

fn values(element: &Element) -> impl Iterator<Item = &Element> {
    let metadata = element.any(&["commonInstanceMetadata", "metadata"]).unwrap_or(element);
    let items = metadata.items_at(&["items"]).iter().chain([element]);
    let items = items.filter(|item| item.text_at(&["key"]).is_some_and(|key| NAMES.contains(&key)));
    items.filter_map(|item| item.at(&["value"])).chain(metadata.any(&NAMES))
}

/// Reads the metadata. An instance's keys are limited to the node that has the instance's name.
pub fn read(out: &mut Collector<'_>, element: &Element) {
    let instance = element.text_at(&["name"]).filter(|_| element.at(&["metadata"]).is_some());
    let nodes = match instance.map(|name| field::<Name>("the instance's name", name)).transpose() {
        Ok(name) => name.and_then(|name| out.only_on(&name)),
        Err(error) => return out.error(element.line, error),
    };
    for value in values(element).flat_map(Element::items) {
        match value.lines() {
            Some(lines) => read_lines(out, lines, nodes.clone()),
            None => out.error(value.line, "the keys are not text; put them in quotes"),
        }
    }
}
