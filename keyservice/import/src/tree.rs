//! Parses JSON and YAML into one kind of tree, in which each value has its line number.

use std::collections::BTreeMap;
use std::fmt;

use keyvouch_api::limits::{IMPORT_DEPTH, IMPORT_VALUES};
use serde::de;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use crate::found::Unreadable;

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
    Map(BTreeMap<String, Element>),
}

impl Element {
    /// The value at this path of field names, unless it is null.
    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        let found = path.iter().try_fold(self, |element, name| element.fields()?.get(*name));
        found.filter(|element| !matches!(element.value, Value::Null))
    }

    /// The value of the first of these fields that is present.
    pub fn any(&self, names: &[&str]) -> Option<&Self> {
        names.iter().find_map(|name| self.at(&[name]))
    }

    pub fn fields(&self) -> Option<&BTreeMap<String, Self>> {
        if let Value::Map(fields) = &self.value { Some(fields) } else { None }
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

    fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Number(number) if number.fract() == 0.0 => (*number as i64).into(),
            Value::Number(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::json).collect(),
            Value::Map(fields) => {
                fields.iter().map(|(name, element)| (name, element.json())).collect()
            }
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
    if text.matches(',').count() > IMPORT_VALUES {
        return Err(over_a_limit(0));
    }
    let source =
        JsonSource { text, newlines: text.match_indices('\n').map(|(at, _)| at).collect() };
    let documents = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    documents
        .map(|raw| source.element(raw.map_err(|error| not_json(error.line(), &error))?, 0))
        .collect()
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
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(raw).map_err(damaged)?;
            let fields =
                fields.into_iter().map(|(name, raw)| Ok((name, self.element(raw, depth + 1)?)));
            Value::Map(fields.collect::<Result<_, _>>()?)
        } else {
            serde_json::from_str(raw).map_err(damaged)?
        };
        Ok(Element { line, is_block: false, value })
    }
}

pub fn yaml(text: &str) -> Result<Vec<Element>, Unreadable> {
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
        Deserialize::deserialize(de::value::MapAccessDeserializer::new(fields)).map(Value::Map)
    }
}
