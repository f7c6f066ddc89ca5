//! `keyvouch probe`: a real login to each node, under a grant that can run nothing else.

use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keylist::{Account, Name, Note, Selector, Span};
use keyvouch_api::Listing;
use keyvouch_api::ssh::{Ask, Host, NODES_PER_ASK, Purpose, Route};

use super::connection::{BackgroundSsh, Connection, Failure, MAX_ATTEMPTS, RETRY_DELAY, Step};
use super::fresh_keys::{FreshKeys, REQUEST_TIMEOUT, ShortGrantArgs};
use super::hosts;
use crate::client::Client;
use crate::output::{Output, count, or_dash, say, word};
use crate::{Session, output};

/// Prove that login works, by logging in to each node. Exits 1 on any failure
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch probe prod --account core
  keyvouch probe prod --nodes role=worker --prometheus > keyvouch_probe.prom")]
pub struct Probe {
    cluster: Name,
    /// Only these, such as role=worker,zone!=b
    #[arg(long, value_name = "SELECTOR")]
    nodes: Option<Selector>,
    #[arg(long)]
    account: Option<Account>,
    /// How many logins run at a time
    #[arg(long, default_value = "8", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=NODES_PER_ASK as i64))]
    parallel: u8,
    /// How long each login may take
    #[arg(long, default_value = "10s", value_name = "DURATION")]
    timeout: Span,
    /// Why, for the audit trail
    #[arg(long)]
    reason: Option<Note>,
    /// Print Prometheus's text format
    #[arg(long)]
    prometheus: bool,
}

#[derive(serde::Serialize)]
struct Outcome {
    node: Name,
    ok: bool,
    /// The step that failed.
    step: Option<Step>,
    detail: Option<String>,
    duration_ms: u128,
}

impl Outcome {
    fn new(node: &Name, failure: Option<Failure>, duration: Duration) -> Self {
        let (step, detail) = failure.map(|failure| (failure.step, failure.detail)).unzip();
        let duration_ms = duration.as_millis();
        Self { node: node.clone(), ok: step.is_none(), step, detail, duration_ms }
    }

    fn ungranted(node: &Name, detail: String) -> Self {
        Self::new(node, Some(Failure { step: Step::Grant, detail }), Duration::ZERO)
    }
}

impl Probe {
    pub fn run(self, session: &Session) -> Result<()> {
        ensure!(self.timeout.secs() > 0, "--timeout must be 1s or more");
        let client = session.client()?;
        let mut outcomes = Vec::new();
        let hosts = hosts::fetch(client, Some(&self.cluster), self.nodes.as_ref())?;
        ensure!(
            !hosts.is_empty(),
            "there is no such node to probe; see `keyvouch hosts {}`",
            self.cluster
        );
        // Keep each batch to four rounds of logins, so they finish long before its grants expire.
        // expire.
        for batch in hosts.chunks(NODES_PER_ASK.min(4 * usize::from(self.parallel))) {
            outcomes.extend(self.probe_all(client, batch).unwrap_or_else(|error| {
                let failed = |host: &Host| Outcome::ungranted(&host.name, format!("{error:#}"));
                batch.iter().map(failed).collect()
            }));
        }
        outcomes.sort_by(|a, b| a.node.cmp(&b.node));
        let failed = outcomes.iter().filter(|o| !o.ok).count();
        let total = count(outcomes.len(), "node");
        match session.output {
            _ if self.prometheus => self.print_metrics(&outcomes),
            Output::Table => {
                output::table(&["NODE", "RESULT", "TIME", "DETAIL"], outcomes.iter().map(row))
            }
            format => output::listing(format, &Listing { items: outcomes, next: None })?,
        }
        ensure!(failed == 0, "login failed on {failed} of {total}");
        Ok(())
    }

    fn probe_all(&self, client: &Client, hosts: &[Host]) -> Result<Vec<Outcome>> {
        let ask = Ask {
            cluster: Some(self.cluster.clone()),
            nodes: hosts.iter().map(|host| host.name.clone()).collect(),
            purpose: Purpose::Probe,
            ..ShortGrantArgs { ttl: None, reason: self.reason.clone() }.ask(self.account.as_ref())
        };
        let mut keys = FreshKeys::new(client)?;
        let granted = keys.request_for_target(ask, REQUEST_TIMEOUT)?;
        let waiting = Mutex::new(granted.routes.iter());
        let work = || {
            let next = std::iter::from_fn(|| waiting.lock().ok()?.next());
            Vec::from_iter(next.map(|route| {
                let start = Instant::now();
                let failure = self.log_in(route, &keys).unwrap_or_else(|error| {
                    Some(Failure { step: Step::Dial, detail: format!("{error:#}") })
                });
                Outcome::new(&route.target.host.name, failure, start.elapsed())
            }))
        };
        let mut outcomes: Vec<_> = std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..self.parallel).map(|_| scope.spawn(work)));
            let join = |worker: std::thread::ScopedJoinHandle<'_, _>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().flat_map(join).collect()
        });
        outcomes.extend(granted.refused.into_iter().map(|r| Outcome::ungranted(&r.node, r.detail)));
        Ok(outcomes)
    }

    fn log_in(&self, route: &Route, keys: &FreshKeys<'_>) -> Result<Option<Failure>> {
        let deadline = Instant::now() + Duration::from(self.timeout);
        let mut attempts = 1;
        let left = || deadline.saturating_duration_since(Instant::now());
        loop {
            let connection = Connection::unattended(route, self.timeout.into(), "DEBUG1")?;
            let mut ssh = connection.to_target(&keys.target.file.path, &keys.jump.file, &["-T"])?;
            let mut ssh = BackgroundSsh::start(&mut ssh, Stdio::null())?;
            ssh.wait(left(), || false);
            match ssh.status() {
                Some(status) if status.success() => return Ok(None),
                _ if attempts < MAX_ATTEMPTS
                    && connection.refused_before_sync()
                    && left() > 2 * RETRY_DELAY =>
                {
                    attempts += 1
                }
                status => return Ok(Some(connection.failure(status.is_none()))),
            }
            std::thread::sleep(RETRY_DELAY);
        }
    }

    /// Cluster and node names contain no character that a Prometheus label would have to escape.
    fn print_metrics(&self, outcomes: &[Outcome]) {
        let gauge = |name: &str, help: &str, sample: &dyn Fn(&Outcome) -> Option<(String, f64)>| {
            say(format!("# HELP keyvouch_probe_{name} {help}"));
            say(format!("# TYPE keyvouch_probe_{name} gauge"));
            for (node, (more, value)) in outcomes.iter().filter_map(|o| Some((&o.node, sample(o)?)))
            {
                let cluster = &self.cluster;
                say(format!(
                    "keyvouch_probe_{name}{{cluster=\"{cluster}\",node=\"{node}\"{more}}} {value}"
                ));
            }
        };
        gauge("success", "Whether the login worked.", &|o| Some((String::new(), o.ok.into())));
        gauge("duration_seconds", "How long it took.", &|o| {
            Some((String::new(), o.duration_ms as f64 / 1e3))
        });
        gauge("failed", "The step at which it failed.", &|o| {
            Some((format!(",step=\"{}\"", word(o.step?)), 1.0))
        });
    }
}

fn row(outcome: &Outcome) -> Vec<String> {
    let result = outcome
        .step
        .map_or("ok".into(), |step| format!("failed: {}", word(step).replace('_', " ")));
    cells![outcome.node, result, format!("{} ms", outcome.duration_ms), or_dash(&outcome.detail)]
}
