//! The lists and maps of users in the variables of Ansible, Puppet (Hiera) and Salt.

use std::collections::HashMap;

use crate::fields::{Meaning, fold, meaning, says_gone};
use crate::report::Report;
use crate::terms::Terms;
use crate::tree::{Element, Value};
use crate::user::User;

/// Whether a field is a list of users, such as `users`, `users_absent` or `accounts::user_list`.
pub fn is_list(name: &str, value: &Element) -> bool {
    let name = fold(name.rsplit("::").next().unwrap_or(name));
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    matches!(value.value, Value::List(_) | Value::Map(_))
        && has(&["user", "accounts"])
        && !has(&["group", "default", "key", "data"])
}

fn has_field(element: &Element, meanings: &[Meaning]) -> bool {
    element.fields().any(|(name, _)| meanings.contains(&meaning(name)))
}

/// Whether this is a user that has a name and a list of keys, rather than one key with a name.
pub fn is_user(element: &Element) -> bool {
    has_field(element, &[Meaning::Name, Meaning::Login])
        && element.fields().any(|(name, _)| meaning(name) == Meaning::Keys && name != "key")
}

/// Returns the users of every list in the documents.
pub fn find<'e>(report: &Report<'_>, documents: impl Iterator<Item = &'e Element>) -> Vec<User> {
    let mut finder = Finder { report, users: Vec::new() };
    for document in documents {
        if document.items().iter().any(is_user) {
            finder.list(document.items(), &Terms::default());
        } else {
            finder.search(document, &Terms::default());
        }
    }
    // A list of leavers often has only names, and their old entries stay where they were.
    let mut users = finder.users;
    let gone = users
        .iter()
        .filter_map(|user| Some((user.account()?.to_owned(), user.terms.ended.clone()?)));
    let gone = HashMap::<_, _>::from_iter(gone);
    for user in &mut users {
        user.terms.ended = user.terms.ended.take().or_else(|| gone.get(user.account()?).cloned());
    }
    users
}

struct Finder<'a> {
    report: &'a Report<'a>,
    users: Vec<User>,
}

impl Finder<'_> {
    fn search(&mut self, element: &Element, outer: &Terms) {
        for map in element.items() {
            let mut terms = outer.clone();
            // A play or a task says beside its variables where and when they hold.
            for (name, value) in map.fields().filter(|(name, _)| ["hosts", "when"].contains(name)) {
                terms.read(self.report, (name, meaning(name)), value);
            }
            for (name, value) in map.fields() {
                if is_list(name, value) {
                    self.entries(value, &within(&terms, name, is_general(name)));
                } else if meaning(name) != Meaning::Keys {
                    self.search(value, &within(&terms, name, ["all", "vars"].contains(&name)));
                }
            }
        }
    }

    fn entries(&mut self, list: &Element, terms: &Terms) {
        if list.fields().next().is_none() || is_user(list) {
            return self.list(list.items(), terms);
        }
        for (name, value) in list.fields() {
            let is_record =
                has_field(value, &[Meaning::Keys, Meaning::State, Meaning::Groups, Meaning::Shell]);
            let is_nested = value.items().iter().all(is_user)
                && matches!(value.value, Value::List(_))
                || !is_record
                    && (is_list(name, value)
                        || says_gone(name)
                        || value.fields().any(|(_, inner)| has_field(inner, &[Meaning::Keys])));
            if is_nested {
                self.entries(value, &within(terms, name, is_general(name)));
            } else {
                self.user(Some(name), value, terms);
            }
        }
    }

    fn list(&mut self, items: &[Element], terms: &Terms) {
        for item in items {
            let mut fields = item.fields();
            match (item.text(), fields.next(), fields.next()) {
                (Some(name), ..) if !item.holds_key() => self.user(Some(name), item, terms),
                (_, Some((name, value)), None) if meaning(name) == Meaning::Unknown => {
                    self.user(Some(name), value, terms)
                }
                (_, Some(_), _) => self.user(None, item, terms),
                _ => {}
            }
        }
    }

    /// `label` is the name under which the record stands in a map.
    fn user(&mut self, label: Option<&str>, record: &Element, terms: &Terms) {
        let mut user = User::read(self.report, record.line, record.fields());
        if record.fields().next().is_none() && record.holds_key() {
            user.add_keys(self.report, label.unwrap_or_default(), record);
        }
        user.login = user.login.or(label.map(Into::into));
        if user.account().is_none() {
            user.terms.refuse("the user's `name` is missing; give one");
        }
        user.terms.inherit(terms);
        user.groups =
            user.groups.iter().flat_map(|groups| groups.split(',')).map(Into::into).collect();
        self.users.push(user);
    }
}

/// Whether a list's name says only that it has users, and not which ones, as `db_users` does.
fn is_general(name: &str) -> bool {
    const WORDS: &str = "account accounts add admin all create hash linux list local manage managed os present shell ssh system unix user userlist users";
    let words = name.rsplit("::").next().unwrap_or(name).split(|c: char| !c.is_alphanumeric());
    words
        .map(str::to_lowercase)
        .all(|word| word.is_empty() || WORDS.split(' ').any(|known| known == word))
}

/// The terms of what stands under the field `name`.
fn within(outer: &Terms, name: &str, is_general: bool) -> Terms {
    let mut terms = outer.clone();
    if says_gone(name) {
        terms.end(format!("`{name:.64}` lists the user"));
    } else if !is_general {
        terms.limit_to(&format!("`{name:.64}`"));
    }
    terms
}
