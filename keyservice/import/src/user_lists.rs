//! The lists and maps of users in the variables of Ansible, Puppet (Hiera) and Salt.

use std::collections::HashMap;

use crate::fields::{Meaning, fold, known_meaning, meaning, says_gone, words};
use crate::report::Report;
use crate::terms::Terms;
use crate::tree::{Element, Value};
use crate::user::User;

/// Words in a list's name that do not say which hosts its users are for, as `db` in `db_users` does.
const GENERAL: &str = "account accounts add admin admins all ansible builtin create employees hash linux list local
    manage managed members os people present shell ssh staff system team unix user userlist users vars";

/// The last part of a name such as `accounts::user_list`.
fn own_part(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

fn is_general(word: &str) -> bool {
    GENERAL.split_whitespace().any(|general| general == word)
}

/// Whether a field is a list of users, such as `users`, `users_absent`, `leavers` or `accounts::user_list`.
pub fn is_list(name: &str, value: &Element) -> bool {
    let (name, folded) = (own_part(name), fold(own_part(name)));
    let has = |parts: &[&str]| parts.iter().any(|part| folded.contains(part));
    let is_of_leavers =
        says_gone(name) && words(name).all(|word| is_general(&word) || says_gone(&word));
    matches!(value.value, Value::List(_) | Value::Map(_))
        && (is_of_leavers
            || has(&["user", "accounts"]) && !has(&["group", "default", "key", "data"]))
}

fn has_field(element: &Element, meanings: &[Meaning]) -> bool {
    element.fields().any(|(name, _)| meanings.contains(&meaning(name)))
}

fn is_named(element: &Element) -> bool {
    element.fields().any(|(name, value)| {
        matches!(meaning(name), Meaning::Name | Meaning::Login) && value.scalar().is_some()
    })
}

/// Whether this is a user with a name and keys, rather than one key with a name, or a task that has
/// a key for some user.
pub fn is_user(element: &Element) -> bool {
    let is_own = |(name, value): (&str, &Element)| {
        meaning(name) == Meaning::Keys && name != "key" && !has_field(value, &[Meaning::Login])
    };
    is_named(element) && element.fields().any(is_own)
}

/// Returns the users of every list in the documents.
pub fn find<'e>(report: &Report<'_>, documents: impl Iterator<Item = &'e Element>) -> Vec<User> {
    let mut finder = Finder { report, users: Vec::new(), groups: HashMap::new() };
    for document in documents {
        if document.items().iter().any(is_user) {
            finder.list(document.items(), &Terms::default());
        } else {
            finder.search(document, &Terms::default());
        }
    }
    let Finder { mut users, mut groups, .. } = finder;
    for user in &mut users {
        user.groups.extend(
            user.account().and_then(|account| groups.remove(account)).into_iter().flatten(),
        );
    }
    users
}

struct Finder<'a> {
    report: &'a Report<'a>,
    users: Vec<User>,
    /// For each account, the groups that list it as a member.
    groups: HashMap<String, Vec<String>>,
}

impl Finder<'_> {
    fn search(&mut self, element: &Element, outer: &Terms) {
        for map in element.items() {
            let terms = self.with_shared_terms(map, outer);
            for (name, value) in map.fields() {
                if is_list(name, value) {
                    let start = self.users.len();
                    self.entries(value, &self.within(&terms, name));
                    // A single `user` is as often the owner of a file as an account.
                    if words(name).last().is_some_and(|word| word == "user") && is_named(value) {
                        let mut added = self.users.split_off(start);
                        added.retain(|user| !user.keys.is_empty() || user.terms.ended.is_some());
                        self.users.extend(added);
                    }
                } else if fold(own_part(name)).contains("group") && !value.holds_key() {
                    self.memberships(value);
                } else if meaning(name) != Meaning::Keys {
                    self.search(value, &self.within(&terms, name));
                }
            }
        }
    }

    /// Adds what a map says of all users in and below it: a play's `hosts`, Puppet's defaults, or a state.
    fn with_shared_terms(&self, map: &Element, outer: &Terms) -> Terms {
        let mut terms = outer.clone();
        for (name, value) in map.fields() {
            let is_term = matches!(
                known_meaning(name),
                Some(Meaning::State | Meaning::EndsIf(_) | Meaning::Expiry | Meaning::Options)
            );
            let is_plain = value.items().iter().all(|item| item.scalar().is_some())
                && !value.holds_key()
                && !is_list(name, value);
            if is_term && is_plain || ["hosts", "when"].contains(&name) && !value.holds_key() {
                terms.read(self.report, (name, meaning(name)), value);
            } else if ["user", "default"].iter().all(|part| fold(name).contains(part)) {
                terms.inherit(&User::read(self.report, value.line, value.fields()).terms);
            }
        }
        terms
    }

    /// The terms of what stands under the field `name`.
    fn within(&self, outer: &Terms, name: &str) -> Terms {
        let mut terms = outer.clone();
        if self.report.ignores(name) {
            return terms;
        }
        if says_gone(own_part(name)) {
            terms.end(format!("`{name:.64}` lists the user"));
        } else if !words(own_part(name)).all(|word| is_general(&word)) {
            terms.limit_to(&format!("`{name:.64}`"), "");
        }
        terms
    }

    fn memberships(&mut self, groups: &Element) {
        let listed =
            groups.items().iter().filter_map(|group| Some((group.text_at(&["name"])?, group)));
        for (name, group) in listed.chain(groups.fields()) {
            if User::read(self.report, group.line, group.fields()).terms.ended.is_some() {
                continue;
            }
            for member in group.items_at(&["members"]).iter().filter_map(Element::text) {
                self.groups.entry(member.into()).or_default().push(name.into());
            }
        }
    }

    fn entries(&mut self, list: &Element, outer: &Terms) {
        if list.fields().next().is_none() || is_named(list) {
            return self.list(list.items(), outer);
        }
        let terms = &self.with_shared_terms(list, outer);
        for (name, value) in list.fields() {
            let is_record =
                has_field(value, &[Meaning::Keys, Meaning::State, Meaning::Groups, Meaning::Shell]);
            let has_records = value.fields().any(|(_, inner)| has_field(inner, &[Meaning::Keys]));
            let is_nested = matches!(&value.value, Value::List(items) if items.iter().all(is_user))
                || !is_record && (is_list(name, value) || has_records);
            if is_nested {
                self.entries(value, &self.within(terms, name));
            } else if matches!(value.value, Value::Map(_) | Value::Null) || value.holds_key() {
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
