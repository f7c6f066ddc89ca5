//! The YAML files of `keyvouch plan` and `apply`: merging them into one configuration, and writing one.
//!
//! These files are ours, so they are read strictly. A slip must never make a grant wider.

use std::collections::HashMap;
use std::fmt::Write;

use keyvouch_api::config::{
    BotConfig, Check, ClusterConfig, Config, GroupConfig, PersonConfig, RoleConfig, fields,
};
use keyvouch_api::grants::AddGrant;
use keyvouch_api::keys::AddKey;
use keyvouch_api::limits::IMPORT_ERRORS;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::text::{decode, ensure_decoded};
use crate::tree::{self, Element, Value};
use crate::unreadable::Unreadable;

/// Collects files. Each error starts with a file's name and a line.
#[derive(Default)]
pub struct Reader {
    merged: Json,
    places: Places,
    errors: Vec<String>,
    /// Whether some of the present file is not UTF-8.
    is_damaged: bool,
}

/// Where each path of a configuration, such as `people.ann.keys[0]`, was written.
#[derive(Default)]
pub struct Places {
    files: Vec<String>,
    lines: HashMap<String, (usize, usize)>,
}

impl Places {
    /// The file and line of the path, or else of the nearest thing that holds it.
    pub fn find(&self, mut path: &str) -> Option<String> {
        loop {
            if let Some((file, line)) = self.lines.get(path) {
                return Some(format!("{}:{line}", self.files[*file]));
            }
            path = &path[..path.rfind(['.', '['])?];
        }
    }

    pub fn describe(&self, path: &str, text: &str) -> String {
        let place = self.find(path).map(|place| place + ": ").unwrap_or_default();
        if path.is_empty() { place + text } else { format!("{place}{path}: {text}") }
    }
}

/// What several files may do with the same path, and what it means if it has no value.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// A map to which each file may add.
    SharedMap,
    SharedList,
    Map,
    List,
    Other,
}

fn shape(names: &[&str]) -> Shape {
    match names {
        [] | ["people" | "groups" | "bots" | "clusters"] | ["clusters", _] => Shape::SharedMap,
        ["roles" | "checks"] | ["clusters", _, "grants" | "keys"] => Shape::SharedList,
        ["people" | "groups" | "bots", _] | ["clusters", _, "ssh"] => Shape::Map,
        ["people", _, "keys"] | ["groups", _, "members"] => Shape::List,
        _ => Shape::Other,
    }
}

