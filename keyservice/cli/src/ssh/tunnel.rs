//! `keyvouch tunnel`: keeps `ssh -L` running, and fails over among the selected nodes.

use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use keylist::{Account, Digest, Name, Selector, Span};
use keyvouch_api::ssh::{Address, Ask, Purpose, Route};
use serde_json::json;

use super::connection::{BackgroundSsh, SshConnection, quote_config_word};
use super::fresh_keys::{FreshKeys, ShortGrantArgs};
use super::hosts;
use super::signals::Signals;
use super::temp_file::TempFile;
use crate::client::status_of;
use crate::output;
use crate::output::{OutputFormat, say, warn};
use crate::session::Session;
use crate::time::now;

/// How many nodes the tunnel holds grants on, so that it can fail over while the service is down.
const CANDIDATES: usize = 8;
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(MIN_BACKOFF)
    .with_max_delay(MAX_BACKOFF)
    .without_max_times();
/// The longest time between renewals of the short grants, which reveal new nodes and lost access.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(300);

/// Keep a local port forwarded to an address behind a cluster's nodes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch tunnel prod --nodes role=control --listen 6443 --to 10.96.0.1:443")]
pub struct TunnelCommand {
    cluster: Name,
    /// Tunnel through nodes that match this selector, such as role=worker,zone!=b [default: any]
    #[arg(long, value_name = "SELECTOR")]
    nodes: Option<Selector>,
    /// The local port, on loopback unless an address is given
    #[arg(long, value_name = "[IP:]PORT", value_parser = listen)]
    listen: SocketAddr,
    /// The address to forward to, as the nodes see it
    #[arg(long, value_name = "HOST:PORT")]
    to: Address,
    #[arg(long)]
    account: Option<Account>,
    /// How long connecting, the SSH handshake or a health check may take
    #[arg(long, default_value = "10s", value_name = "DURATION")]
    timeout: Span,
    /// The time between health checks
    #[arg(long, default_value = "10s", value_name = "DURATION")]
    check_every: Span,
    #[command(flatten)]
    grant_args: ShortGrantArgs,
}

fn listen(text: &str) -> Result<SocketAddr> {
    let address = text.parse().or_else(|_| format!("127.0.0.1:{text}").parse());
    address.ok().context("write a port, or IP:PORT")
}

struct Supervisor<'a> {
    tunnel: TunnelCommand,
    session: &'a Session,
    keys: FreshKeys<'a>,
    signals: Signals,
    /// A route to each granted node; never empty. The first is in use, or is the next to try.
    routes: Vec<Route>,
    renew_at: Instant,
    opens: u64,
    failures: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no such node that you have a role or grant for; see `keyvouch hosts`")]
struct NoNodes;

enum ConnectionEnd {
    Failed(anyhow::Error),
    Stopped,
}

impl TunnelCommand {
    pub fn run(mut self, session: &Session) -> Result<()> {
        ensure!(
            self.timeout.min(self.check_every).secs() > 0,
            "--timeout and --check-every must be 1s or more"
        );
        let free = TcpListener::bind(self.listen).and_then(|listener| listener.local_addr());
        self.listen =
            free.with_context(|| format!("--listen: cannot listen on {}", self.listen))?;
        let mut supervisor = Supervisor {
            tunnel: self,
            session,
            keys: FreshKeys::new(session.client()?)?,
            signals: Signals::catch()?,
            routes: Vec::new(),
            renew_at: Instant::now(),
            opens: 0,
            failures: 0,
        };
        supervisor.renew(None)?;
        supervisor.supervise()
    }
}

