//! Reads a key from GitHub's or GitLab's API.

use crate::document::{expiry, keys};
use crate::found::{KeyMetadata, Reader};
use crate::tree::Node;

pub fn read(reader: &mut Reader<'_>, item: &Node) {
    if item.text_at(&["usage_type"]) == Some("signing") {
        return reader.skip(item.line, "the key is for signing only");
    }
    let info = match expiry(item, "expires_at") {
        Ok(expires_at) => {
            KeyMetadata { expires_at, title: item.text_at(&["title"]), ..KeyMetadata::default() }
        }
        Err(error) => return reader.error(item.line, error),
    };
    match item.at(&["key"]) {
        Some(key) => keys(reader, key, &info),
        None => reader.error(item.line, "the item has no `key`; download the list of keys again"),
    }
}
