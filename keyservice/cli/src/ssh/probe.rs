//! `keyvouch probe`: tests a real login to each node, with a short grant that gives no shell.

use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use backon::BackoffBuilder;
use keylist::{Account, Name, Note, Selector, Span};
use keyvouch_api::ssh::{Ask, Host, NODES_PER_ASK, Purpose, Route};

use super::connection::{
    BackgroundSsh, LoginFailure, LoginStep, RETRIES, RETRY_DELAY, SshConnection,
};
use super::fresh_keys::{FreshKeys, REQUEST_TIMEOUT, ShortGrantArgs};
use super::hosts;
use crate::client::{ApiClient, ServiceError};
use crate::output::{Tabular, count, enum_name, or_dash, say};
use crate::session::Session;

/// Prove that login works, by logging in to each node. Exits 1 on any failure
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch probe prod --account core
  keyvouch probe prod --nodes role=worker --prometheus > keyvouch_probe.prom")]
pub struct ProbeCommand {
    cluster: Name,
    /// Only nodes that match this selector, such as role=worker,zone!=b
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
    /// The reason, for the audit trail
    #[arg(long)]
    reason: Option<Note>,
    /// Print the results as Prometheus metrics
    #[arg(long)]
    prometheus: bool,
}

#[derive(serde::Serialize)]
struct ProbeResult {
    node: Name,
    ok: bool,
    /// The step that failed.
    step: Option<LoginStep>,
    detail: Option<String>,
    duration_ms: u128,
}

impl ProbeResult {
    fn new(node: &Name, failure: Option<LoginFailure>, duration: Duration) -> Self {
        let (step, detail) = failure.map(|failure| (failure.step, failure.detail)).unzip();
        let duration_ms = duration.as_millis();
        Self { node: node.clone(), ok: step.is_none(), step, detail, duration_ms }
    }

    fn ungranted(node: &Name, detail: String) -> Self {
        Self::new(node, Some(LoginFailure { step: LoginStep::Grant, detail }), Duration::ZERO)
    }
}

impl ProbeCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        ensure!(self.timeout.secs() > 0, "--timeout must be 1s or more");
        let client = session.client()?;
        let mut results = Vec::new();
        let hosts = hosts::fetch(client, Some(&self.cluster), self.nodes.as_ref())?;
        ensure!(
            !hosts.is_empty(),
            "there is no such node to probe; see `keyvouch hosts {}`",
            self.cluster
        );
        // Limit a batch to four logins per thread, so that all finish before their grants expire.
        for batch in hosts.chunks(NODES_PER_ASK.min(4 * usize::from(self.parallel))) {
            results.extend(self.probe_all(client, batch).unwrap_or_else(|error| {
                let each =
                    error.downcast_ref().map_or(&[][..], |ServiceError(problem)| &problem.errors);
                let failed = |(index, host): (usize, &Host)| {
                    ProbeResult::ungranted(
                        &host.name,
                        each.get(index).map_or(format!("{error:#}"), |own| own.detail.clone()),
                    )
                };
                batch.iter().enumerate().map(failed).collect()
            }));
        }
        results.sort_by(|a, b| a.node.cmp(&b.node));
        let failed = results.iter().filter(|o| !o.ok).count();
        let total = count(results.len(), "node");
        if self.prometheus {
            self.print_metrics(&results);
        } else {
            session.print_list(results, "No node was probed.")?;
        }
        ensure!(failed == 0, "login failed on {failed} of {total}");
        Ok(())
    }

    fn probe_all(&self, client: &ApiClient, hosts: &[Host]) -> Result<Vec<ProbeResult>> {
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
                    Some(LoginFailure { step: LoginStep::Dial, detail: format!("{error:#}") })
                });
                ProbeResult::new(&route.target.host.name, failure, start.elapsed())
            }))
        };
        let mut results: Vec<_> = std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..self.parallel).map(|_| scope.spawn(work)));
            let join = |worker: std::thread::ScopedJoinHandle<'_, _>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().flat_map(join).collect()
        });
        results
            .extend(granted.refused.into_iter().map(|r| ProbeResult::ungranted(&r.node, r.detail)));
        Ok(results)
    }

    fn log_in(&self, route: &Route, keys: &FreshKeys<'_>) -> Result<Option<LoginFailure>> {
        let deadline = Instant::now() + Duration::from(self.timeout);
        let mut delays = RETRIES.build();
        let left = || deadline.saturating_duration_since(Instant::now());
        loop {
            let connection = SshConnection::unattended(route, self.timeout.into(), "DEBUG1")?;
            let mut ssh =
                connection.to_target(&keys.target.file.path, &keys.jump.file.path, &["-T"])?;
            let mut ssh = BackgroundSsh::start(&mut ssh, Stdio::null())?;
            ssh.wait(left(), || false);
            let status = ssh.status();
            if status.is_some_and(|status| status.success()) {
                return Ok(None);
            }
            let may_retry = connection.refused_before_sync() && left() > 2 * RETRY_DELAY;
            match delays.next().filter(|_| may_retry) {
                Some(delay) => std::thread::sleep(delay),
                None => return Ok(Some(connection.failure(status.is_none()))),
            }
        }
    }

    /// Prints Prometheus metrics. Cluster and node names never need escaping in a label.
    fn print_metrics(&self, results: &[ProbeResult]) {
        let gauge = |name: &str, help: &str| {
            say(format!("# HELP keyvouch_probe_{name} {help}"));
            say(format!("# TYPE keyvouch_probe_{name} gauge"));
        };
        let labels = |o: &ProbeResult| format!(r#"cluster="{}",node="{}""#, self.cluster, o.node);
        gauge("success", "Whether the login worked.");
        for result in results {
            say(format!("keyvouch_probe_success{{{}}} {}", labels(result), u8::from(result.ok)));
        }
        gauge("duration_seconds", "How long it took.");
        for result in results {
            let seconds = result.duration_ms as f64 / 1e3;
            say(format!("keyvouch_probe_duration_seconds{{{}}} {seconds}", labels(result)));
        }
        gauge("failed", "The step at which it failed.");
        for result in results.iter().filter(|result| !result.ok) {
            let step = enum_name(result.step);
            say(format!(r#"keyvouch_probe_failed{{{},step="{step}"}} 1"#, labels(result)));
        }
    }
}

impl Tabular for ProbeResult {
    const HEADER: &[&str] = &["NODE", "RESULT", "TIME", "DETAIL"];

    fn row(&self) -> Vec<String> {
        let failure =
            self.step.map(|step| format!("failed: {}", enum_name(step).replace('_', " ")));
        let time = format!("{} ms", self.duration_ms);
        cells![self.node, failure.as_deref().unwrap_or("ok"), time, or_dash(&self.detail)]
    }
}
