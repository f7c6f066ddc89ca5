//! A request's parameters: those in the path, plus the query of a GET or the form of a POST.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Request};
use axum::http::{Method, Uri};
use keylist::Fingerprint;
use keyvouch_api::{Cursor, Paging};
use keyvouch_core::db::ROWS;
use keyvouch_core::error::{Error, Result};
use url::form_urlencoded;

use crate::app::App;
use crate::extract::{Path, read_body};

/// The size limit of a form, in bytes. It is large enough for a pasted SSH certificate.
const MAX_FORM_SIZE: usize = 128 * 1024;

/// A request's parameters by name. Values are trimmed, and an empty value counts as absent.
#[derive(Clone, Default)]
pub struct Input(BTreeMap<String, String>);

impl Input {
    pub async fn read(app: &App, request: Request) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let Path::<Vec<(String, String)>>(names) =
            Path::from_request_parts(&mut parts, app).await.map_err(|refused| refused.0)?;
        let mut input = match parts.method {
            Method::POST => Self::parse(&read_body(body, MAX_FORM_SIZE).await?),
            _ => Self::of_query(&parts.uri),
        };
        input.0.extend(names);
        Ok(input)
    }

    pub fn of_query(uri: &Uri) -> Self {
        Self::parse(uri.query().unwrap_or_default().as_bytes())
    }

    fn parse(encoded: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(encoded).filter(|(_, value)| !value.trim().is_empty());
        Self(pairs.map(|(name, value)| (name.into(), value.trim().into())).collect())
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Returns a value that is safe to show in a page again: "" if it is absent or a private key.
    pub fn echo(&self, name: &str) -> &str {
        Some(self.text(name)).filter(|text| keylist::refuse_private_key(text).is_ok()).unwrap_or("")
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.0.get(name).map(|text| text.parse()).transpose();
        parsed.map_err(|error| Error::invalid(name, error))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(name, "is missing").hint("fill it in"))
    }

    pub fn after(&self) -> Result<Option<Cursor>> {
        let cursor = self.text("after").parse().ok().filter(|cursor: &Cursor| cursor.number >= 0);
        let refusal = || {
            Error::invalid("after", "is not a position in this list")
                .hint("start from its first page")
        };
        self.has("after").then(|| cursor.ok_or_else(refusal)).transpose()
    }

    pub fn paging(&self) -> Result<Paging> {
        Ok(Paging { limit: Some(ROWS as u32), after: self.after()? })
    }

    /// Reads a field that takes a fingerprint or a public key. Exactly one of the two is `Some`.
    pub fn fingerprint_or_key(&self, name: &str) -> Result<(Option<Fingerprint>, Option<String>)> {
        match self.text(name).starts_with("SHA256:") {
            true => Ok((Some(self.required(name)?), None)),
            false => Ok((None, Some(self.required(name)?))),
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Encodes the parameters as a query string, with the cursor replaced by `after`.
    pub fn query_with_cursor(&self, after: Option<&Cursor>) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.0.iter().filter(|(name, _)| *name != "after"));
        query.extend_pairs(after.map(|cursor| ("after", cursor.to_string()))).finish()
    }
}
