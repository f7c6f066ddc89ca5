//! Detects a file's format from its content, and explains why a file is not a list of keys.

use crate::text::{begins_with_a_key, has_content, is_known_host};
use crate::unreadable::Unreadable;
use crate::{google, mime, table};

pub enum Format {
    /// authorized_keys lines, possibly mixed with RFC 4716 and PEM blocks.
    Lines,
    Google,
    Ldif,
    Json,
    Yaml,
    Mime,
    /// People, as a spreadsheet saves them.
    Table,
}

pub fn format(text: &str) -> Format {
    let lines = || text.lines().filter(|line| has_content(line));
    let first = lines().next().unwrap_or_default().trim();
    let is_dn = |line: &str| line.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("dn:"));
    let is_other_key_file = is_known_host(first) || first.starts_with("PuTTY-User-Key-File");
    let is_table = || {
        // authorized_keys has no header, but may have a comment that reads like one.
        !begins_with_a_key(first) && table::header(text).is_some_and(|header| header.known > 1)
    };
    // With a blank after the colon, the line may as well start a YAML map.
    let is_google = |(_, key): (&str, &str)| {
        !key.starts_with(' ') || lines().all(|line| google::split(line).is_some())
    };
    if mime::is_multipart(text) {
        Format::Mime
    } else if text.trim_start().starts_with(['{', '['])
        && !is_other_key_file
        && !lines().any(begins_with_a_key)
    {
        Format::Json
    } else if lines().any(is_dn) && !lines().any(begins_with_a_key) {
        Format::Ldif
    } else if (!is_yaml(first)
        || first.split_whitespace().count() > 1 && !lines().skip(1).take(1).all(is_yaml))
        && is_table()
    {
        Format::Table
    } else if is_other_key_file || lines().any(begins_with_a_key) {
        Format::Lines
    } else if google::split(first).is_some_and(is_google) {
        Format::Google
    } else if is_yaml(first) {
        Format::Yaml
    } else {
        Format::Lines
    }
}

fn is_yaml(first: &str) -> bool {
    let word = first.split_whitespace().next().unwrap_or_default();
    matches!(word, "---" | "%YAML" | "-") || word.ends_with(':') || word.starts_with(['{', '['])
}

/// Refuses a file that was expected to hold key lines but is clearly something else.
pub fn refuse_other_formats(text: &str) -> Result<(), Unreadable> {
    keylist::refuse_private_key(text).map_err(|error| Unreadable::at(0, error))?;
    let lines = || text.lines().filter(|line| has_content(line));
    let Some(first) = lines().next().map(str::trim) else { return Ok(()) };
    let cause = if first.starts_with('<') {
        "this is an HTML or XML page, such as an error or sign-in page; download the keys again"
    } else if first.starts_with("HTTP/") {
        "this is an HTTP reply with its headers; download the body alone"
    } else if first.starts_with("{\\rtf") {
        "this is rich text; save it as plain text"
    } else if lines().any(is_known_host) && !lines().any(begins_with_a_key) {
        "this is a known_hosts file, whose keys are those of hosts; give the keys of users"
    } else if lines().any(is_structured) {
        // If this were read line by line, its keys would lose their accounts and restrictions.
        "this is YAML or JSON where plain keys were expected; remove the text around it, and name \
         the file as what it is"
    } else if ["AAAA", "BEGIN ", "ssh-", "ecdsa-"].iter().any(|mark| text.contains(mark)) {
        return Ok(());
    } else {
        return Err(unknown(text));
    };
    Err(Unreadable::at(0, cause))
}

fn is_structured(line: &str) -> bool {
    ["apiVersion:", "passwd:", "users:", "{", "[{"]
        .iter()
        .any(|start| line.trim().starts_with(start))
}

pub fn unknown(text: &str) -> Unreadable {
    // Quote the text only if it looks like a server's short message. Other text might be a secret.
    let text = text.trim();
    let is_word = |word: &str| word.len() < 16 && !word.contains(['=', '"']);
    let is_message = text.len() < 80 && text.contains(' ') && text.split(' ').all(is_word);
    let excerpt = if is_message { format!(" (it says `{text}`)") } else { String::new() };
    let hint = "`keyvouch import --help` names the formats";
    Unreadable::at(0, format!("this is not a list of public keys{excerpt}; {hint}"))
}