impl Supervisor<'_> {
    fn supervise(&mut self) -> Result<()> {
        let mut delays = BACKOFF.build();
        let mut failed_in_a_row = 0;
        loop {
            self.renew_if_due(None)?;
            let route = self.routes[0].clone();
            let opens = self.opens;
            let ConnectionEnd::Failed(cause) = self.run_connection(&route)? else { break };
            self.failures += 1;
            self.report("failed", &format!("{cause:#}"), Some(&route))?;
            if self.opens > opens {
                delays = BACKOFF.build();
                failed_in_a_row = 0;
            }
            failed_in_a_row += 1;
            if self.routes[0].target.host.id == route.target.host.id {
                self.routes.rotate_left(1);
            }
            // Back off, and look for other nodes, only after every node has failed.
            if failed_in_a_row % self.routes.len() == 0 {
                if self.signals.sleep(delays.next().unwrap_or(MAX_BACKOFF)).is_some() {
                    break;
                }
                self.renew_at = self.renew_at.min(Instant::now() + MAX_BACKOFF);
            }
        }
        self.report("stopped", "on a signal", None)
    }

    /// Opens the tunnel through one node, and returns when the tunnel fails or a signal arrives.
    fn run_connection(&mut self, route: &Route) -> Result<ConnectionEnd> {
        let timeout = self.tunnel.timeout.into();
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("s");
        let control = format!("ControlPath={}", quote_config_word(&socket.to_string_lossy())?);
        let forward = format!("{}:{}", self.tunnel.listen, self.tunnel.to);
        let options =
            ["-N", "-M", "-o", &control, "-o", "ExitOnForwardFailure=yes", "-L", &forward];
        let connection = SshConnection::unattended(route, timeout, "VERBOSE")?;
        let mut ssh = connection.to_target(
            &self.keys.target.file.path,
            &self.keys.jump.file.path,
            &options,
        )?;
        let mut ssh = BackgroundSsh::start(&mut ssh, Stdio::null())?;
        let mut stop = None;
        ssh.wait(timeout, || {
            stop = self.signals.next(Duration::ZERO);
            stop.is_some() || socket.exists()
        });

        let mut is_open = false;
        let mut check_at = Instant::now();
        while stop.is_none() {
            let has_ended = ssh.status().is_some();
            if has_ended || !socket.exists() {
                return Ok(ConnectionEnd::Failed(connection.failure(!has_ended).into()));
            }
            if check_at <= Instant::now() {
                if let Err(cause) = self.check(&control) {
                    return Ok(ConnectionEnd::Failed(cause));
                }
                check_at = Instant::now() + Duration::from(self.tunnel.check_every);
            }
            if !is_open {
                is_open = true;
                self.opens += 1;
                let detail = format!("{} leads to {}", self.tunnel.listen, self.tunnel.to);
                self.report("open", &detail, Some(route))?;
            }
            let node = &route.target.host.id;
            self.renew_if_due(Some(node))?;
            if self.routes.iter().all(|route| route.target.host.id != *node) {
                return Ok(ConnectionEnd::Failed(anyhow!(
                    "the node is no longer selected or granted"
                )));
            }
            stop = self
                .signals
                .next(check_at.min(self.renew_at).saturating_duration_since(Instant::now()));
        }
        Ok(ConnectionEnd::Stopped)
    }

    /// Checks the tunnel by making the node connect to `--to`. Connecting to the local port would
    /// prove nothing: ssh accepts before it asks the node, and many servers do not speak first.
    fn check(&self, control: &str) -> Result<()> {
        let log = TempFile::with_text("")?;
        let to = self.tunnel.to.to_string();
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "/dev/null", "-v", "-E", &log.path]);
        ssh.args(["-o", control, "-o", "ProxyCommand=false"]);
        let mut ssh = BackgroundSsh::start(ssh.args(["-W", &to, "tunnel"]), Stdio::piped())?;
        let is_open = || log.text().contains("master session id");
        ssh.wait(self.tunnel.timeout.into(), is_open);
        match ssh.status() {
            _ if is_open() => Ok(()),
            Some(_) => bail!("the node could not connect to {to}"),
            None => bail!("no connection to {to} within {}", self.tunnel.timeout),
        }
    }

    /// Renews the short grants when due. An outage is only a warning, but a refusal is an error.
    fn renew_if_due(&mut self, current: Option<&Name>) -> Result<()> {
        if self.renew_at <= Instant::now()
            && let Err(error) = self.renew(current)
        {
            if error.is::<NoNodes>()
                || matches!(status_of(&error), Some(401 | 403 | 404 | 409 | 422))
            {
                return Err(error);
            }
            warn(format!("could not renew the grants: {error:#}"));
            self.renew_at = Instant::now() + MAX_BACKOFF;
        }
        Ok(())
    }

    fn renew(&mut self, current: Option<&Name>) -> Result<()> {
        let TunnelCommand { cluster, nodes, to, account, timeout, grant_args, .. } = &self.tunnel;
        let client = self.session.client()?.within((*timeout).into());
        let mut hosts = hosts::fetch(&client, Some(cluster), nodes.as_ref())?;
        ensure!(!hosts.is_empty(), NoNodes);
        // Shuffle the hosts differently in each run, so that many tunnels spread over the nodes.
        let seed = Digest(self.keys.target.proof.public_key.fingerprint().0);
        hosts.sort_by_cached_key(|host| seed.then(host.id.as_str()));
        let position = hosts.iter().position(|host| Some(&host.id) == current);
        // Put the connected node first. With none, rotate by the failure count to try other nodes.
        let first = position.unwrap_or(self.failures as usize % hosts.len());
        hosts.rotate_left(first);
        let ask = Ask {
            cluster: Some(cluster.clone()),
            nodes: hosts.into_iter().take(CANDIDATES).map(|host| host.name).collect(),
            purpose: Purpose::Tunnel,
            to: Some(to.clone()),
            ..grant_args.ask(account.as_ref())
        };
        let routes = self.keys.request_for_target(ask, (*timeout).into())?.routes;
        let expiry = routes.iter().map(|route| route.target.expires_at).min();
        let left = expiry.context("the service granted nothing")?.since(now());
        self.renew_at = Instant::now()
            + (left.unwrap_or_default() / 2).clamp(MIN_BACKOFF, MAX_RENEWAL_INTERVAL);
        self.routes = routes;
        Ok(())
    }

    fn report(&self, event: &str, detail: &str, route: Option<&Route>) -> Result<()> {
        let node = route.map(|route| &route.target.host.name);
        let Self { opens, failures, .. } = self;
        if self.session.global.output != OutputFormat::Table {
            return output::json_line(&json!({
                "at": now(), "event": event, "node": node, "detail": detail,
                "listen": self.tunnel.listen, "opens": opens, "failures": failures,
            }));
        }
        let through = node.map(|node| format!(" through {node}")).unwrap_or_default();
        say(format!("{event}{through}: {detail} (opens {opens}, failures {failures})"));
        Ok(())
    }
}
