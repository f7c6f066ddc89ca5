//! What every client command works with: one service or all saved ones, and the form of output.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use keylist::Span;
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

/// What each service answered, by the name of its context, and which ones failed.
pub struct Outcomes<T> {
    pub answers: Vec<(String, Client, T)>,
    failures: Vec<(String, anyhow::Error)>,
}

impl<T> Outcomes<T> {
    /// Names each service that failed, and then fails.
    pub fn complete(&self) -> Result<()> {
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

    /// Does `work` in each service, side by side, within the deadline and `extra` more.
    pub fn each<T: Send>(
        &self,
        extra: Option<Span>,
        work: impl Fn(&Client) -> Result<T> + Sync,
    ) -> Result<Outcomes<T>> {
        let (contexts, deadline) = match &self.services {
            Services::All { contexts, deadline } => (
                contexts,
                Instant::now() + *deadline + extra.map(Duration::from).unwrap_or_default(),
            ),
            Services::One(client) => {
                return Ok(Outcomes {
                    answers: vec![(String::new(), Client::clone(client), work(client)?)],
                    failures: Vec::new(),
                });
            }
        };
        let ask = |endpoint| {
            let mut client = Client::new(endpoint)?;
            client.deadline = Some(deadline);
            let answer = work(&client)?;
            client.deadline = None;
            anyhow::Ok((client, answer))
        };
        let mut outcomes = Outcomes { answers: Vec::new(), failures: Vec::new() };
        std::thread::scope(|scope| {
            let threads: Vec<_> = contexts
                .iter()
                .map(|(name, endpoint)| (name.clone(), scope.spawn(|| ask(endpoint))))
                .collect();
            for (name, thread) in threads {
                match thread.join().unwrap_or_else(|_| Err(anyhow!("it broke off"))) {
                    Ok((client, answer)) => outcomes.answers.push((name, client, answer)),
                    Err(error) => outcomes.failures.push((name, error)),
                }
            }
        });
        Ok(outcomes)
    }

    /// Prints a reply as data, or by `text`.
    pub fn print<T: Serialize>(&self, reply: &T, text: impl FnOnce(&T)) -> Result<()> {
        match self.output {
            Output::Table => text(reply),
            Output::Json => output::json(reply)?,
            Output::Jsonl => output::json_line(reply)?,
            Output::Csv => output::csv(&[json!(reply)]),
        }
        Ok(())
    }

    /// Prints, as data only, the one service's reply or a listing of each one's.
    pub fn print_each(&self, replies: Vec<(String, Value)>) -> Result<()> {
        match &replies[..] {
            [(_, only)] if !self.is_all_contexts() => self.print(only, |_| ()),
            _ => self.print_data(&replies, None),
        }
    }

    fn print_data<T: Serialize>(
        &self,
        items: &[(String, T)],
        next: Option<keyvouch_api::Cursor>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Item<'a, T> {
            #[serde(skip_serializing_if = "str::is_empty")]
            context: &'a str,
            #[serde(flatten)]
            item: &'a T,
        }
        let items: Vec<_> = items.iter().map(|(context, item)| Item { context, item }).collect();
        match self.output {
            Output::Table => {}
            Output::Json => output::json(&keyvouch_api::Listing { items, next })?,
            Output::Jsonl => items.iter().try_for_each(output::json_line)?,
            Output::Csv => output::csv(&Vec::from_iter(items.iter().map(|item| json!(item)))),
        }
        Ok(())
    }

    /// Prints one thing, field by field.
    pub fn show(&self, path: &[&str]) -> Result<()> {
        self.print(&self.client()?.get::<Value>(path)?, output::fields)
    }

    /// Prints a whole listing. `empty` teaches the next step if there is nothing.
    pub fn list<T: Tabular + Serialize + DeserializeOwned + Send>(
        &self,
        path: &[&str],
        filter: &(impl Serialize + Sync),
        empty: &str,
    ) -> Result<()> {
        self.list_some::<T>(path, filter, usize::MAX, empty)
    }

    pub fn list_some<T: Tabular + Serialize + DeserializeOwned + Send>(
        &self,
        path: &[&str],
        filter: &(impl Serialize + Sync),
        most: usize,
        empty: &str,
    ) -> Result<()> {
        // The one format that needs nothing of later items, and so no memory for them.
        if self.output == Output::Jsonl && !self.is_all_contexts() {
            let print = |page: Vec<T>| {
                page.iter().try_for_each(output::json_line).map(|()| !output::has_failed())
            };
            return self.client()?.pages(path, filter, most, print).map(drop);
        }
        let mut outcomes = self.each(None, |client| client.list::<T>(path, filter, most))?;
        let (mut items, mut next) = (Vec::new(), None);
        for (context, _, listing) in outcomes.answers.drain(..) {
            items.extend(listing.items.into_iter().map(|item| (context.clone(), item)));
            next = listing.next.filter(|_| !self.is_all_contexts());
        }
        self.print_data(&items, next)?;
        self.in_text(|| {
            let skipped = usize::from(!self.is_all_contexts());
            let row = |(context, item): &(String, T)| {
                [vec![context.clone()], item.row()].concat().split_off(skipped)
            };
            match items.len() {
                0 => output::note(empty),
                _ => output::table(
                    &[&["CONTEXT"], T::HEADER].concat()[skipped..],
                    items.iter().map(row),
                ),
            }
        });
        outcomes.complete()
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
