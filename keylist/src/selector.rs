//! Node labels, and the selectors that pick nodes by them.

use std::collections::BTreeMap;

use crate::limits;
use crate::names::{Name, check_word};
use crate::text::{Invalid, one_line, quoted};

/// The selector key that refers to the node's name instead of a label.
const NAME: &str = "name";

pub type Labels = BTreeMap<LabelKey, LabelValue>;

checked_string!(LabelKey, check_label_key, "role");
checked_string!(LabelValue, |text| check_word(text, limits::LABEL, "._-"), "worker");
checked_string!(
    /// Terms such as `role=worker,zone!=b`, all of which must match.
    Selector, check_selector, "role=worker,zone!=b"
);

impl Selector {
    pub fn node(name: &Name) -> Self {
        Self(format!("{NAME}={name}"))
    }

    /// Whether `selector` matches the node. `None` matches every node.
    pub fn includes(selector: &Option<Self>, name: &Name, labels: &Labels) -> bool {
        selector.as_ref().is_none_or(|selector| selector.matches(name, labels))
    }

    /// Whether every term matches the node. A node that lacks a label fails `=` and passes `!=`.
    pub fn matches(&self, name: &Name, labels: &Labels) -> bool {
        let matches = |term: Term<'_>| term.matches(Some(name), labels) == Some(true);
        self.0.split(',').all(|text| Term::split(text).is_some_and(matches))
    }

    /// Whether a node with these labels matches. Returns `None` if that depends on the node's name.
    pub fn matches_unnamed(&self, labels: &Labels) -> Option<bool> {
        let terms = || self.0.split(',').map(|text| Term::split(text)?.matches(None, labels));
        if terms().any(|matches| matches == Some(false)) {
            return Some(false);
        }
        terms().all(|matches| matches.is_some()).then_some(true)
    }
}

// What the service checks of a selector before it stores a grant.
impl Selector {
    fn terms(&self) -> impl Iterator<Item = Term<'_>> {
        self.0.split(',').filter_map(Term::split)
    }

    pub fn tests(&self, label: &LabelKey) -> bool {
        self.terms().any(|term| term.key == label.as_str())
    }

    /// The node names in its terms, each with whether the selector is limited to that node.
    pub fn names(&self) -> impl Iterator<Item = (&str, bool)> {
        self.terms().filter(|term| term.key == NAME).map(|term| (term.value, term.equal))
    }

    /// The selector with `new` for each term's node name `old`. Fails if that makes it too long.
    pub fn renamed(&self, old: &Name, new: &Name) -> Result<Self, Invalid> {
        let rename = |text: &str| match Term::split(text) {
            Some(Term { key: NAME, equal, value }) if value == old.as_str() => {
                format!("{NAME}{}={new}", if equal { "" } else { "!" })
            }
            _ => text.to_owned(),
        };
        Vec::from_iter(self.0.split(',').map(rename)).join(",").parse()
    }

    /// Each `!=` term, as a selector of its own.
    pub fn exclusions(&self) -> impl Iterator<Item = Self> {
        self.terms().filter(|term| !term.equal).map(|t| Self(format!("{}!={}", t.key, t.value)))
    }

    /// Whether a node can match both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        Self(format!("{},{}", self.0, other.0)).contradiction().is_none()
    }

    /// A label, or `name`, whose terms no node can satisfy together.
    pub fn contradiction(&self) -> Option<&str> {
        let clash =
            |a: &Term, b: Term| a.equal && a.key == b.key && (a.value == b.value) != b.equal;
        self.terms().find(|a| self.terms().any(|b| clash(a, b))).map(|term| term.key)
    }
}

struct Term<'a> {
    key: &'a str,
    equal: bool,
    value: &'a str,
}

impl<'a> Term<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let (left, value) = text.split_once('=')?;
        let key = left.strip_suffix('!').unwrap_or(left);
        Some(Self { key: key.trim(), equal: key == left, value: value.trim() })
    }

    /// Returns `None` if the term tests the node's name and `name` is `None`.
    fn matches(&self, name: Option<&Name>, labels: &Labels) -> Option<bool> {
        let label = labels.iter().find(|(key, _)| key.as_str() == self.key);
        let label = label.map(|(_, value)| value.as_str());
        let actual = if self.key == NAME { Some(name?.as_str()) } else { label };
        Some((actual == Some(self.value)) == self.equal)
    }
}

fn check_label_key(text: &str) -> Result<(), Invalid> {
    if text == NAME {
        return Err(invalid!("`{NAME}` stands for the node's name; choose another label"));
    }
    check_word(text, limits::LABEL, "._-/")
}

fn check_selector(text: &str) -> Result<(), Invalid> {
    one_line(text, limits::SELECTOR)?;
    for text in text.split(',') {
        let valid = Term::split(text).is_some_and(|term| match term.key {
            NAME => term.value.parse::<Name>().is_ok(),
            key => key.parse::<LabelKey>().is_ok() && term.value.parse::<LabelValue>().is_ok(),
        });
        if !valid {
            return Err(invalid!(
                "the term {} is not KEY=VALUE or KEY!=VALUE; write, say, `role=worker,zone!=b`",
                quoted(text)
            ));
        }
    }
    Ok(())
}
