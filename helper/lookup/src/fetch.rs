//! Has `keyvouch-node fetch` get a new list, and verifies what it sends back.
//!
//! That program gets a nonce and the fingerprints to look for, but neither the account nor the key.
//! It decides nothing: its reply counts only as far as the service has signed it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Read, Take};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use keylist::Digest;
use keylist::decision::Decision;
use keylist::head::{Rank, SignedHead};
use keylist::list::List;
use keylist::protocol::PageBytes;
use keylist::trust::{Statement, Trust};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::clock::ClockReading;
use crate::node::Node;
use crate::node_program::{self, NAME};
use crate::question::Question;
use crate::random::random;
use crate::state::Lock;
use crate::state::trust::TrustState;

/// The most that is read from the program. A lookup of all of an account's keys gets the whole list.
const MAX_OUTPUT: u64 = 512 << 20;
/// How long to wait for a killed program to go. One that is stuck on a dead disk may never go.
const EXIT_TIMEOUT: Duration = Duration::from_millis(10);

/// A line of JSON on the program's standard output.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Asking,
    /// The new head, and the pages that the lookup needs. They come before the list is saved, since
    /// saving may be slow or fail.
    List {
        head: Box<SignedHead>,
        chain: Vec<Statement>,
        pages: Vec<PageBytes>,
    },
    Finished {
        error: Option<String>,
    },
}

pub(crate) enum Step {
    Asking,
    Decided(Vec<Decision>),
    /// The program crashed, or sent something that is not valid.
    Broke(anyhow::Error),
}

/// The running program.
pub(crate) struct Fetcher {
    child: Child,
    started: Instant,
}

impl Fetcher {
    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// Kills the program if it still runs, which the cache survives. Returns its exit status as text.
    pub fn end(&mut self) -> String {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let killed = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(Some(status)) => return format!(" ({status})"),
                Ok(None) if killed.elapsed() < EXIT_TIMEOUT => {
                    std::thread::sleep(EXIT_TIMEOUT / 200)
                }
                _ => return String::new(),
            }
        }
    }
}

/// The program's output, and what is needed to verify it.
pub(crate) struct Fetch<'a> {
    node: &'a Node,
    question: &'a Question,
    lines: Lines<BufReader<Take<ChildStdout>>>,
    nonce: Digest,
    requested_at: ClockReading,
    trust: Trust,
    /// The rank of the newest head that the node had seen before. No older one is accepted.
    floor: Option<Rank>,
}

impl<'a> Fetch<'a> {
    pub fn start(
        config: &Path,
        node: &'a Node,
        question: &'a Question,
        cache: Option<&Cache>,
        lock: &Lock,
    ) -> Result<(Fetcher, Self)> {
        let saved = TrustState::load(&node.state);
        let nonce = random()?;
        let requested_at = ClockReading::now();
        let mut command = node_program::command()?;
        command.arg("--config").arg(config).args(["fetch", &nonce.to_string()]);
        command.args(question.fingerprints().iter().map(ToString::to_string));
        // The lock goes along as standard input, so that it lasts while the program writes. The
        // program gets none of sshd's pipes, on which sshd would wait.
        command.stdin(lock.0.try_clone()?).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).spawn();
        let mut child = child.with_context(|| format!("cannot run {NAME}"))?;
        let output = child.stdout.take().context("it has no output")?;
        let lines = BufReader::new(output.take(MAX_OUTPUT)).lines();
        let fetcher = Fetcher { child, started: Instant::now() };

        let trust = saved.trust(&node.config);
        let floor = saved.verified_head(&trust, &node.enrolment.id).map(|head| head.rank());
        let floor = floor.max(cache.map(|cache| cache.head.rank()));
        Ok((fetcher, Self { node, question, lines, nonce, requested_at, trust, floor }))
    }

    /// Reads the program's messages to the end, and passes each step to `report`.
    pub fn follow(mut self, report: impl Fn(Step)) -> Result<()> {
        let broken = loop {
            let Some(Ok(line)) = self.lines.next() else { break anyhow!("{NAME} stopped early") };
            match serde_json::from_str(&line) {
                Ok(Message::Asking) => report(Step::Asking),
                Ok(Message::List { head, chain, pages }) => match self.decide(&head, &chain, pages)
                {
                    Ok(decisions) => report(Step::Decided(decisions)),
                    Err(error) => break error.context(format!("{NAME} sent a bad list")),
                },
                Ok(Message::Finished { error: None }) => return Ok(()),
                Ok(Message::Finished { error: Some(error) }) => bail!(error),
                Err(_) => break anyhow!("{NAME} sent something unreadable"),
            }
        };
        report(Step::Broke(broken));
        Ok(())
    }

    fn decide(
        &mut self,
        head: &SignedHead,
        chain: &[Statement],
        pages: Vec<PageBytes>,
    ) -> Result<Vec<Decision>> {
        self.trust.extend(chain)?;
        let head =
            head.verify_fresh(&self.trust, &self.node.enrolment.id, self.nonce, self.floor)?;
        let pages = pages.into_iter().map(|PageBytes(page)| (Digest::of(&page), page));
        let mut pages = HashMap::from_iter(pages);
        let mut list = List::open(head.root, &mut pages)?;
        Ok(self.question.ask(
            &self.node.config,
            &mut list,
            &head.situation(self.requested_at.age()),
        )?)
    }
}
