//! sshd's authorized_keys options. sshd silently ignores a line whose options it cannot parse, so
//! such options are rejected here. Valid options are kept byte for byte.

use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::text::{Invalid, number, one_line, quoted};
use crate::time::Time;
use crate::{from_option, limits};

/// What separates the fields of a line.
pub(crate) const BLANKS: [char; 2] = [' ', '\t'];
const EXPIRY: &str = "expiry-time";
const NEGATABLE: [&str; 7] = [
    "pty",
    "port-forwarding",
    "agent-forwarding",
    "x11-forwarding",
    "user-rc",
    "touch-required",
    "verify-required",
];

checked_string!(
    /// Options that are safe to print before a key. They never include `expiry-time`, which sshd
    /// reads in its own time zone. The helper enforces a grant's expiry instead.
    Options, check, "no-pty,from=\"192.0.2.0/24\""
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExpiryOption {
    pub at: Time,
    /// The option had no time zone, so it was read as UTC.
    pub zone_assumed: bool,
}

impl Options {
    /// Parses a user's options. Removes every `expiry-time`, and returns the earliest separately.
    pub fn with_expiry(text: &str) -> Result<(Option<Self>, Option<ExpiryOption>), Invalid> {
        let (expiries, kept): (Vec<_>, Vec<_>) =
            split(text)?.into_iter().partition(|item| item.name == EXPIRY);
        let expiries = expiries.iter().map(|item| expiry(item.value.unwrap_or_default()));
        let earliest = expiries.collect::<Result<Vec<_>, _>>()?.into_iter().min_by_key(|e| e.at);
        let kept: Vec<_> = kept.iter().map(|item| item.text).collect();
        Ok(((!kept.is_empty()).then(|| kept.join(",").parse()).transpose()?, earliest))
    }

    pub fn items(&self) -> Vec<ParsedOption<'_>> {
        split(&self.0).unwrap_or_default()
    }

    /// Whether the option `name` is present. `name` must be in lower case.
    pub fn has(&self, name: &str) -> bool {
        self.items().iter().any(|item| item.name == name)
    }

    /// A port that is given by name. sshd ignores the line on a node that does not know the name.
    pub fn named_port(&self) -> Option<&str> {
        let forwards = self.items().into_iter().filter(|item| item.name.starts_with("permit"));
        forwards
            .filter_map(|item| item.value?.rsplit([':', '/']).next())
            .find(|port| is_service(port))
    }

    /// Whether `from=`, if present, allows the client with this address or name. sshd enforces the
    /// option; this only works out which of a key's lines sshd used.
    pub fn allows_source(&self, client: &str) -> bool {
        let from = self.items().iter().find(|item| item.name == "from").and_then(|item| item.value);
        from.is_none_or(|list| from_option::allows(list, client))
    }
}

pub struct ParsedOption<'a> {
    pub text: &'a str,
    /// The option's name, in lower case.
    pub name: String,
    /// The value without its quotes. Escapes are left in.
    pub value: Option<&'a str>,
}

/// Splits a line after its first field, which ends at the first blank outside quotes, as in sshd.
/// The field is not checked, so that a key can be revoked even if its line has invalid options.
pub(crate) fn split_field(line: &str) -> Result<(&str, &str), Invalid> {
    let mut rest = line;
    loop {
        rest = &rest[find_quote_or(rest, &BLANKS).unwrap_or(rest.len())..];
        if !rest.starts_with('"') {
            return Ok((&line[..line.len() - rest.len()], rest.trim_start_matches(BLANKS)));
        }
        (_, rest) = split_quoted(rest)
            .ok_or_else(|| invalid!("a quote in the options is never closed; close it"))?;
    }
}

fn split(mut rest: &str) -> Result<Vec<ParsedOption<'_>>, Invalid> {
    one_line(rest, limits::OPTIONS)?;
    let mut items = Vec::new();
    loop {
        let name = &rest[..rest.find([',', '=']).unwrap_or(rest.len())];
        let value =
            rest[name.len()..].strip_prefix('=').map(|from| value(name, from)).transpose()?;
        let (text, after) = rest.split_at(name.len() + value.map_or(0, |value| value.len() + 3));
        items.push(ParsedOption { text, name: name.to_ascii_lowercase(), value });
        match after.strip_prefix(',') {
            Some(more) => rest = more,
            None if after.is_empty() => return Ok(items),
            None => return Err(invalid!("put a comma after the value of {}", quoted(name))),
        }
    }
}

