//! Reads LDIF (RFC 2849), as ldapsearch and slapcat print it.

use std::collections::BTreeMap;

use base64ct::{Base64, Encoding};
use keyvouch_api::limits::IMPORT_ENTRY;

use crate::armour;
use crate::fields::{Meaning, meaning, says_gone};
use crate::report::Report;
use crate::text::{has_content, has_key};
use crate::tree::{Element, Value};
use crate::unreadable::Unreadable;
use crate::user::User;

const HOST_CLASSES: [&str; 6] =
    ["computer", "device", "iphost", "ipahost", "ipasshhost", "ipaservice"];
const LOCKED: &str = "the directory has locked this account";

/// Calls `each` with every entry, as a map from an attribute's name to its value or values.
pub fn entries(text: &str, mut each: impl FnMut(Element)) -> Result<(), Unreadable> {
    let mut entry = Attributes::default();
    let mut lines = (1..).zip(text.lines()).peekable();
    while let Some((line, start)) = lines.next() {
        let mut text = start.to_owned();
        while let Some((_, rest)) =
            lines.next_if(|(_, next)| !start.is_empty() && next.starts_with([' ', '\t']))
        {
            text.push_str(&rest[1..]);
        }
        if !has_content(&text) || text.trim() == "-" {
            continue;
        }
        let (name, value) = attribute(&text)
            .map_err(|cause| Unreadable::at(line, format!("the LDIF is damaged: {cause}")))?;
        match &*name.to_ascii_lowercase() {
            "result" if !value.starts_with("0 ") => {
                let cause =
                    format!("the search ended with `{value:.100}`; export all entries again");
                return Err(Unreadable::at(line, cause));
            }
            "result" | "search" | "version" | "ref" | "control" | "pagedresults" => continue,
            "dn" => std::mem::take(&mut entry).finish().into_iter().for_each(&mut each),
            _ => {}
        }
        entry.add(line, name, value)?;
    }
    entry.finish().into_iter().for_each(each);
    Ok(())
}

fn attribute(text: &str) -> Result<(&str, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("the line is not `ATTRIBUTE: VALUE`; fix it")?;
    let name = name.split(';').next().unwrap_or_default().trim();
    let Some(base64) = value.strip_prefix(':') else { return Ok((name, value.trim().into())) };
    let bytes = Base64::decode_vec(&base64.replace(' ', ""))
        .map_err(|_| "the base64 is truncated; export the entry again")?;
    // FreeIPA may store a key in SSH's binary form.
    let key = armour::line(&bytes).filter(|line| has_key(line));
    Ok((name, key.unwrap_or_else(|| String::from_utf8_lossy(&bytes).trim().into())))
}

#[derive(Default)]
struct Attributes {
    /// By name in lower case: the name as it is written, and the values.
    values: BTreeMap<String, (String, Vec<Element>)>,
    count: usize,
}

impl Attributes {
    fn add(&mut self, line: usize, name: &str, value: String) -> Result<(), Unreadable> {
        self.count += 1;
        if self.count > IMPORT_ENTRY {
            return Err(Unreadable::at(
                line,
                format!("the entry has over {IMPORT_ENTRY} values; export fewer attributes"),
            ));
        }
        let (_, values) = self
            .values
            .entry(name.to_ascii_lowercase())
            .or_insert_with(|| (name.into(), Vec::new()));
        values.push(Element { line, is_block: false, value: Value::Text(value) });
        Ok(())
    }

    fn finish(self) -> Option<Element> {
        let field = |(name, mut values): (String, Vec<Element>)| match values.len() {
            1 => (name, values.remove(0)),
            _ => (
                name,
                Element { line: values[0].line, is_block: false, value: Value::List(values) },
            ),
        };
        let mut fields = Vec::from_iter(self.values.into_values().map(field));
        fields.sort_by_key(|(_, element)| element.line);
        Some(Element { line: fields.first()?.1.line, is_block: false, value: Value::map(fields) })
    }
}

/// The values of an attribute.
pub fn values<'a>(entry: &'a Element, name: &'a str) -> impl Iterator<Item = &'a str> + Clone {
    let found = entry.fields().filter(move |(own, _)| own.eq_ignore_ascii_case(name));
    found.flat_map(|(_, element)| element.items()).filter_map(Element::text)
}

