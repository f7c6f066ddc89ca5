//! Finds the key that an argument means, with the service's help if need be.

use anyhow::{Result, bail};
use keylist::Fingerprint;
use keyvouch_api::search::{Found, Search};
use keyvouch_import::named_key::NamedKey;

use crate::key_file::named;
use crate::session::Session;

/// Like [`named`], but the service is asked about anything else: it may be a comment or a grant's id.
pub fn find(session: &Session, argument: &str, to_take_away: bool) -> Result<NamedKey> {
    if let Some(key) = named(argument)? {
        return Ok(key);
    }
    let search = Search { q: argument.parse().ok() };
    let found: Found =
        session.client().and_then(|it| it.query(&["search"], &search)).unwrap_or_default();
    if let Some(key) = found.key(argument, to_take_away)? {
        return Ok(key.into());
    }
    let is_named = |person: &&keylist::PersonName| {
        person.as_str().to_lowercase().starts_with(&argument.to_lowercase())
    };
    let hint = match found.people.iter().find(is_named) {
        Some(person) => format!("for the person {person}, use --person"),
        None => "give a public key or its file, a fingerprint, or a log line with one".into(),
    };
    bail!("`{argument:.200}` is no file, and names no key; {hint}")
}

/// The fingerprint of a key to filter by, if one is given.
pub fn filter(session: &Session, argument: Option<String>) -> Result<Option<Fingerprint>> {
    argument.map(|argument| Ok(find(session, &argument, false)?.fingerprint)).transpose()
}
