//! The state that client commands share: the services to call, and the output format.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use keylist::Span;
use keyvouch_api::{Cursor, Listing};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::{Client, Endpoint};
use crate::contexts::Contexts;
use crate::output::{Output, Tabular};
use crate::{Global, connect, output};

pub struct Session {
    services: Services,
    pub output: Output,
}

enum Services {
    One(Box<Client>),
    All { contexts: Vec<(String, Endpoint)>, deadline: Duration },
}

/// Each service's answer or error, with the name of its context.
pub struct ContextResults<T> {
    pub answers: Vec<(String, Client, T)>,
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
    pub(crate) fn open(global: &Global) -> Result<Self> {
        let services = if global.all_contexts {
            let contexts = Contexts::load()?.all();
            ensure!(
                !contexts.is_empty(),
                "there are no contexts; run `keyvouch context add` or `keyvouch login`"
            );
            Services::All { contexts, deadline: global.deadline.into() }
        } else {
            Services::One(Client::new(&connect::endpoint(global)?)?.into())
        };
        Ok(Self { services, output: global.output })
    }

    pub fn client(&self) -> Result<&Client> {
        match &self.services {
            Services::One(client) => Ok(client),
            Services::All { .. } => {
                Err(anyhow!("only listings and `revoke` take --all-contexts; use --context"))
            }
        }
    }

    pub fn is_all_contexts(&self) -> bool {
        matches!(self.services, Services::All { .. })
    }

    /// Runs `work` against every service in parallel, within `--deadline` plus `extra`.
    pub fn for_each_service<T: Send>(
        &self,
        extra: Option<Span>,
        work: impl Fn(&Client) -> Result<T> + Sync,
    ) -> Result<ContextResults<T>> {
        let extra = extra.map(Duration::from).unwrap_or_default();
        let (contexts, deadline) = match &self.services {
            Services::All { contexts, deadline } => (contexts, Instant::now() + *deadline + extra),
            Services::One(client) => {
                let answers = vec![(String::new(), Client::clone(client), work(client)?)];
                return Ok(ContextResults { answers, failures: Vec::new() });
            }
        };
        let ask = |endpoint| {
            let mut client = Client::new(endpoint)?;
            client.deadline = Some(deadline);
            let answer = work(&client)?;
            client.deadline = None;
            anyhow::Ok((client, answer))
        };
        let mut outcomes = ContextResults { answers: Vec::new(), failures: Vec::new() };
        std::thread::scope(|scope| {
            let threads: Vec<_> = contexts
                .iter()
                .map(|(name, endpoint)| (name.clone(), scope.spawn(|| ask(endpoint))))
                .collect();
            for (name, thread) in threads {
                match thread
                    .join()
                    .unwrap_or_else(|_| Err(anyhow!("the request stopped unexpectedly")))
                {
                    Ok((client, answer)) => outcomes.answers.push((name, client, answer)),
                    Err(error) => outcomes.failures.push((name, error)),
                }
            }
        });
        Ok(outcomes)
    }

    /// Prints a reply as JSON or CSV, or calls `text` if the output format is `table`.
    pub fn print<T: Serialize>(&self, reply: &T, text: impl FnOnce(&T)) -> Result<()> {
        match self.output {
            Output::Table => text(reply),
            Output::Json => output::json(reply)?,
            Output::Jsonl => output::json_line(reply)?,
            Output::Csv => output::csv(&[json!(reply)]),
        }
        Ok(())
    }

    /// Prints the one service's reply, or a listing of all replies. It prints nothing for `table`.
    pub fn print_each(&self, replies: Vec<(String, Value)>) -> Result<()> {
        match &replies[..] {
            [(_, only)] if !self.is_all_contexts() => self.print(only, |_| ()),
            _ => self.print_data(&replies, None),
        }
    }

    fn print_data<T: Serialize>(&self, items: &[(String, T)], next: Option<Cursor>) -> Result<()> {
        #[derive(Serialize)]
        struct Item<'a, T> {
            #[serde(skip_serializing_if = "str::is_empty")]
            context: &'a str,
            #[serde(flatten)]
            item: &'a T,
        }
        let items: Vec<_> = items.iter().map(|(context, item)| Item { context, item }).collect();
        output::listing(self.output, &Listing { items, next })
    }

    /// Fetches one resource and prints its fields.
    pub fn show(&self, path: &[&str]) -> Result<()> {
        self.print(&self.client()?.get::<Value>(path)?, output::fields)
    }

    /// Fetches and prints a whole listing. If there are no items, it prints the hint `empty`.
    pub fn list<T: Tabular + Serialize + DeserializeOwned + Send>(
        &self,
        path: &[&str],
        filter: &(impl Serialize + Sync),
        empty: &str,
    ) -> Result<()> {
        self.list_up_to::<T>(path, filter, usize::MAX, empty)
    }

    pub fn list_up_to<T: Tabular + Serialize + DeserializeOwned + Send>(
        &self,
        path: &[&str],
        filter: &(impl Serialize + Sync),
        max_items: usize,
        empty: &str,
    ) -> Result<()> {
        // Only JSON Lines can be printed page by page, without holding all items in memory.
        if self.output == Output::Jsonl && !self.is_all_contexts() {
            let print = |page: Vec<T>| {
                page.iter().try_for_each(output::json_line).map(|()| !output::has_failed())
            };
            return self.client()?.pages(path, filter, max_items, print).map(drop);
        }
        let mut outcomes =
            self.for_each_service(None, |client| client.list::<T>(path, filter, max_items))?;
        let mut items = Vec::new();
        let mut next = None;
        for (context, _, listing) in outcomes.answers.drain(..) {
            items.extend(listing.items.into_iter().map(|item| (context.clone(), item)));
            next = listing.next.filter(|_| !self.is_all_contexts());
        }
        self.print_data(&items, next)?;
        self.if_table(|| {
            let skipped = usize::from(!self.is_all_contexts());
            let row = |(context, item): &(String, T)| {
                [vec![context.clone()], item.row()].concat().split_off(skipped)
            };
            let header = [&["CONTEXT"], T::HEADER].concat();
            match items.len() {
                0 => output::note(empty),
                _ => output::table(&header[skipped..], items.iter().map(row)),
            }
        });
        outcomes.ensure_all_succeeded()
    }

    /// Deletes the resource at `path`, and prints the message `done`.
    pub fn remove(&self, path: &[&str], done: &str) -> Result<()> {
        self.client()?.delete(path)?;
        self.done(done)
    }

    /// Prints a success message, if the output format is `table`.
    pub fn done(&self, message: &str) -> Result<()> {
        self.if_table(|| output::say(message));
        Ok(())
    }

    /// Calls `print` only if the output format is `table`, to keep prose out of JSON and CSV.
    pub fn if_table(&self, print: impl FnOnce()) {
        if self.output == Output::Table {
            print();
        }
    }
}
