//! What the fields beside a key say of it. Whatever may limit or end it is carried over, or refuses it.

use std::borrow::Cow;

use keylist::Time;

use crate::dates;
use crate::fields::{Meaning, flag, fold, says_gone};
use crate::report::Report;
use crate::tree::{Element, Value};

#[derive(Clone, Default)]
pub struct Terms {
    /// Why the key no longer works in its source.
    pub ended: Option<String>,
    /// Why it cannot be imported.
    pub refusal: Option<String>,
    /// The field or object that limits it to some hosts.
    pub hosts: Option<String>,
    pub expires_at: Option<Time>,
    pub options: Vec<String>,
    /// The field that gives the account a shell with which nobody can log in.
    pub no_shell: Option<String>,
    /// Fields of unknown meaning, each with its line.
    pub unknown: Vec<(String, usize)>,
}

impl Terms {
    pub fn end(&mut self, why: impl ToString) {
        self.ended.get_or_insert_with(|| why.to_string());
    }

    pub fn refuse(&mut self, why: impl ToString) {
        self.refusal.get_or_insert_with(|| why.to_string());
    }

    pub fn expire(&mut self, at: Option<Time>) {
        self.expires_at = self.expires_at.into_iter().chain(at).min();
    }

    /// Adds the terms of what holds this key, such as its user.
    pub fn inherit(&mut self, outer: &Self) {
        outer.ended.iter().for_each(|why| self.end(why));
        outer.refusal.iter().for_each(|why| self.refuse(why));
        outer.hosts.iter().for_each(|hosts| self.limit_to(hosts));
        self.expire(outer.expires_at);
        self.options.extend_from_slice(&outer.options);
    }

    pub fn limit_to(&mut self, hosts: &str) {
        self.hosts =
            Some(self.hosts.take().map_or(hosts.into(), |own| format!("{own} and {hosts}")));
    }

    /// Takes in one field. Names, groups and keys are for the caller to read.
    pub fn read(
        &mut self,
        report: &Report<'_>,
        (name, meaning): (&str, Meaning),
        element: &Element,
    ) {
        let is_blank = matches!(element.value, Value::Null)
            || element.text().is_some_and(|text| text.trim().is_empty());
        if is_blank || report.ignores(name) {
            return;
        }
        let values = Vec::from_iter(element.items().iter().map(Element::scalar));
        let shown = || {
            Vec::from_iter(values.iter().map(|value| value.as_deref().unwrap_or("..."))).join(", ")
        };
        let is_understood = match (meaning, &values[..]) {
            (Meaning::Hosts, [Some(all)]) if ["*", "all"].contains(&&*all.to_lowercase()) => true,
            (Meaning::Hosts, _) => {
                self.limit_to(&format!("`{name:.64}: {:.200}`", shown()));
                true
            }
            (Meaning::Options, _) if values.iter().all(Option::is_some) => {
                self.options.extend(values.iter().flatten().map(Cow::to_string));
                true
            }
            (
                Meaning::State
                | Meaning::EndsIf(_)
                | Meaning::Start
                | Meaning::Expiry
                | Meaning::Shell,
                [Some(value)],
            ) => self.read_value(report, (name, meaning), value.trim()),
            (
                Meaning::State
                | Meaning::EndsIf(_)
                | Meaning::Start
                | Meaning::Expiry
                | Meaning::Options
                | Meaning::Limit,
                _,
            ) => false,
            (Meaning::Unknown, _) => {
                self.unknown.push((name.into(), element.line));
                true
            }
            _ => true,
        };
        if !is_understood {
            self.refuse(format!("`{name:.64}` may limit or end access, and cannot be carried over; if it does neither, give --ignore-field '{name:.64}'"));
        }
    }

    /// Returns whether the value is understood.
    fn read_value(
        &mut self,
        report: &Report<'_>,
        (name, meaning): (&str, Meaning),
        value: &str,
    ) -> bool {
        let ends = match meaning {
            Meaning::State => match &*fold(value) {
                "present" | "active" | "enabled" | "current" | "employed" | "auth"
                | "authandsigning" => Some(false),
                "signing" => return self.end_as("the key is for signing only"),
                _ => flag(value).map(|is_on| !is_on).or(says_gone(value).then_some(true)),
            },
            // cloud-init counts days from the password's expiry, which stops no key.
            Meaning::EndsIf(_) if name == "inactive" && value.parse::<i32>().is_ok() => Some(false),
            Meaning::EndsIf(ending) => flag(value).map(|is_on| is_on == ending),
            Meaning::Start => {
                dates::of_field(name, value).is_ok_and(|at| at <= Some(report.now)).then_some(false)
            }
            Meaning::Expiry => {
                match dates::of_field(name, value) {
                    Ok(at) => self.expire(at),
                    Err(cause) => self.refuse(format!("`{name:.64}` {cause}")),
                }
                Some(false)
            }
            _ => {
                let is_none = value.ends_with("/nologin") || value.ends_with("/false");
                self.no_shell = is_none.then(|| format!("`{name:.64}` is {value:.64}"));
                Some(false)
            }
        };
        match ends {
            Some(true) => self.end_as(&format!("`{name:.64}` is {value:.64}")),
            other => other.is_some(),
        }
    }

    fn end_as(&mut self, why: &str) -> bool {
        self.end(why);
        true
    }
}
