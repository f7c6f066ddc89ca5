//! The JSON Schema of a configuration's files, from the same types as the OpenAPI document.

use keyvouch_api::config::Config;
use serde_json::{Map, Value, json};
use utoipa::{PartialSchema, ToSchema};

/// Fields of the REST API that a file may not have.
const NOT_IN_FILES: [&str; 2] = ["ttl", "client_secret"];
/// The maps and lists that may be left empty in a file, as `ann:` is.
const MAY_BE_EMPTY: [&str; 4] = ["PersonConfig", "GroupConfig", "BotConfig", "ClusterConfig"];

pub fn of_files() -> Value {
    let mut named = Vec::new();
    Config::schemas(&mut named);
    let mut definitions =
        Map::from_iter(named.into_iter().map(|(name, schema)| (name, json!(schema))));
    for name in MAY_BE_EMPTY {
        definitions[name]["type"] = json!(["object", "null"]);
    }
    let mut schema = json!(Config::schema());
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "keyvouch configuration".into();
    schema["$defs"] = definitions.into();
    adapt(&mut schema);
    schema
}

fn adapt(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(adapt),
        Value::Object(fields) => {
            if let Some(Value::Object(properties)) = fields.get_mut("properties") {
                properties.retain(|name, _| !NOT_IN_FILES.contains(&name.as_str()));
            }
            if let Some(Value::String(target)) = fields.get_mut("$ref") {
                *target = target.replace("#/components/schemas/", "#/$defs/");
            }
            fields.values_mut().for_each(adapt);
        }
        _ => {}
    }
}
