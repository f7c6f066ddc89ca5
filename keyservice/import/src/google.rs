//! Google Compute Engine's `ssh-keys` metadata: `ACCOUNT:KEY` lines, either alone or inside
//! gcloud's description of a project or an instance.

use keylist::{Line, Name};

use crate::collector::{Collector, Source};
use crate::fields::{Meaning, flag, meaning};
use crate::found::Origin;
use crate::text::{begins_with_a_key, has_content, is_known_host};
use crate::tree::Element;
use crate::user::{Key, owner, parse};

/// The second is the older. An instance that has it takes no keys from its project.
const NAMES: [&str; 2] = ["ssh-keys", "sshKeys"];
pub const OS_LOGIN: &str = "`enable-oslogin` is on, so Google ignores the keys in metadata";

/// Splits an `ACCOUNT:KEY` line into the account and the key.
pub fn split(line: &str) -> Option<(&str, &str)> {
    let (account, key) = line.trim().split_once(':')?;
    let is_name = || {
        !account.contains(|c: char| c.is_whitespace() || "\"#=,".contains(c))
            && meaning(account) != Meaning::Keys
    };
    let is_key = || begins_with_a_key(key.trim_start()) || Line::parse(key).is_ok();
    (is_name() && is_key() && !is_known_host(line)).then_some((account, key))
}

/// Reads a file of `ACCOUNT:KEY` lines. Nothing but their shape says that it is Google's.
pub fn read_plain(out: &mut Collector<'_>, text: &str) {
    for (number, line) in (1..).zip(text.lines()) {
        let doubt = split(line).and_then(|(name, key)| match &out.settings.account {
            Some(given) if given.as_str() == name => None,
            Some(given) => Some(format!("the line starts with `{name:.64}:`, and --account is {given}; remove that label, or leave out --account if it is an account")),
            None if key.starts_with(char::is_whitespace) => Some(format!("`{name:.64}:` may be a label or an account; remove it and give --account, or for an account remove the blank after it")),
            None => None,
        });
        match doubt {
            Some(cause) => out.refuse(number, line, cause),
            None => read_line(out, number, line, &Source::default()),
        }
    }
}

fn read_line(out: &mut Collector<'_>, line: usize, text: &str, source: &Source<'_>) {
    if !has_content(text) {
        return;
    }
    let Some((account, text)) = split(text) else {
        return out.refuse(line, text, "is not `ACCOUNT:TYPE BASE64 [comment]`; fix or remove it");
    };
    let key = Key { line, text: text.into(), ..Key::default() };
    out.key(key, &Source { account: Some(account), person: owner(account), ..source.clone() });
}

pub fn is_metadata(element: &Element) -> bool {
    let is_lines = |value: &Element| {
        value
            .items()
            .iter()
            .filter_map(Element::text)
            .flat_map(str::lines)
            .any(|line| split(line).is_some())
    };
    element.text_at(&["kind"]).is_some_and(|kind| kind.starts_with("compute#"))
        || NAMES.iter().flat_map(|name| values(element, name)).any(is_lines)
}

fn values<'e>(element: &'e Element, name: &'e str) -> impl Iterator<Item = &'e Element> {
    let metadata = element.any(&["commonInstanceMetadata", "metadata"]).unwrap_or(element);
    let items = metadata.items_at(&["items"]).iter().chain([element]);
    let items = items.filter(move |item| item.text_at(&["key"]) == Some(name));
    items.filter_map(|item| item.at(&["value"])).chain(metadata.at(&[name]))
}

/// Whether this is one `{key, value}` item of a project's metadata, other than its keys.
pub fn is_setting(element: &Element) -> bool {
    element.at(&["value"]).is_some() && element.at(&["key"]).is_some_and(|key| !key.holds_key())
}

/// Reads the metadata. An instance's keys are limited to the node that has the instance's name.
pub fn read(out: &mut Collector<'_>, element: &Element) {
    let instance = element.text_at(&["name"]).filter(|_| element.at(&["metadata"]).is_some());
    let instance = match instance.map(|name| parse::<Name>("the instance's name", name)).transpose()
    {
        Ok(name) => name,
        Err(error) => return out.refuse_all(element, error),
    };
    // A value that Google might read either way counts as on.
    let is_on = |name| {
        values(element, name)
            .last()
            .map(|value| value.scalar().and_then(|text| flag(&text)) != Some(false))
    };
    let os_login = is_on("enable-oslogin");
    let mut source = Source { origin: Origin::GoogleProject, ..Source::default() };
    match instance {
        Some(name) => {
            source.nodes = out.only_on(&name);
            source.origin = if os_login.is_none() { Origin::GoogleInstance } else { Origin::Other };
            if [os_login, is_on("block-project-ssh-keys"), is_on(NAMES[1])].contains(&Some(true)) {
                out.found.closed_instances.push(name);
            }
        }
        None => out.found.has_os_login |= os_login == Some(true),
    }
    for value in NAMES.iter().flat_map(|name| values(element, name)).flat_map(Element::items) {
        match value.lines() {
            _ if os_login == Some(true) => out.report.skip_all(value, OS_LOGIN),
            Some(lines) => lines.for_each(|(line, text)| read_line(out, line, text, &source)),
            None => out.refuse_all(value, "the keys are not text; put them in quotes"),
        }
    }
}