fn child(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

impl Reader {
    pub fn add(&mut self, name: &str, bytes: &[u8]) {
        self.places.files.push(name.into());
        let parse = |text: String| {
            keylist::refuse_private_key(&text).map_err(|error| Unreadable::at(0, error))?;
            self.is_damaged = text.contains(char::REPLACEMENT_CHARACTER);
            tree::exact_yaml(&String::from_iter(
                text.split_inclusive('\n').map(tree::with_plain_spaces),
            ))
        };
        match decode(bytes).and_then(parse) {
            Ok(documents) => {
                let mut merged = self.merged.take();
                documents.iter().for_each(|document| self.merge(&mut merged, document, "", &[]));
                self.merged = merged;
            }
            Err(Unreadable { line, cause }) => self.refuse(line, "", &cause),
        }
    }

    pub fn refuse_file(&mut self, name: &str, Unreadable { line, cause }: Unreadable) {
        self.places.files.push(name.into());
        self.refuse(line, "", &cause);
    }

    fn refuse(&mut self, line: usize, path: &str, cause: &str) {
        let file = self.places.files.last().map_or("", String::as_str);
        let line = if line == 0 { String::new() } else { format!(":{line}") };
        let path = if path.is_empty() { String::new() } else { format!("{path:.200}: ") };
        if self.errors.len() < IMPORT_ERRORS {
            self.errors.push(format!("{file}{line}: {path}{cause}"));
        }
    }

    /// Puts `element` in `into`, which is null unless an earlier file has the same path.
    fn merge(&mut self, into: &mut Json, element: &Element, path: &str, names: &[&str]) {
        let shape = shape(names);
        let is_shared = matches!(shape, Shape::SharedMap | Shape::SharedList);
        if !into.is_null() && !is_shared {
            let first = self.places.find(path).unwrap_or_default();
            return self.refuse(element.line, path, &format!("this is also at {first}; keep one"));
        }
        self.places.lines.entry(path.into()).or_insert((self.places.files.len() - 1, element.line));
        match (&element.value, shape) {
            (Value::Map(_) | Value::Null, Shape::SharedMap | Shape::Map)
            | (Value::Map(_), Shape::Other) => {
                let mut map = if let Json::Object(map) = into.take() { map } else { Map::new() };
                let fields =
                    if let Value::Map(fields) = &element.value { &fields[..] } else { &[] };
                for field in fields {
                    let path = child(path, &field.name);
                    if field.is_replaced {
                        self.refuse(
                            field.element.line,
                            &path,
                            "this is given again further down; keep one",
                        );
                        continue;
                    }
                    self.check_decoded(field.element.line, &path, &field.name);
                    let slot = map.entry(field.name.as_str()).or_insert(Json::Null);
                    self.merge(slot, &field.element, &path, &[names, &[&field.name]].concat());
                }
                *into = map.into();
            }
            (Value::List(_) | Value::Null, Shape::SharedList | Shape::List)
            | (Value::List(_), Shape::Other) => {
                let mut list = if let Json::Array(list) = into.take() { list } else { Vec::new() };
                for item in if let Value::List(items) = &element.value { &items[..] } else { &[] } {
                    let mut slot = Json::Null;
                    self.merge(
                        &mut slot,
                        item,
                        &format!("{path}[{}]", list.len()),
                        &[names, &["", ""]].concat(),
                    );
                    list.push(slot);
                }
                *into = list.into();
            }
            (_, Shape::SharedMap | Shape::Map) => self.refuse(
                element.line,
                path,
                "this must be a map, with `NAME:` before each entry",
            ),
            (_, Shape::SharedList | Shape::List) => self.refuse(
                element.line,
                path,
                "this must be a list, with `- ` before each entry or `[...]` round them",
            ),
            (Value::Null, Shape::Other) => {
                let is_cut =
                    names.last().is_some_and(|name| name.contains('=') || name.contains(' '));
                let fix = if is_cut {
                    "within `{...}`, put a value that has a comma in quotes"
                } else {
                    "give one, or remove it"
                };
                self.refuse(element.line, path, &format!("this has no value; {fix}"));
            }
            (_, Shape::Other) => {
                self.check_decoded(element.line, path, element.text().unwrap_or_default());
                *into = element.json();
            }
        }
    }

    fn check_decoded(&mut self, line: usize, path: &str, text: &str) {
        if let Some(error) = ensure_decoded("this", text).err().filter(|_| self.is_damaged) {
            self.refuse(line, path, &error.0);
        }
    }

    pub fn finish(mut self) -> Result<(Config, Places), Vec<String>> {
        let merged = if self.merged.is_null() { Map::new().into() } else { self.merged.take() };
        if !self.errors.is_empty() {
            return Err(self.errors);
        }
        if let Ok(config) = serde::Deserialize::deserialize(&merged) {
            return Ok((config, self.places));
        }
        // Entry by entry, so that one run shows many errors.
        self.check_each::<PersonConfig>(&merged["people"], "people");
        self.check_each::<GroupConfig>(&merged["groups"], "groups");
        self.check_each::<BotConfig>(&merged["bots"], "bots");
        self.check_each::<RoleConfig>(&merged["roles"], "roles");
        self.check_each::<Check>(&merged["checks"], "checks");
        for (name, cluster) in merged["clusters"].as_object().into_iter().flatten() {
            let before = self.errors.len();
            self.check_each::<AddGrant>(&cluster["grants"], &format!("clusters.{name}.grants"));
            self.check_each::<AddKey>(&cluster["keys"], &format!("clusters.{name}.keys"));
            if self.errors.len() == before {
                self.check::<ClusterConfig>(cluster, &format!("clusters.{name}"));
            }
        }
        if self.errors.is_empty() {
            self.check::<Config>(&merged, "");
        }
        Err(self.errors)
    }

    fn check_each<T: DeserializeOwned>(&mut self, entries: &Json, path: &str) {
        for (name, entry) in entries.as_object().into_iter().flatten() {
            self.check::<T>(entry, &child(path, name));
        }
        for (index, entry) in entries.as_array().into_iter().flatten().enumerate() {
            self.check::<T>(entry, &format!("{path}[{index}]"));
        }
    }

    fn check<T: DeserializeOwned>(&mut self, entry: &Json, path: &str) {
        let Err(error) = serde_path_to_error::deserialize::<_, T>(entry) else { return };
        let inner = error.path().to_string();
        let path = if inner == "." { path.into() } else { child(path, &inner) };
        let cause = error.inner().to_string().replace(" `ttl`,", "");
        let fix = match cause.rsplit(", expected ").next() {
            Some("a string") if path.ends_with(".nodes") => "; write, say, `role=web`",
            Some("a string") => "; put it in quotes",
            Some("a boolean") => "; write true or false",
            _ => "",
        };
        if self.errors.len() < IMPORT_ERRORS {
            self.errors.push(self.places.describe(&path, &format!("{cause:.400}{fix}")));
        }
    }
}

/// Splits a configuration into files, and returns each one's relative path and YAML.
pub fn write(config: &Config) -> Vec<(String, String)> {
    let mut files = Vec::new();
    let mut add = |path: String, section: &str, value: Json| {
        let mut text = String::new();
        write_map(&mut text, &Map::from_iter([(section.into(), value)]), 0);
        files.push((path, text));
    };
    for (section, value) in fields(config) {
        match value {
            Json::Object(clusters) if section == "clusters" => {
                for (name, cluster) in clusters {
                    add(
                        format!("clusters/{name}.yaml"),
                        &section,
                        Map::from_iter([(name, cluster)]).into(),
                    );
                }
            }
            value if is_empty(&value) => {}
            value => add(format!("{section}.yaml"), &section, value),
        }
    }
    files
}

fn is_empty(value: &Json) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// Whose an entry is comes first, and its lists come last.
pub fn in_reading_order(map: &Map<String, Json>) -> Vec<(&String, &Json)> {
    const FIRST: [&str; 7] =
        ["role", "person", "group", "bot", "public_key", "account", "own_account"];
    let mut entries = Vec::from_iter(map);
    entries.sort_by_key(|(name, value)| match value {
        Json::Object(_) => FIRST.len() + 1,
        Json::Array(_) => FIRST.len() + 2,
        _ => FIRST.iter().position(|first| first == name).unwrap_or(FIRST.len()),
    });
    entries
}

fn write_map(text: &mut String, map: &Map<String, Json>, depth: usize) {
    let indent = "  ".repeat(depth);
    for (name, value) in in_reading_order(map) {
        let _ = write!(text, "{indent}{}:", scalar(name));
        match value {
            Json::Object(inner) if !inner.is_empty() => {
                text.push('\n');
                write_map(text, inner, depth + 1);
            }
            Json::Array(items) if !items.is_empty() => {
                text.push('\n');
                items
                    .iter()
                    .for_each(|item| _ = writeln!(text, "{indent}  - {}", on_one_line(item)));
            }
            _ => _ = writeln!(text, " {}", on_one_line(value)),
        }
    }
}

/// A value in YAML's flow style.
pub fn on_one_line(value: &Json) -> String {
    match value {
        Json::String(text) => scalar(text),
        Json::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(on_one_line)).join(", "))
        }
        Json::Object(map) => {
            let entry = |(name, value): (&String, &Json)| {
                format!("{}: {}", scalar(name), on_one_line(value))
            };
            format!(
                "{{{}}}",
                Vec::from_iter(in_reading_order(map).into_iter().map(entry)).join(", ")
            )
        }
        other => other.to_string(),
    }
}

/// Quotes all text but a plain word. No YAML writer knows which characters [`Reader`] tidies away.
fn scalar(text: &str) -> String {
    const RESERVED: [&str; 12] =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "infinity", "nan"];
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@=/".contains(c))
        && !RESERVED.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_word || text.parse::<keylist::Span>().is_ok() && text != "0" {
        return text.into();
    }
    let escape = |c: char| match c {
        ' '..='~' => c.to_string(),
        _ if c.is_alphanumeric() => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    Json::from(text).to_string().chars().map(escape).collect()
}
