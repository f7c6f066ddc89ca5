//! What the fields beside a key say of it. Whatever may limit or end it is carried over, or refuses it.

use std::rc::Rc;

use keylist::{Digest, Time, limits};

use crate::dates;
use crate::fields::{Meaning, flag, fold, says_gone};
use crate::found::Hosts;
use crate::report::Report;
use crate::tree::{Element, Value};

/// Every key of a user gets a copy, so the texts are shared.
#[derive(Clone, Default)]
pub struct Terms {
    /// Why the key no longer works in its source.
    pub ended: Option<Rc<str>>,
    /// Why it cannot be imported.
    pub refusal: Option<Rc<str>>,
    pub hosts: Option<Hosts>,
    pub expires_at: Option<Time>,
    pub options: Option<Rc<str>>,
    /// The field that gives the account no usual shell, and whether it gives none at all.
    pub odd_shell: Option<(String, bool)>,
    /// Fields of unknown meaning, each with its line.
    pub unknown: Vec<(String, usize)>,
}

impl Terms {
    pub fn end(&mut self, why: impl ToString) {
        self.ended.get_or_insert_with(|| why.to_string().into());
    }

    pub fn refuse(&mut self, why: impl ToString) {
        self.refusal.get_or_insert_with(|| why.to_string().into());
    }

    pub fn expire(&mut self, at: Option<Time>) {
        self.expires_at = self.expires_at.into_iter().chain(at).min();
    }

    /// Adds the terms of what holds this key, such as its user.
    pub fn inherit(&mut self, outer: &Self) {
        self.ended = self.ended.take().or(outer.ended.clone());
        self.refusal = self.refusal.take().or(outer.refusal.clone());
        outer.hosts.iter().for_each(|hosts| self.add_hosts(hosts.clone()));
        self.expire(outer.expires_at);
        outer.options.iter().for_each(|options| self.add_options(options.clone()));
    }

    pub fn limit_to(&mut self, label: &str, value: &str) {
        self.add_hosts(Hosts { label: label.into(), identity: Digest::of(label).then(value) });
    }

    fn add_hosts(&mut self, other: Hosts) {
        let both = |own: Hosts| Hosts { identity: own.identity.then(other.identity.0), ..own };
        self.hosts = self.hosts.take().map(both).or(Some(other));
    }

    fn add_options(&mut self, more: Rc<str>) {
        if self.options.as_deref().map_or(0, str::len) + more.len() > limits::OPTIONS {
            return self
                .refuse(format!("the options are over {} bytes; shorten them", limits::OPTIONS));
        }
        self.options = self.options.take().map(|own| format!("{own},{more}").into()).or(Some(more));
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
        let joined =
            || Vec::from_iter(values.iter().map(|value| value.as_deref().unwrap_or("?"))).join(",");
        let is_understood = match (meaning, &values[..]) {
            (Meaning::Hosts, [Some(all)]) if ["*", "all"].contains(&&*all.to_lowercase()) => true,
            (Meaning::Hosts, _) => {
                self.limit_to(&format!("`{name:.64}`"), &joined());
                true
            }
            (Meaning::Options, _) if values.iter().all(Option::is_some) => {
                (!values.is_empty()).then(|| self.add_options(joined().into()));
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

    /// Returns whether the value is dealt with.
    fn read_value(
        &mut self,
        report: &Report<'_>,
        (name, meaning): (&str, Meaning),
        value: &str,
    ) -> bool {
        let said = format!("`{name:.64}` is {value:.64}");
        let date = dates::of_field(name, value);
        match (meaning, &*fold(value), flag(value)) {
            (
                Meaning::State,
                "present" | "active" | "enabled" | "current" | "employed" | "auth"
                | "authandsigning",
                _,
            ) => {}
            (Meaning::State, "signing", _) => self.end("the key is for signing only"),
            (Meaning::State, _, Some(true)) => {}
            (Meaning::State, _, is_on) if is_on.is_some() || says_gone(value) => self.end(said),
            (Meaning::State, ..) => self.refuse(format!(
                "{said}, which may or may not end access; write `active` or `left` there"
            )),
            (Meaning::EndsIf(ending), _, Some(is_on)) if is_on == ending => self.end(said),
            (Meaning::EndsIf(_), _, Some(_)) => {}
            (Meaning::EndsIf(true), ..) if date.is_ok() => self.expire(date.unwrap_or_default()),
            (Meaning::EndsIf(_), ..) => self.refuse(format!(
                "{said}, which may or may not end access; write `yes` or `no` there"
            )),
            (Meaning::Start, ..) => return date.is_ok_and(|at| at <= Some(report.now)),
            (Meaning::Expiry, ..) => match date {
                Ok(at) => self.expire(at),
                Err(cause) => self.refuse(format!("`{name:.64}` {cause}")),
            },
            _ => {
                let program = value.rsplit('/').next().unwrap_or(value);
                let is_none = ["nologin", "false"].contains(&program);
                let is_restricted =
                    ["git-shell", "sftp-server", "rssh", "scponly", "rbash"].contains(&program);
                self.odd_shell = (is_none || is_restricted).then_some((said, is_none));
            }
        }
        true
    }
}
