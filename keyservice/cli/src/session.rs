//! The state that client commands share: the services to call, and the output format.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use keylist::Span;
use keyvouch_api::{Cursor, PartialListing};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::ApiClient;
use crate::config_file::ConfigFile;
use crate::connect::GlobalArgs;
use crate::output::{OutputFormat, Tabular};
use crate::saved_contexts::Contexts;
use crate::{connect, output};

pub struct Session {
    pub global: GlobalArgs,
    client: OnceLock<ApiClient>,
}

/// Each service's answer or error, with the name of its context.
pub struct ContextResults<T> {
    pub answers: Vec<(String, ApiClient, T)>,
    failures: Vec<(String, anyhow::Error)>,
}

impl<T> ContextResults<T> {
    /// If any service failed, prints each failure and returns an error.
    pub fn ensure_all_succeeded(&self) -> Result<()> {
        for (context, error) in &self.failures {
            output::note(format!("error: context {context}: {error:#}"));
        }
        let names = output::joined(self.failures.iter().map(|(context, _)| context));
        ensure!(self.failures.is_empty(), "this is incomplete: it failed in {names}");
        Ok(())
    }
}

impl Session {
    pub fn new(global: GlobalArgs) -> Self {
        Self { global, client: OnceLock::new() }
    }

    /// The client of the one service that the command is for. The first call finds that service.
    pub fn client(&self) -> Result<&ApiClient> {
        ensure!(
            !self.global.all_contexts,
            "only listings and `revoke` take --all-contexts; use --context"
        );
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = connect::client(&self.global)?;
        Ok(self.client.get_or_init(|| client))
    }

