//! Reading SCIM's JSON, in which names have no case and providers bend the types.

use std::fmt::Display;
use std::str::FromStr;

use serde_json::{Map, Value};

use crate::error::{Error, Result};

pub type Object = Map<String, Value>;

pub const USER: &str = "urn:ietf:params:scim:schemas:core:2.0:User";
pub const GROUP: &str = "urn:ietf:params:scim:schemas:core:2.0:Group";

/// The `scimType` of a refusal, which an [`Error`] carries as its field.
pub const INVALID_FILTER: &str = "invalidFilter";
pub const INVALID_PATH: &str = "invalidPath";
pub const INVALID_SYNTAX: &str = "invalidSyntax";
pub const INVALID_VALUE: &str = "invalidValue";
pub const MUTABILITY: &str = "mutability";
pub const NO_TARGET: &str = "noTarget";
pub const REFUSALS: [&str; 6] =
    [INVALID_FILTER, INVALID_PATH, INVALID_SYNTAX, INVALID_VALUE, MUTABILITY, NO_TARGET];

/// The object's own spelling of `name`, or else `name`.
pub fn key_in(object: &Object, name: &str) -> String {
    object.keys().find(|key| key.eq_ignore_ascii_case(name)).map_or(name, String::as_str).into()
}

/// Null counts as absent.
pub fn get<'a>(object: &'a Object, name: &str) -> Option<&'a Value> {
    object.get(&key_in(object, name)).filter(|value| !value.is_null())
}

/// Reads a single value. Entra has sent booleans as text, and single values as `[{"value": ...}]`.
pub fn scalar<T: FromStr<Err: Display>>(name: &str, value: &Value) -> Result<T> {
    let invalid = |cause: &dyn Display| Error::invalid(INVALID_VALUE, format!("{name} {cause}"));
    match value {
        Value::String(text) => text.parse().map_err(|error| invalid(&error)),
        Value::Bool(_) | Value::Number(_) => scalar(name, &value.to_string().into()),
        Value::Array(items) if items.len() == 1 => scalar(name, &items[0]),
        Value::Object(object) => scalar(name, get(object, "value").unwrap_or(&Value::Null)),
        _ => Err(invalid(&"must be a single value")),
    }
}

pub fn optional<T: FromStr<Err: Display>>(object: &Object, name: &str) -> Result<Option<T>> {
    get(object, name).map(|value| scalar(name, value)).transpose()
}

pub fn required<T: FromStr<Err: Display>>(object: &Object, name: &str) -> Result<T> {
    optional(object, name)?
        .ok_or_else(|| Error::invalid(INVALID_VALUE, format!("{name} is missing")))
}

/// A boolean in any letter case.
pub struct Flag(pub bool);

impl FromStr for Flag {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_lowercase().parse().map(Self).map_err(|_| "must be true or false")
    }
}

/// The items of an array, or else the value alone.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        single => std::slice::from_ref(single),
    }
}
