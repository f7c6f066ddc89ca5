//! The documents in which the service declares what it does of SCIM.

use keyvouch_api::limits;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::scim::query::list_response;
use keyvouch_core::scim::values::{GROUP, USER};
use serde_json::{Value, json};

use crate::app::App;

/// Lists the documents, or picks the one with this id.
pub fn find(documents: Vec<Value>, id: Option<&str>) -> Result<Value> {
    let Some(id) = id else { return Ok(list_response(documents.len() as u64, 1, documents)) };
    let found = documents.into_iter().find(|document| document["id"] == id);
    found.ok_or_else(|| Error::new(Code::NotFound, format!("`{id:.100}` is not declared")))
}

fn document(app: &App, kind: &str, path: &str, mut fields: Value) -> Value {
    fields["schemas"] = json!([format!("urn:ietf:params:scim:schemas:core:2.0:{kind}")]);
    fields["meta"] = json!({ "resourceType": kind, "location": app.scim_url(path) });
    fields
}

pub fn features(app: &App) -> Value {
    let scheme = json!({ "type": "oauthbearertoken", "name": "Bearer token", "description": "A token of the role provisioner" });
    let features = json!({
        "patch": { "supported": true },
        "filter": { "supported": true, "maxResults": limits::PAGE },
        "bulk": { "supported": false, "maxOperations": 0, "maxPayloadSize": 0 },
        "changePassword": { "supported": false },
        "sort": { "supported": false },
        "etag": { "supported": false },
        "authenticationSchemes": [scheme],
    });
    document(app, "ServiceProviderConfig", "ServiceProviderConfig", features)
}

pub fn resource_types(app: &App) -> Vec<Value> {
    let declare = |(name, schema)| {
        let fields =
            json!({ "id": name, "name": name, "endpoint": format!("/{name}s"), "schema": schema });
        document(app, "ResourceType", &format!("ResourceTypes/{name}"), fields)
    };
    [("User", USER), ("Group", GROUP)].map(declare).into()
}

/// An optional string, unless `differences` says otherwise.
fn attribute(name: &str, differences: Value) -> Value {
    let mut attribute = json!({
        "name": name, "type": "string", "multiValued": false, "required": false, "caseExact": false,
        "mutability": "readWrite", "returned": "default", "uniqueness": "none",
    });
    for (name, value) in differences.as_object().into_iter().flatten() {
        attribute[name] = value.clone();
    }
    attribute
}

pub fn schemas(app: &App) -> Vec<Value> {
    let text = |name| attribute(name, Value::Null);
    let flag = |name| attribute(name, json!({ "type": "boolean" }));
    let unique = |name| attribute(name, json!({ "required": true, "uniqueness": "server" }));
    let complex = |name, is_list: bool, parts: &[Value]| {
        attribute(
            name,
            json!({ "type": "complex", "multiValued": is_list, "subAttributes": parts }),
        )
    };
    let user = vec![
        unique("userName"),
        flag("active"),
        text("displayName"),
        complex("name", false, &["formatted", "givenName", "familyName"].map(text)),
        complex("emails", true, &[text("value"), text("type"), flag("primary")]),
    ];
    let member = [
        attribute("value", json!({ "mutability": "immutable", "caseExact": true })),
        attribute(
            "$ref",
            json!({ "mutability": "immutable", "type": "reference", "referenceTypes": ["User"] }),
        ),
        attribute("type", json!({ "mutability": "immutable", "canonicalValues": ["User"] })),
        attribute("display", json!({ "mutability": "readOnly" })),
    ];
    let group = vec![unique("displayName"), complex("members", true, &member)];
    let declare = |(id, name, attributes): (_, _, Vec<Value>)| {
        document(
            app,
            "Schema",
            &format!("Schemas/{id}"),
            json!({ "id": id, "name": name, "attributes": attributes }),
        )
    };
    [(USER, "User", user), (GROUP, "Group", group)].map(declare).into()
}
