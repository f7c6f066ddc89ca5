//! Reads LDAP users from LDIF (RFC 2849), as ldapsearch and slapcat print it.

use base64ct::{Base64, Encoding};
use keylist::Time;

use crate::armour;
use crate::collector::{Collector, KeyMetadata};
use crate::found::Unreadable;
use crate::text::has_content;

struct Attribute {
    line: usize,
    /// The name in lower case, without options such as `;binary`.
    name: String,
    value: Result<Vec<u8>, &'static str>,
}

impl Attribute {
    fn parse((line, text): &(usize, String)) -> Result<Self, Unreadable> {
        let cause = "the LDIF is damaged: the line is not `ATTRIBUTE: VALUE`; fix it";
        let (name, value) = text.split_once(':').ok_or_else(|| Unreadable::at(*line, cause))?;
        let value = match value.strip_prefix(':') {
            Some(base64) => Base64::decode_vec(&base64.replace(' ', ""))
                .map_err(|_| "the base64 is truncated or damaged; export the entry again"),
            None if value.starts_with('<') => Err("the value is a URL; put the key itself there"),
            None => Ok(value.trim().into()),
        };
        let name = name.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        Ok(Self { line: *line, name, value })
    }

    fn text(&self) -> &str {
        self.value.as_deref().ok().and_then(|value| str::from_utf8(value).ok()).unwrap_or_default()
    }
}

pub fn read(out: &mut Collector<'_>, text: &str) -> Result<(), Unreadable> {
    let lines = unfold(text);
    let lines = lines.iter().filter(|(_, line)| has_content(line) && line.trim() != "-");
    let attributes = lines.map(Attribute::parse).collect::<Result<Vec<_>, _>>()?;
    let failed = |a: &&Attribute| a.name == "result" && !a.text().starts_with("0 ");
    if let Some(result) = attributes.iter().find(failed) {
        let cause =
            format!("the search ended with `{:.100}`; export all entries again", result.text());
        return Err(Unreadable::at(result.line, cause));
    }
    attributes.chunk_by(|_, next| next.name != "dn").for_each(|entry| person(out, entry));
    Ok(())
}

/// Joins each continuation line, which begins with a space or tab, to the line before it.
fn unfold(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        match (line.strip_prefix([' ', '\t']), lines.last_mut()) {
            (Some(rest), Some((_, before))) => before.push_str(rest),
            _ => lines.push((number, line.to_owned())),
        }
    }
    lines
}

fn values<'a>(entry: &'a [Attribute], name: &'a str) -> impl Iterator<Item = &'a str> {
    entry.iter().filter(move |attribute| attribute.name == name).map(Attribute::text)
}

fn person(out: &mut Collector<'_>, entry: &[Attribute]) {
    let is_key =
        |a: &&Attribute| ["sshpublickey", "sshpublickeys", "ipasshpubkey"].contains(&&*a.name);
    let line = entry[0].line;
    let mut keys = entry.iter().filter(is_key).peekable();
    if keys.peek().is_none() {
        return;
    }
    if is_locked(entry) {
        return out.skip(line, "the directory has locked this account");
    }
    let info = match key_metadata(entry) {
        Ok(info) => info,
        Err(cause) => return out.error(line, cause),
    };
    for key in keys {
        // FreeIPA may store a key in SSH's binary wire format, so try that before plain text.
        let as_line =
            |value| armour::line(value).unwrap_or_else(|| String::from_utf8_lossy(value).into());
        match key.value.as_deref().map(as_line) {
            Ok(text) => out.key(key.line, &text, &info),
            Err(cause) => out.error(key.line, cause),
        }
    }
}

/// Whether 389 Directory Server, OpenLDAP's ppolicy or Active Directory has locked this account.
fn is_locked(entry: &[Attribute]) -> bool {
    values(entry, "nsaccountlock").any(|value| value.eq_ignore_ascii_case("true"))
        || values(entry, "pwdaccountlockedtime").any(|value| value == "000001010000Z")
        || values(entry, "useraccountcontrol")
            .any(|flags| flags.parse().is_ok_and(|f: u32| f & 2 != 0))
}

fn key_metadata(entry: &[Attribute]) -> Result<KeyMetadata<'_>, &'static str> {
    if values(entry, "changetype").any(|change| !change.eq_ignore_ascii_case("add")) {
        return Err("this changes an entry, and may remove keys; export the entry itself");
    }
    let in_dn =
        values(entry, "dn").find_map(|dn| dn.strip_prefix("uid=")?.split([',', '+']).next());
    let account = match values(entry, "uid").collect::<Vec<_>>()[..] {
        [] => values(entry, "samaccountname").next().or(in_dn),
        [uid] => Some(uid),
        _ => Some(in_dn.ok_or("the entry has several `uid`s; leave the one that is its account")?),
    };
    let days = values(entry, "shadowexpire").next().map(str::parse::<i64>).transpose();
    let days = days.map_err(|_| "`shadowExpire` is not a number of days; fix it")?;
    let expires_at = days
        .filter(|&days| days >= 0)
        .map(|days| Time::from_unix_ms(days.saturating_mul(86_400_000)));
    Ok(KeyMetadata { account, person: account, expires_at, ..Default::default() })
}
