//! Parses JSON and YAML into one kind of tree, in which each value has its line number.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use keyvouch_api::limits::{IMPORT_DEPTH, IMPORT_VALUES};
use serde::de;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use crate::text::{NO_BREAK_SPACES, TEMPLATE, has_key};
use crate::unreadable::Unreadable;

pub struct Element {
    pub line: usize,
    /// Whether each line of the string is on its own line of the file, as in a YAML block scalar.
    pub is_block: bool,
    pub value: Value,
}

pub enum Value {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Element>),
    Map(Vec<Field>),
}

pub struct Field {
    pub name: String,
    pub element: Element,
    /// Whether the name comes again. The tools that read such files take the last value.
    pub is_replaced: bool,
}

impl Value {
    pub fn map(fields: Vec<(String, Element)>) -> Self {
        let mut later = HashSet::new();
        let mut replaced = Vec::from_iter(fields.iter().rev().map(|(name, _)| !later.insert(name)));
        let field =
            |(name, element)| Field { name, element, is_replaced: replaced.pop() == Some(true) };
        Self::Map(fields.into_iter().map(field).collect())
    }
}

impl Element {
    /// The value at this path of field names, unless it is null.
    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        let found = path
            .iter()
            .try_fold(self, |element, name| Some(element.fields().find(|(own, _)| own == name)?.1));
        found.filter(|element| !matches!(element.value, Value::Null))
    }

    /// The value of the first of these fields that is present.
    pub fn any(&self, names: &[&str]) -> Option<&Self> {
        names.iter().find_map(|name| self.at(&[name]))
    }

    /// A map's fields, in the file's order. Any other value has none.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Self)> + Clone {
        let fields = if let Value::Map(fields) = &self.value { &fields[..] } else { &[] };
        fields.iter().filter(|field| !field.is_replaced).map(|field| (&*field.name, &field.element))
    }

    pub fn into_fields(self) -> impl Iterator<Item = (String, Self)> {
        let fields = if let Value::Map(fields) = self.value { fields } else { Vec::new() };
        fields.into_iter().map(|field| (field.name, field.element))
    }

    /// Text, a number or a flag, as text.
    pub fn scalar(&self) -> Option<Cow<'_, str>> {
        match &self.value {
            Value::Text(text) => Some(text.into()),
            Value::Bool(value) => Some(value.to_string().into()),
            Value::Number(number) => Some(number.to_string().into()),
            _ => None,
        }
    }

    pub fn holds_key(&self) -> bool {
        match &self.value {
            Value::Text(text) => has_key(text),
            Value::List(items) => items.iter().any(Self::holds_key),
            Value::Map(fields) => {
                fields.iter().any(|field| has_key(&field.name) || field.element.holds_key())
            }
            _ => false,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        self.at(path)?.text()
    }

    /// A list's items. Any other value is treated as a list of one item.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    pub fn items_at(&self, path: &[&str]) -> &[Self] {
        self.at(path).map_or(&[], Self::items)
    }

    /// The lines of a string value, each with its line number in the file.
    pub fn lines(&self) -> Option<impl Iterator<Item = (usize, &str)>> {
        let numbers = (0..).map(|index| self.line + index * usize::from(self.is_block));
        Some(numbers.zip(self.text()?.lines()))
    }

    /// Deserializes this value into one of keyvouch's own types.
    pub fn parse<T: de::DeserializeOwned>(&self) -> Result<T, String> {
        serde_path_to_error::deserialize(self.json()).map_err(|error| {
            // serde's error quotes the bad value, which could be a private key.
            let cause = error.to_string();
            keylist::refuse_private_key(&cause).err().map_or(format!("{cause:.300}"), |e| e.0)
        })
    }

    pub fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Number(number) if number.fract() == 0.0 => (*number as i64).into(),
            Value::Number(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::json).collect(),
            Value::Map(_) => self.fields().map(|(name, element)| (name, element.json())).collect(),
        }
    }
}

fn over_a_limit(line: usize) -> Unreadable {
    let cause = format!(
        "the document nests over {IMPORT_DEPTH} deep, has too many values, or its aliases expand \
         too far; give just the part that holds the keys"
    );
    Unreadable::at(line, cause)
}

/// Parses any number of concatenated documents, such as the saved pages of an API listing.
pub fn json(text: &str) -> Result<Vec<Element>, Unreadable> {
    // Every value but a document comes after one of these.
    if text.bytes().filter(|byte| b",[{".contains(byte)).count() > IMPORT_VALUES {
        return Err(over_a_limit(0));
    }
    let source =
        JsonSource { text, newlines: text.match_indices('\n').map(|(at, _)| at).collect() };
    let documents = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let read = |(index, raw): (usize, serde_json::Result<_>)| match raw {
        _ if index == IMPORT_VALUES => Err(over_a_limit(0)),
        Ok(raw) => source.element(raw, 0),
        Err(error) => Err(not_json(error.line(), &error)),
    };
    documents.enumerate().map(read).collect()
}

