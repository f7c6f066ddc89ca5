//! What every client command works with: the service, and the form of output.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::Client;
use super::output::{self, Output, Tabular};
use super::{Global, connect};

/// A large import is one request.
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Session {
    client: Client,
    pub output: Output,
}

impl Session {
    pub(super) fn open(global: &Global) -> Result<Self> {
        Ok(Self {
            client: Client::new(&connect::endpoint(global)?, TIMEOUT)?,
            output: global.output,
        })
    }

    pub fn client(&self) -> Result<&Client> {
        Ok(&self.client)
    }

    /// Prints a reply as JSON, or by `text`.
    pub fn print<T: Serialize>(&self, reply: &T, text: impl FnOnce(&T)) -> Result<()> {
        match self.output {
            Output::Json => output::json(reply)?,
            Output::Table => text(reply),
        }
        Ok(())
    }

    /// Prints one thing, field by field.
    pub fn show(&self, path: &[&str]) -> Result<()> {
        self.print(&self.client()?.get::<Value>(path)?, output::fields)
    }

    /// Prints a whole listing. `empty` teaches the next step if there is nothing.
    pub fn list<T: Tabular + Serialize + DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        empty: &str,
    ) -> Result<()> {
        self.list_some::<T>(path, filter, usize::MAX, empty)
    }

    pub fn list_some<T: Tabular + Serialize + DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        most: usize,
        empty: &str,
    ) -> Result<()> {
        self.print(&self.client()?.list::<T>(path, filter, most)?, |listing| {
            match &listing.items[..] {
                [] => output::note(empty),
                items => output::table(T::HEADER, items.iter().map(T::row)),
            }
        })
    }

    /// Deletes, and says `done`.
    pub fn remove(&self, path: &[&str], done: &str) -> Result<()> {
        self.client()?.delete(path)?;
        self.done(done)
    }

    /// Reports a success that has no JSON.
    pub fn done(&self, message: &str) -> Result<()> {
        self.in_text(|| output::say(message));
        Ok(())
    }

    /// Prints what has no place in JSON.
    pub fn in_text(&self, print: impl FnOnce()) {
        if self.output == Output::Table {
            print();
        }
    }
}
