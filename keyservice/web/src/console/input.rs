//! A request's parameters: those in the path, plus the query of a GET or the form of a POST.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Request};
use axum::http::{Method, Uri};
use keylist::{Digest, Labels};
use keyvouch_api::{Cursor, Paging, labels};
use keyvouch_core::db::ROWS;
use keyvouch_core::error::{Error, Result};
use url::form_urlencoded;

use crate::app::App;
use crate::extract::{Path, read_body};

/// The size limit of a form, in bytes. It is large enough for an import of about 1,000 keys.
const MAX_FORM_SIZE: usize = 128 * 1024;

/// A request's parameters by name. Values are trimmed, and an empty value counts as absent.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Input {
    values: BTreeMap<String, String>,
    /// Whether the user has sent them in a form. Anybody can put values in a link.
    pub is_sent: bool,
}

impl Input {
    pub async fn read(app: &App, request: Request) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let Path::<Vec<(String, String)>>(names) =
            Path::from_request_parts(&mut parts, app).await.map_err(|refused| refused.0)?;
        let mut input = match parts.method {
            Method::POST => {
                Self { is_sent: true, ..Self::parse(&read_body(body, MAX_FORM_SIZE).await?) }
            }
            _ => Self::of_query(&parts.uri),
        };
        input.values.extend(names);
        Ok(input)
    }

    pub fn of_query(uri: &Uri) -> Self {
        Self::parse(uri.query().unwrap_or_default().as_bytes())
    }

    fn parse(encoded: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(encoded).filter(|(_, value)| !value.trim().is_empty());
        Self {
            values: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            is_sent: false,
        }
    }

    pub fn text(&self, name: &str) -> &str {
        self.untrimmed(name).trim()
    }

    pub fn untrimmed(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    pub fn has_private_key(&self) -> bool {
        self.values.values().any(|text| keylist::refuse_private_key(text).is_err())
    }

    /// Tells these values from any others.
    pub fn digest(&self) -> Digest {
        Digest::of(serde_json::json!(self.values).to_string())
    }

    /// Returns a value that is safe to show in a page again: "" if it is absent or a private key.
    pub fn echo(&self, name: &str) -> &str {
        Some(self.text(name)).filter(|text| keylist::refuse_private_key(text).is_ok()).unwrap_or("")
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.has(name).then(|| self.text(name).parse()).transpose();
        parsed.map_err(|error| Error::invalid(name, error))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(name, "is missing").hint("fill it in"))
    }

    /// Reads a field of words, which commas, blanks or lines separate.
    pub fn each_word<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        words(self.text(name))
            .map(|word| parse(word).map_err(|error| Error::invalid(name, error)))
            .collect()
    }

    pub fn each_line<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        let lines = self.text(name).lines().map(str::trim).filter(|line| !line.is_empty());
        lines.map(|line| parse(line).map_err(|error| Error::invalid(name, error))).collect()
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        self.optional(name).map_err(|_| Error::invalid(name, "must be a whole number, such as 3"))
    }

    pub fn labels(&self, name: &str) -> Result<Labels> {
        labels::unique(self.each_word(name, labels::parse)?)
            .map_err(|error| Error::invalid(name, error))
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

    pub fn set(&mut self, name: &str, value: impl Display) {
        self.values.insert(name.into(), value.to_string());
    }

    pub fn remove(&mut self, name: &str) {
        self.values.remove(name);
    }

    /// Encodes the parameters as a query string, with the cursor replaced by `after`.
    pub fn query_with_cursor(&self, after: Option<&Cursor>) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.values.iter().filter(|(name, _)| *name != "after"));
        query.extend_pairs(after.map(|cursor| ("after", cursor.to_string()))).finish()
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
}
