//! The operations of a PATCH, and what they do to a JSON document.

use serde_json::Value;

use super::paths::Path;
use super::values::{
    GROUP, INVALID_PATH, INVALID_SYNTAX, INVALID_VALUE, NO_TARGET, Object, USER, get, items,
    key_in, optional,
};
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Add,
    Replace,
    Remove,
}

#[derive(Clone)]
pub struct Operation {
    pub verb: Verb,
    pub path: Path,
    /// Null if the operation has none.
    pub value: Value,
}

/// Reads a PATCH. An operation with no path becomes one for each attribute of its value.
pub fn operations(body: &Object) -> Result<Vec<Operation>> {
    let malformed = |cause| Error::invalid(INVALID_SYNTAX, cause);
    let listed = get(body, "Operations").map_or(&[][..], items);
    if listed.is_empty() {
        return Err(malformed("a PATCH needs Operations"));
    }
    let mut operations = Vec::new();
    for item in listed {
        let item = item.as_object().ok_or_else(|| malformed("an operation must be an object"))?;
        let verb = match optional::<String>(item, "op")?.unwrap_or_default().to_lowercase().as_str()
        {
            "add" => Verb::Add,
            "replace" => Verb::Replace,
            "remove" => Verb::Remove,
            _ => return Err(malformed("op must be add, replace or remove")),
        };
        let path =
            optional::<String>(item, "path")?.filter(|path| !path.is_empty() && !is_schema(path));
        match (path, item.get(&key_in(item, "value"))) {
            (None, _) if verb == Verb::Remove => {
                return Err(Error::invalid(NO_TARGET, "remove needs a path"));
            }
            (Some(_), None) if verb != Verb::Remove => {
                return Err(Error::invalid(INVALID_VALUE, "an operation lacks its value"));
            }
            (Some(path), value) => operations.push(Operation {
                verb,
                path: Path::parse(&path)?,
                value: value.cloned().unwrap_or_default(),
            }),
            (None, Some(Value::Object(attributes))) => operations.extend(each(verb, attributes)?),
            (None, _) => {
                return Err(Error::invalid(
                    INVALID_VALUE,
                    "with no path, the value must be an object",
                ));
            }
        }
    }
    Ok(operations)
}

/// One operation for each of the attributes.
pub fn each(verb: Verb, attributes: &Object) -> Result<Vec<Operation>> {
    let mut operations = Vec::new();
    for (name, value) in attributes {
        match value {
            Value::Object(inner) if is_schema(name) => operations.extend(each(verb, inner)?),
            _ if is_schema(name) => {
                return Err(Error::invalid(INVALID_VALUE, "a schema's value must be an object"));
            }
            _ => {
                operations.push(Operation { verb, path: Path::parse(name)?, value: value.clone() })
            }
        }
    }
    Ok(operations)
}

/// Whether a name stands for the whole resource.
fn is_schema(name: &str) -> bool {
    [USER, GROUP].iter().any(|schema| schema.eq_ignore_ascii_case(name.trim()))
}

impl Operation {
    pub fn apply(&self, mut document: &mut Object) -> Result<()> {
        let Path { extension, attribute, filter, part } = &self.path;
        if let Some(urn) = extension {
            document = inner(document.entry(key_in(document, urn)).or_insert(Value::Null))?;
        }
        if filter.is_none() && part.is_none() {
            self.change(document, attribute);
            return Ok(());
        }
        let target = document.entry(key_in(document, attribute)).or_insert(Value::Null);
        let Some(filter) = filter else { return self.change_item(target) };
        let mut all = items(target).to_vec();
        if self.verb == Verb::Remove && part.is_none() {
            all.retain(|item| !filter.matches(item));
        } else if self.verb != Verb::Remove && !all.iter().any(|item| filter.matches(item)) {
            // Entra sets `emails[type eq "work"].value` whether or not there is such an item.
            all.push(Object::from_iter(filter.0.clone()).into());
        }
        all.iter_mut()
            .filter(|item| filter.matches(item))
            .try_for_each(|item| self.change_item(item))?;
        *target = all.into();
        Ok(())
    }

    fn change_item(&self, item: &mut Value) -> Result<()> {
        match (&self.path.part, &self.value, item) {
            (_, _, Value::Array(all)) => {
                return all.iter_mut().try_for_each(|item| self.change_item(item));
            }
            (Some(part), _, item) => self.change(inner(item)?, part),
            (None, Value::Object(parts), item) => merge(inner(item)?, parts),
            (None, ..) => return Err(Error::invalid(INVALID_VALUE, "the value must be an object")),
        }
        Ok(())
    }

    fn change(&self, object: &mut Object, name: &str) {
        let target = object.entry(key_in(object, name)).or_insert(Value::Null);
        match (self.verb, target, &self.value) {
            // By the RFC this would remove all items, but Entra means only those that it lists.
            (Verb::Remove, Value::Array(all), listed @ (Value::Array(_) | Value::Object(_))) => {
                all.retain(|item| items(listed).iter().all(|other| other["value"] != item["value"]))
            }
            (Verb::Remove, target, _) => *target = Value::Null,
            (Verb::Add, Value::Array(all), new) => {
                all.retain(|item| !items(new).contains(item));
                all.extend_from_slice(items(new));
            }
            (_, Value::Object(old), Value::Object(new)) => merge(old, new),
            (_, target, new) => *target = new.clone(),
        }
    }
}

fn inner(value: &mut Value) -> Result<&mut Object> {
    if value.is_null() {
        *value = Object::new().into();
    }
    value.as_object_mut().ok_or_else(|| Error::invalid(INVALID_PATH, "that attribute has no parts"))
}

fn merge(old: &mut Object, new: &Object) {
    for (name, value) in new {
        old.insert(key_in(old, name), value.clone());
    }
}

/// Drops nulls and whatever is empty, which SCIM counts as absent.
pub fn prune(object: &mut Object) {
    fn is_kept(value: &mut Value) -> bool {
        match value {
            Value::Object(object) => {
                prune(object);
                !object.is_empty()
            }
            Value::Array(all) => {
                all.retain_mut(is_kept);
                !all.is_empty()
            }
            other => !other.is_null(),
        }
    }
    object.retain(|_, value| is_kept(value));
}
