//! A record with keys in it: a user of a config, a directory or a table, or one item of a key list.

use base64ct::{Base64, Encoding};
use keylist::Invalid;

use crate::armour;
use crate::fields::{Meaning, flag, meaning, says_gone};
use crate::report::Report;
use crate::terms::Terms;
use crate::text::{ensure_decoded, has_content, has_key, is_template};
use crate::tree::{Element, Value};

/// Accounts that images and tools bring, and that are nobody's own.
const SHARED: &str =
    "admin administrator ansible azureuser centos cloud-user core debian default deploy
    ec2-user fedora git guest krbtgt nobody root ubuntu vagrant";

#[derive(Default)]
pub struct User {
    pub line: usize,
    pub name: Option<String>,
    pub login: Option<String>,
    pub email: Option<String>,
    pub full_name: Option<String>,
    pub title: Option<String>,
    pub groups: Vec<String>,
    pub terms: Terms,
    pub keys: Vec<Key>,
    /// The fields that name keys which are kept elsewhere, each with its line.
    pub elsewhere: Vec<(String, usize)>,
}

#[derive(Default)]
pub struct Key {
    pub line: usize,
    /// An authorized_keys line, unchecked.
    pub text: String,
    pub title: Option<String>,
    /// Set if the key names an account of its own.
    pub account: Option<String>,
    /// Without those of its user.
    pub terms: Terms,
}

/// The person whose own account this is.
pub fn owner(account: &str) -> Option<&str> {
    Some(account)
        .filter(|_| !SHARED.split_whitespace().any(|shared| shared.eq_ignore_ascii_case(account)))
}

/// Parses `text`, and starts any error message with `what`, such as "the account".
pub fn parse<T: std::str::FromStr<Err = Invalid>>(what: &str, text: &str) -> Result<T, Invalid> {
    ensure_decoded(what, text)?;
    if is_template(text) {
        return Err(Invalid(format!("{what} is a template's variable; give the rendered file")));
    }
    text.parse().map_err(|error| Invalid(format!("{what} {error}")))
}

impl User {
    pub fn read<'e>(
        report: &Report<'_>,
        line: usize,
        fields: impl Iterator<Item = (&'e str, &'e Element)>,
    ) -> Self {
        let mut user = Self { line, ..Self::default() };
        for (name, element) in fields.filter(|(_, element)| !matches!(element.value, Value::Null)) {
            let text = || {
                element.text().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
            };
            match meaning(name) {
                Meaning::Name | Meaning::Login if element.text().is_none() => {
                    user.terms
                        .refuse(format!("the user's `{name}` is not text; give one, in quotes"));
                }
                Meaning::Name => user.name = user.name.take().or_else(text),
                Meaning::Login => user.login = user.login.take().or_else(text),
                Meaning::Email => user.email = user.email.take().or_else(text),
                Meaning::FullName => user.full_name = text(),
                Meaning::Title => user.title = user.title.take().or_else(text),
                Meaning::Groups => user.groups.extend(
                    element.items().iter().filter_map(|group| Some(group.scalar()?.into())),
                ),
                Meaning::Keys if is_key_pair(element) => {}
                Meaning::Keys => user.add_keys(report, name, element),
                // Such as `key_revoked: true`.
                Meaning::RemovedKeys
                    if element.scalar().is_some_and(|value| flag(&value).is_some()) =>
                {
                    user.terms.read(report, (name, Meaning::EndsIf(true)), element);
                }
                Meaning::RemovedKeys => {
                    let start = user.keys.len();
                    user.add_keys(report, name, element);
                    user.keys[start..]
                        .iter_mut()
                        .for_each(|key| key.terms.end(format!("`{name:.64}` lists the key")));
                }
                Meaning::KeysElsewhere => user.elsewhere.push((name.into(), element.line)),
                meaning => user.terms.read(report, (name, meaning), element),
            }
        }
        user
    }

    /// Adds the keys in the value of `field`: lines, records, or a list or map of those.
    pub fn add_keys(&mut self, report: &Report<'_>, field: &str, element: &Element) {
        let line = element.line;
        match &element.value {
            _ if self.keys.len() > keyvouch_api::limits::IMPORT => {}
            Value::Null => {}
            Value::List(items) => items.iter().for_each(|item| self.add_keys(report, field, item)),
            Value::Text(text) if text.trim().is_empty() => {
                self.keys.push(Key { line, ..Key::default() })
            }
            Value::Text(_) => {
                for (line, text) in
                    element.lines().into_iter().flatten().filter(|(_, text)| has_content(text))
                {
                    if is_reference(text) {
                        self.elsewhere.push((field.into(), line));
                    } else {
                        self.keys.push(Key {
                            line,
                            text: with_type(text.trim()),
                            ..Key::default()
                        });
                    }
                }
            }
            Value::Map(_) if element.fields().any(|(name, _)| meaning(name) == Meaning::Keys) => {
                let item = Self::read(report, line, element.fields());
                for mut key in item.keys {
                    key.terms.inherit(&item.terms);
                    key.title = key.title.or(item.title.clone()).or(item.name.clone());
                    key.account = key.account.or(item.login.clone());
                    self.keys.push(key);
                }
                self.terms.unknown.extend(item.terms.unknown);
                self.elsewhere.extend(item.elsewhere);
            }
            Value::Map(_) if !element.fields().any(|(name, _)| has_key(name)) => {
                let start = self.keys.len();
                let mut terms = Terms::default();
                for (title, value) in element.fields() {
                    if !value.holds_key() {
                        terms.read(report, (title, meaning(title)), value);
                        continue;
                    }
                    let first = self.keys.len();
                    self.add_keys(report, field, value);
                    for key in &mut self.keys[first..] {
                        key.title.get_or_insert_with(|| title.into());
                        if says_gone(title) {
                            key.terms.end(format!("`{title:.64}` lists the key"));
                        }
                    }
                }
                self.keys[start..].iter_mut().for_each(|key| key.terms.inherit(&terms));
                self.terms.unknown.extend(terms.unknown);
            }
            _ => {
                let text = element.fields().map(|(name, _)| name).collect::<Vec<_>>().join(" ");
                let mut key = Key { line, text, ..Key::default() };
                key.terms.refuse("the key is not text; put its line in quotes");
                self.keys.push(key);
            }
        }
    }

    /// The account that the record is about.
    pub fn account(&self) -> Option<&str> {
        self.login.as_deref().or(self.name.as_deref())
    }
}

/// Whether this is a machine's or a user's own key pair, as in cloud-init's and Salt's `ssh_keys`.
fn is_key_pair(element: &Element) -> bool {
    element.fields().any(|(name, value)| {
        let is_half = name.contains("priv") || name.ends_with("_public") || name.ends_with(".pub");
        value.text().is_some() && (is_half || name == "pubkey" || name.starts_with("id_"))
    })
}

/// Whether this is a file's name, a URL or a variable, in the place of a key.
fn is_reference(text: &str) -> bool {
    let text = text.trim();
    !has_key(text)
        && (is_template(text)
            || !text.contains(' ') && (text.contains(['/', ':']) || text.ends_with(".pub")))
}

/// Puppet and Salt give a key's type in a field of its own. The key has it too.
fn with_type(text: &str) -> String {
    let blob = text.starts_with("AAAA").then(|| Base64::decode_vec(text).ok()).flatten();
    blob.and_then(|blob| armour::line(&blob)).unwrap_or_else(|| text.into())
}