/// The parts of a distinguished name, each as its attribute in lower case and its value.
pub fn parts(dn: &str) -> impl Iterator<Item = (String, String)> {
    let dn = dn.replace("\\,", "\0").replace("\\2C", "\0");
    let part = |part: &str| {
        part.split_once('=')
            .map(|(name, value)| (name.trim().to_lowercase(), value.trim().replace('\0', ",")))
    };
    Vec::from_iter(dn.split([',', '+']).filter_map(part)).into_iter()
}

pub fn is_host(entry: &Element) -> bool {
    values(entry, "objectclass").any(|class| HOST_CLASSES.contains(&&*class.to_lowercase()))
        || values(entry, "samaccountname").any(|name| name.ends_with('$'))
        || values(entry, "fqdn").next().is_some()
}

pub fn user(report: &mut Report<'_>, entry: &Element) -> User {
    const READ_HERE: [&str; 5] =
        ["useraccountcontrol", "sambaacctflags", "altsecurityidentities", "name", "title"];
    let first = |name| values(entry, name).next();
    let is_locked = first("pwdaccountlockedtime") == Some("000001010000Z")
        || first("useraccountcontrol")
            .is_some_and(|flags| flags.parse().is_ok_and(|flags: u32| flags & 2 != 0))
        || first("sambaacctflags").is_some_and(|flags| flags.contains('D'));
    let fields = entry.fields().filter(|(name, value)| {
        let name = name.to_lowercase();
        let is_no_lock = name == "lockouttime" && value.text() == Some("0");
        !is_no_lock && !READ_HERE.contains(&&*name) && meaning(&name) != Meaning::Login
    });
    let mut user = User::read(report, entry.line, fields);
    // Active Directory keeps certificates' names there too.
    let others = entry.fields().filter(|(name, _)| name.eq_ignore_ascii_case(READ_HERE[2]));
    for value in others.flat_map(|(_, values)| values.items()).filter(|value| value.holds_key()) {
        let text = value.text().unwrap_or_default();
        let text = ["SSHKey:", "sshkey:", "SSH:"]
            .iter()
            .fold(text, |text, label| text.trim_start_matches(label));
        user.keys.push(crate::user::Key {
            line: value.line,
            text: text.into(),
            ..Default::default()
        });
    }

    let dn = Vec::from_iter(first("dn").into_iter().flat_map(parts));
    let in_dn = dn.first().filter(|(name, _)| name == "uid").map(|(_, uid)| uid.as_str());
    let uids = Vec::from_iter(values(entry, "uid"));
    user.login = match uids[..] {
        [] => first("samaccountname").or(in_dn),
        [uid] => Some(uid),
        _ => in_dn.or_else(|| {
            user.terms.refuse("the entry has several `uid`s; leave the one that is its account");
            None
        }),
    }
    .map(Into::into);

    let mut containers = dn.iter().skip(1).filter(|(name, _)| name != "dc").map(|(_, value)| value);
    if is_host(entry) {
        user.terms.ended = Some("the entry is a host, and not a user".into());
    } else if is_locked {
        user.terms.end(LOCKED);
    } else if let Some(container) =
        containers.find(|name| says_gone(name) || name.eq_ignore_ascii_case("staged users"))
    {
        user.terms.end(format!("the entry is in `{container:.64}`"));
    }
    if first("useraccountcontrol").is_some_and(|flags| flags.parse::<u32>().is_err()) {
        user.terms.refuse("`userAccountControl` is not a number, and may lock the account; export the entry again");
    }
    if first("changetype").is_some_and(|change| !change.eq_ignore_ascii_case("add")) {
        user.terms.refusal =
            Some("this changes an entry, and may remove keys; export the entry itself".into());
    }
    let mixed =
        user.login.as_ref().filter(|login| uids.is_empty() && **login != login.to_lowercase());
    if let Some(login) = mixed.filter(|_| user.terms.ended.is_none() && !user.keys.is_empty()) {
        report.warn(entry.line, format!("SSSD turns {login:.64} into lower case, and accounts are matched exactly; if the nodes use it, write the name so"));
    }
    user
}
