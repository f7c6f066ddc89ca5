//! Node labels, and the selectors that pick nodes by them.

use std::collections::BTreeMap;

use crate::names::check_word;
use crate::text::{one_line, quoted};
use crate::{Invalid, Name, limits};

/// The key by which a selector means the node's name.
const NAME: &str = "name";

pub type Labels = BTreeMap<LabelKey, LabelValue>;

checked_string!(LabelKey, check_label_key, "role");
checked_string!(LabelValue, |text| check_word(text, limits::LABEL, "._-"), "worker");
checked_string!(
    /// Terms such as `role=worker,zone!=b`, all of which must hold.
    Selector, check_selector, "role=worker,zone!=b"
);

impl Selector {
    /// Selects one node alone.
    pub fn node(name: &Name) -> Self {
        Self(format!("{NAME}={name}"))
    }

    /// Whether a node is among those meant, where no selector means all.
    pub fn includes(selector: &Option<Self>, name: &Name, labels: &Labels) -> bool {
        selector.as_ref().is_none_or(|selector| selector.matches(name, labels))
    }

    /// A node that lacks a label fails `=` and passes `!=`.
    pub fn matches(&self, name: &Name, labels: &Labels) -> bool {
        let holds = |term: Term<'_>| term.holds(Some(name), labels) == Some(true);
        self.0.split(',').all(|text| Term::split(text).is_some_and(holds))
    }

    /// For a node whose name is not known yet: `None` if the answer depends on it.
    pub fn matches_unnamed(&self, labels: &Labels) -> Option<bool> {
        let terms = || self.0.split(',').map(|text| Term::split(text)?.holds(None, labels));
        if terms().any(|holds| holds == Some(false)) {
            return Some(false);
        }
        terms().all(|holds| holds.is_some()).then_some(true)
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

    /// `None` if it is about the name, and there is none.
    fn holds(&self, name: Option<&Name>, labels: &Labels) -> Option<bool> {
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
        let sound = Term::split(text).is_some_and(|term| match term.key {
            NAME => term.value.parse::<Name>().is_ok(),
            key => key.parse::<LabelKey>().is_ok() && term.value.parse::<LabelValue>().is_ok(),
        });
        if !sound {
            return Err(invalid!(
                "the term {} is not KEY=VALUE or KEY!=VALUE; write, say, `role=worker,zone!=b`",
                quoted(text)
            ));
        }
    }
    Ok(())
}
