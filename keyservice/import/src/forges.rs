//! A key as GitHub's and GitLab's APIs list it.

use crate::document::{expiry, keys};
use crate::found::{Reader, Terms};
use crate::tree::Node;

pub fn read(reader: &mut Reader<'_>, item: &Node) {
    if item.text_at(&["usage_type"]) == Some("signing") {
        return reader.skip(item.line, "the key is for signing only");
    }
    let terms = match expiry(item, "expires_at") {
        Ok(expires_at) => Terms { expires_at, title: item.text_at(&["title"]), ..Terms::default() },
        Err(error) => return reader.error(item.line, error),
    };
    match item.at(&["key"]) {
        Some(key) => keys(reader, key, &terms),
        None => reader.error(item.line, "the item has no `key`; download the list of keys again"),
    }
}