    /// Runs `work` against the chosen service. With `--all-contexts`, runs it against every saved
    /// service in parallel, and gives each `--deadline` plus `extra` to answer.
    pub fn for_each_service<T: Send>(
        &self,
        extra: Option<Span>,
        work: impl Fn(&ApiClient) -> Result<T> + Sync,
    ) -> Result<ContextResults<T>> {
        let mut results = ContextResults { answers: Vec::new(), failures: Vec::new() };
        if !self.global.all_contexts {
            let client = self.client()?;
            results.answers.push((String::new(), client.clone(), work(client)?));
            return Ok(results);
        }
        let contexts = Contexts::load()?.contexts;
        ensure!(
            !contexts.is_empty(),
            "there are no contexts; run `keyvouch context add` or `keyvouch login`"
        );
        let extra = extra.map(Duration::from).unwrap_or_default();
        let timeout = Duration::from(self.global.deadline) + extra;
        let ask = |endpoint| {
            let client = ApiClient::new(endpoint)?;
            work(&client.within(timeout)).map(|answer| (client, answer))
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(contexts.values().map(|saved| scope.spawn(|| ask(saved))));
            for (name, thread) in contexts.keys().map(ToString::to_string).zip(threads) {
                match thread.join().unwrap_or_else(|_| Err(anyhow!("the request panicked"))) {
                    Ok((client, answer)) => results.answers.push((name, client, answer)),
                    Err(error) => results.failures.push((name, error)),
                }
            }
        });
        Ok(results)
    }

    /// Prints a reply as JSON or CSV, or calls `text` if the output format is `table`.
    pub fn print<T: Serialize>(&self, reply: &T, text: impl FnOnce(&T)) -> Result<()> {
        match self.global.output {
            OutputFormat::Table | OutputFormat::Markdown => text(reply),
            OutputFormat::Json => output::json(reply)?,
            OutputFormat::Jsonl => output::json_line(reply)?,
            OutputFormat::Csv => output::csv(&[json!(reply)])?,
        }
        Ok(())
    }

    pub fn print_secret<T: Serialize>(&self, reply: &T, text: impl FnOnce(&T)) -> Result<()> {
        output::keep_private();
        self.print(reply, text)
    }

    /// Prints the reply, or with `--all-contexts` a listing of replies. Prints nothing for `table`.
    pub fn print_each(&self, replies: Vec<(String, Value)>) -> Result<()> {
        match &replies[..] {
            [(_, only)] if !self.global.all_contexts => self.print(only, |_| ()),
            _ => self.print_data(&replies, None, None),
        }
    }

    fn print_data<T: Serialize>(
        &self,
        items: &[(String, T)],
        next: Option<Cursor>,
        left_out: Option<String>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Item<'a, T> {
            #[serde(skip_serializing_if = "str::is_empty")]
            context: &'a str,
            #[serde(flatten)]
            item: &'a T,
        }
        let items: Vec<_> = items.iter().map(|(context, item)| Item { context, item }).collect();
        output::listing(self.global.output, &PartialListing { items, next, left_out })
    }

    /// Prints items that are already in memory. An empty table is replaced by the hint `empty`.
    pub fn print_list<T: Tabular + Serialize>(&self, items: Vec<T>, empty: &str) -> Result<()> {
        match self.global.output {
            OutputFormat::Table if items.is_empty() => output::note(empty),
            OutputFormat::Table => output::table(T::HEADER, items.iter().map(T::row)),
            format => {
                output::listing(format, &PartialListing { items, next: None, left_out: None })?
            }
        }
        Ok(())
    }

    /// Fetches one resource and prints its fields.
    pub fn show(&self, path: &[&str]) -> Result<()> {
        self.print(&self.client()?.get::<Value>(path)?, output::fields)
    }

    /// Fetches and prints a listing. If there are no items, it prints the hint `empty`.
    pub fn list<T: Tabular + Serialize + DeserializeOwned + Send>(
        &self,
        path: &[&str],
        filter: &(impl Serialize + Sync),
        empty: &str,
    ) -> Result<()> {
        self.list_or_else::<T>(path, filter, || empty.into())
    }

    /// Like [`Self::list`], but works out the hint only if it is shown.
    pub fn list_or_else<T: Tabular + Serialize + DeserializeOwned + Send>(
        &self,
        path: &[&str],
        filter: &(impl Serialize + Sync),
        empty: impl FnOnce() -> String,
    ) -> Result<()> {
        // Only JSON Lines can be printed page by page, without holding all items in memory.
        if self.global.output == OutputFormat::Jsonl && !self.global.all_contexts {
            let print = |page: Vec<T>| {
                page.iter().try_for_each(output::json_line).map(|()| !output::has_failed())
            };
            output::note_left_out(self.client()?.pages(path, filter, print)?.left_out.as_ref());
            return Ok(());
        }
        let results = self.for_each_service(None, |client| client.list::<T>(path, filter))?;
        self.print_listings(results, T::HEADER, T::row, empty)
    }

    pub fn print_listings<T: Serialize>(
        &self,
        mut results: ContextResults<PartialListing<T>>,
        header: &[&str],
        row: impl Fn(&T) -> Vec<String>,
        empty: impl FnOnce() -> String,
    ) -> Result<()> {
        let mut items = Vec::new();
        let mut next = None;
        let mut left_out = None;
        for (context, _, listing) in results.answers.drain(..) {
            items.extend(listing.items.into_iter().map(|item| (context.clone(), item)));
            next = listing.next.filter(|_| !self.global.all_contexts);
            left_out = left_out.or(listing.left_out);
        }
        self.print_data(&items, next, left_out.clone())?;
        self.if_table(|| {
            let skipped = usize::from(!self.global.all_contexts);
            let row = |(context, item): &(String, T)| {
                [vec![context.clone()], row(item)].concat().split_off(skipped)
            };
            let header = [&["CONTEXT"], header].concat();
            match items.len() {
                0 => output::note(empty()),
                _ => output::table(&header[skipped..], items.iter().map(row)),
            }
        });
        output::note_left_out(left_out.as_ref());
        results.ensure_all_succeeded()
    }

    pub fn remove(&self, path: &[&str], done: &str) -> Result<()> {
        self.client()?.delete(path, &())?;
        self.done(done)
    }

    /// Prints a success message, if the output format is `table`.
    pub fn done(&self, message: &str) -> Result<()> {
        self.if_table(|| output::say(message));
        Ok(())
    }

    /// Calls `print` only if the output format is `table`, to keep prose out of JSON and CSV.
    pub fn if_table(&self, print: impl FnOnce()) {
        if self.global.output == OutputFormat::Table {
            print();
        }
    }
}