fn not_json(line: usize, error: &serde_json::Error) -> Unreadable {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    Unreadable::at(line, format!("the JSON is truncated or damaged ({cause}); fix it"))
}

struct JsonSource<'a> {
    text: &'a str,
    /// The offset of each newline in `text`.
    newlines: Vec<usize>,
}

impl JsonSource<'_> {
    /// Converts `raw` to a tree. It must be a slice of `self.text`: its address gives its line.
    fn element(&self, raw: &RawValue, depth: usize) -> Result<Element, Unreadable> {
        let raw = raw.get();
        let offset = raw.as_ptr().addr() - self.text.as_ptr().addr();
        let line = self.newlines.partition_point(|&at| at < offset) + 1;
        if depth > IMPORT_DEPTH {
            return Err(over_a_limit(line));
        }
        let damaged = |error| not_json(line, &error);
        let value = if raw.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(raw).map_err(damaged)?;
            let items = items.into_iter().map(|item| self.element(item, depth + 1));
            Value::List(items.collect::<Result<_, _>>()?)
        } else if raw.starts_with('{') {
            let Pairs::<&RawValue>(fields) = serde_json::from_str(raw).map_err(damaged)?;
            let fields =
                fields.into_iter().map(|(name, raw)| Ok((name, self.element(raw, depth + 1)?)));
            Value::map(fields.collect::<Result<_, _>>()?)
        } else {
            serde_json::from_str(raw).map_err(damaged)?
        };
        Ok(Element { line, is_block: false, value })
    }
}

/// Undoes what copying and templates do to YAML. Every line keeps its number.
fn as_plain_yaml(text: &str) -> Result<Cow<'_, str>, Unreadable> {
    if let Some(index) = text.lines().position(|line| line.trim_start().starts_with("{%")) {
        let cause =
            "this is a Jinja template, whose conditions may leave keys out; give the rendered file";
        return Err(Unreadable::at(index + 1, cause));
    }
    if !text.contains(NO_BREAK_SPACES) && !text.contains("{{") {
        return Ok(text.into());
    }
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let line = with_plain_spaces(line);
        let mut rest = &*line;
        while let Some((before, inside)) = rest.split_once("{{")
            && let Some((_, after)) =
                inside.split_once("}}").filter(|(expression, _)| !has_key(expression))
        {
            plain.extend([before, TEMPLATE]);
            rest = after;
        }
        plain.push_str(rest);
    }
    Ok(plain.into())
}

pub fn with_plain_spaces(line: &str) -> String {
    // What is in quotes may be an option, which must stay as it is.
    let (start, quoted) = line.split_at(line.find('"').unwrap_or(line.len()));
    start.replace(NO_BREAK_SPACES, " ") + quoted
}

/// Parses another program's YAML, which may be a template.
pub fn yaml(text: &str) -> Result<Vec<Element>, Unreadable> {
    exact_yaml(&as_plain_yaml(text)?)
}

pub fn exact_yaml(text: &str) -> Result<Vec<Element>, Unreadable> {
    // Limit alias expansion. A document without aliases has fewer values than bytes, so it fits.
    let values = (text.len() + 100_000).min(IMPORT_VALUES);
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = IMPORT_DEPTH;
    budget.max_nodes = values;
    budget.max_events = 2 * values;
    budget.max_documents = values;
    budget.max_total_scalar_bytes = text.len() + (32 << 20);
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    // Keep `no` a string, as it may be an account name.
    options.strict_booleans = true;
    options.ignore_binary_tag_for_string = true;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
    // A snippet in an error message could show a secret.
    options.with_snippet = false;
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map_or(0, |location| location.line() as usize);
        let cause = error.to_string();
        if error.budget_breach().is_some() || cause.contains("budget") || cause.contains("limit") {
            return over_a_limit(line);
        }
        let cause = cause.split(" at line ").next().unwrap_or_default();
        Unreadable::at(line, format!("the YAML is damaged ({cause:.200}); fix it"))
    })
}

impl<'de> Deserialize<'de> for Element {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::<Value>::deserialize(from)?;
        Ok(Self { line: defined.line() as usize, is_block: true, value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Text(String::from_utf8_lossy(bytes).into_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Deserialize::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Value, A::Error> {
        de::Visitor::visit_map(Pairs(Vec::new()), fields).map(|Pairs(fields)| Value::map(fields))
    }
}

/// A map's fields in their order, repeated ones too. An empty one is its own visitor.
struct Pairs<T>(Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Pairs<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Pairs<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
