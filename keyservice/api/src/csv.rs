//! CSV, as the command line prints it and the console offers it for download.

use indexmap::IndexMap;
use keylist::printable;
use serde_json::Value;

/// Writes objects with a column for each field of the first.
pub fn write(objects: &[impl serde::Serialize]) -> anyhow::Result<Vec<u8>> {
    let cell = |value: Option<&Value>| {
        let text = printable(&value.and_then(one_line).unwrap_or_default()).into_owned();
        // Prefix `'` to a cell that a spreadsheet would otherwise run as a formula.
        if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut header = Vec::new();
    for object in objects {
        let fields: IndexMap<String, Value> =
            serde_json::from_str(&serde_json::to_string(object)?)?;
        if header.is_empty() {
            header.extend(fields.keys().cloned());
            writer.write_record(&header)?;
        }
        writer.write_record(header.iter().map(|name| cell(fields.get(name))))?;
    }
    Ok(writer.into_inner()?)
}

/// Formats a value on one line. Returns `None` for null, or an empty array or object.
pub fn one_line(value: &Value) -> Option<String> {
    let (parts, between): (Vec<_>, _) = match value {
        Value::Null => return None,
        Value::String(text) => return Some(text.clone()),
        Value::Array(items) => (items.iter().filter_map(one_line).collect(), ", "),
        Value::Object(fields) => {
            let field = |(name, value)| Some(format!("{name}={}", one_line(value)?));
            (fields.iter().filter_map(field).collect(), " ")
        }
        other => return Some(other.to_string()),
    };
    (!parts.is_empty()).then(|| parts.join(between))
}