fn value<'a>(name: &str, text: &'a str) -> Result<&'a str, Invalid> {
    split_quoted(text).map(|(value, _)| value).ok_or_else(|| {
        invalid!("put the value of {} in double quotes; it cannot end in `\\`", quoted(name))
    })
}

/// Returns what is inside the quotes that `text` starts with, and what follows them.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('"')?;
    let end = find_quote_or(inside, &[])?;
    Some((&inside[..end], &inside[end + 1..]))
}

/// The offset of the first character that is either an unescaped `"` or in `others`.
fn find_quote_or(text: &str, others: &[char]) -> Option<usize> {
    let is_quote = |at, c| c == '"' && !text[..at].ends_with('\\');
    text.char_indices().find(|&(at, c)| is_quote(at, c) || others.contains(&c)).map(|(at, _)| at)
}

fn check(text: &str) -> Result<(), Invalid> {
    let items = split(text)?;
    let count = |name: &str| items.iter().filter(|item| item.name == name).count();
    if let Some(name) = ["command", "from", "principals"].into_iter().find(|name| count(name) > 1) {
        return Err(invalid!("sshd takes `{name}` once only; merge them"));
    }
    if count("principals") > 0 && count("cert-authority") == 0 {
        return Err(invalid!("`principals` applies to certificates; add `cert-authority`"));
    }
    items.iter().try_for_each(check_item)
}

fn check_item(ParsedOption { name, value, .. }: &ParsedOption<'_>) -> Result<(), Invalid> {
    let is_flag = matches!(name.as_str(), "restrict" | "cert-authority")
        || NEGATABLE.contains(&name.strip_prefix("no-").unwrap_or(name));
    let (valid, form): (fn(&str) -> bool, _) = match name.as_str() {
        _ if is_flag && value.is_none() => return Ok(()),
        _ if is_flag => return Err(invalid!("`{name}` takes no value; remove it")),
        "command" => (|_| true, "COMMAND"),
        "principals" => (|names| !names.split(',').any(str::is_empty), "NAME,NAME"),
        "from" => (|list| list.split(',').all(from_option::is_valid), "HOST,NETWORK/BITS"),
        "environment" => (is_variable, "NAME=VALUE"),
        "permitopen" => (|to| is_destination(to, &[':', '/']), "HOST:PORT"),
        "permitlisten" => (|to| is_port(to) || is_destination(to, &[':']), "[HOST:]PORT"),
        "tunnel" => (|to| to == "any" || number(to).is_some_and(|n| n < 0x7fff_fffe), "NUMBER"),
        EXPIRY => return Err(invalid!("`{EXPIRY}` is not printed; give the grant an expiry")),
        _ => {
            return Err(invalid!(
                "sshd has no option {}; see AUTHORIZED_KEYS in `man sshd`, and separate options \
                 by single commas",
                quoted(name)
            ));
        }
    };
    if value.is_some_and(valid) {
        return Ok(());
    }
    let hint =
        if name == "from" { ", with no blank and no host bits set in a network" } else { "" };
    Err(invalid!("sshd cannot read this `{name}`; write {name}=\"{form}\"{hint}"))
}

fn is_variable(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    })
}

fn is_port(text: &str) -> bool {
    text == "*" || number(text).is_some_and(|port| (1..=65_535).contains(&port)) || is_service(text)
}

/// Whether this may be a name in a node's /etc/services.
fn is_service(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

fn is_destination(text: &str, separators: &[char]) -> bool {
    text.rsplit_once(separators).is_some_and(|(host, port)| {
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let valid = match bracketed {
            Some(inner) => !inner.contains(']'),
            None => !host.contains([':', '/', '[']),
        };
        valid && (1..1000).contains(&host.len()) && is_port(port)
    })
}

/// Reads `YYYYMMDD[HHMM[SS]][Z]`.
fn expiry(value: &str) -> Result<ExpiryOption, Invalid> {
    let digits = value.strip_suffix(['Z', 'z']).or(value.strip_suffix("UTC")).unwrap_or(value);
    let at = (matches!(digits.len(), 8 | 12 | 14) && digits.bytes().all(|b| b.is_ascii_digit()))
        .then(|| DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok())
        .flatten()
        .and_then(|civil| Offset::UTC.to_timestamp(civil).ok())
        .ok_or_else(|| invalid!("write {EXPIRY}=\"YYYYMMDD[HHMM[SS]]Z\""))?;
    Ok(ExpiryOption { at: Time::from_unix_ms(at.as_millisecond()), zone_assumed: digits == value })
}
