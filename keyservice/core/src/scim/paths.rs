//! Attribute paths and filters. The only comparison is `eq`, and the only conjunction `and`.

use serde_json::Value;

use super::values::{GROUP, INVALID_FILTER, INVALID_PATH, USER, get};
use crate::error::{Error, Result};

/// Attributes, each with the value that it must have.
#[derive(Clone, Default)]
pub struct Filter(pub Vec<(String, Value)>);

/// Such as `emails[type eq "work"].value`.
#[derive(Clone)]
pub struct Path {
    /// The URN of the extension that holds the attribute.
    pub extension: Option<String>,
    pub attribute: String,
    pub filter: Option<Filter>,
    pub part: Option<String>,
}

pub fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

pub fn without_schema(text: &str) -> &str {
    let of = |schema| strip_prefix(text, schema)?.strip_prefix(':');
    of(USER).or(of(GROUP)).unwrap_or(text)
}

impl Filter {
    const MOST_TERMS: usize = 8;

    pub fn parse(text: &str) -> Result<Self> {
        Self::terms(text).map(Self).ok_or_else(|| {
            Error::invalid(INVALID_FILTER, "the filter is not supported")
                .hint("write ATTRIBUTE eq \"VALUE\", joined by `and`")
        })
    }

    fn terms(mut text: &str) -> Option<Vec<(String, Value)>> {
        let mut terms = Vec::new();
        while terms.len() < Self::MOST_TERMS {
            let (name, rest) = text.trim_start().split_once(' ')?;
            let rest = strip_prefix(rest.trim_start(), "eq ")?;
            let mut values = serde_json::Deserializer::from_str(rest).into_iter();
            let value = values.next()?.ok()?;
            text = rest[values.byte_offset()..].trim();
            // `members[value eq "x"]` means the same as `members.value eq "x"`.
            if name.contains('[') {
                text = text.strip_prefix(']')?.trim_start();
            }
            terms.push((without_schema(name).replace('[', "."), value));
            if text.is_empty() {
                return Some(terms);
            }
            text = strip_prefix(text, "and ")?;
        }
        None
    }

    pub fn matches(&self, item: &Value) -> bool {
        let text =
            |value: &Value| value.as_str().map_or(value.to_string(), Into::into).to_lowercase();
        self.0.iter().all(|(name, wanted)| {
            item.as_object()
                .and_then(|item| get(item, name))
                .is_some_and(|found| text(found) == text(wanted))
        })
    }
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || Error::invalid(INVALID_PATH, format!("`{text:.100}` is not a path"));
        let mut rest = without_schema(text.trim());
        let mut extension = None;
        if strip_prefix(rest, "urn:").is_some() {
            if rest.ends_with(":User") {
                return Ok(Self { extension, attribute: rest.into(), filter: None, part: None });
            }
            let end =
                rest.split('[').next().and_then(|start| start.rfind(':')).ok_or_else(invalid)?;
            (extension, rest) = (Some(rest[..end].into()), &rest[end + 1..]);
        }
        let (attribute, filter, part) = match rest.split_once('[') {
            Some((attribute, rest)) => {
                let (filter, part) = rest.rsplit_once(']').ok_or_else(invalid)?;
                let part = (!part.is_empty()).then(|| part.strip_prefix('.').ok_or_else(invalid));
                (attribute, Some(Filter::parse(filter)?), part.transpose()?)
            }
            None => match rest.split_once('.') {
                Some((attribute, part)) => (attribute, None, Some(part)),
                None => (rest, None, None),
            },
        };
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "$-_".contains(c))
        };
        if !is_name(attribute) || !part.is_none_or(is_name) {
            return Err(invalid());
        }
        Ok(Self { extension, attribute: attribute.into(), filter, part: part.map(Into::into) })
    }

    pub fn names(&self, attribute: &str) -> bool {
        self.extension.is_none() && self.attribute.eq_ignore_ascii_case(attribute)
    }
}
