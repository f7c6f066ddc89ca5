//! `keyvouch hosts` and `known-hosts`, and the names by which ssh may know a node.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use keylist::{Digest, Name, Selector};
use keyvouch_api::ssh::{Host, HostFilter};
use keyvouch_data_dir::{user_dirs, write_file};
use serde::Serialize;

use crate::client::{ApiClient, is_outage, status_of};
use crate::output::{Tabular, joined, or_dash, say, warn};
use crate::session::Session;

/// How long to wait for the service before using the cached hosts, if there are any.
const SERVICE_TIMEOUT: Duration = Duration::from_secs(3);

/// How old the copy of a whole cluster's hosts may get, while only single ones are asked for.
const RENEW_ALL_AFTER: Duration = Duration::from_secs(86_400);

/// List the nodes that you can reach, with their addresses and jump hosts
#[derive(clap::Args)]
pub struct HostsCommand {
    cluster: Option<Name>,
    /// Only nodes that match this selector, such as role=worker,zone!=b
    #[arg(long, value_name = "SELECTOR")]
    nodes: Option<Selector>,
}

/// Print a cluster's host keys as known_hosts lines
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch known-hosts prod > ~/.ssh/known_hosts.prod
  ssh -o KnownHostsCommand='/usr/bin/keyvouch known-hosts prod %H' -o HostKeyAlias=web-1 192.0.2.7")]
pub struct KnownHostsCommand {
    cluster: Name,
    /// Only the node with this name or id, as ssh's %H gives it. An unknown one prints nothing
    host: Option<String>,
}

impl HostsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let filter =
            HostFilter { cluster: self.cluster, nodes: self.nodes, ..HostFilter::default() };
        let empty = "No such nodes that you have a role or grant for.";
        session.list::<Host>(&["hosts"], &filter, empty)
    }
}

impl Tabular for Host {
    const HEADER: &[&str] = &["CLUSTER", "NAME", "ADDRESS", "JUMP", "HOST KEYS"];

    fn row(&self) -> Vec<String> {
        let keys = self.host_keys.iter().map(|key| key.algorithm());
        let keys = joined(keys.chain(self.has_held_keys.then_some("others pending")));
        cells![self.cluster, self.name, self.address, or_dash(&self.jump), keys]
    }
}

pub fn fetch(
    client: &ApiClient,
    cluster: Option<&Name>,
    nodes: Option<&Selector>,
) -> Result<Vec<Host>> {
    let filter =
        HostFilter { cluster: cluster.cloned(), nodes: nodes.cloned(), ..HostFilter::default() };
    Ok(client.list(&["hosts"], &filter)?.items)
}

/// Returns each host's names: `NAME`, `NAME.CLUSTER` and, last, its id. A node chooses its own
/// name, so names that could impersonate another host are left out: any that two hosts share when
/// ssh lowercases them, and a bare name that looks like a domain, an address or an id.
pub fn names(hosts: &[Host]) -> Vec<Vec<String>> {
    let candidates = |Host { name, cluster, id, .. }: &Host| {
        let bare = name.to_string();
        let lower = name.as_str().to_ascii_lowercase();
        let is_ambiguous = bare.contains('.') || lower.starts_with("n_") || lower == "localhost";
        let names = [Some(bare).filter(|_| !is_ambiguous), Some(format!("{name}.{cluster}"))];
        (Vec::from_iter(names.into_iter().flatten()), id.to_string())
    };
    let mut name_counts = HashMap::<_, usize>::new();
    for name in hosts.iter().flat_map(|host| candidates(host).0) {
        *name_counts.entry(name.to_ascii_lowercase()).or_default() += 1;
    }
    let unshared = |(mut names, id): (Vec<String>, String)| {
        names.retain(|name| name_counts[&name.to_ascii_lowercase()] == 1);
        names.push(id);
        names
    };
    hosts.iter().map(candidates).map(unshared).collect()
}

fn cache_file(client: &ApiClient, cluster: &Name, host: Option<&str>) -> Option<PathBuf> {
    let one = host.map_or(String::new(), |host| format!("/{:.16}", Digest::of(host)));
    let service = Digest::of(&client.endpoint.url);
    user_dirs().get_cache_file(format!("hosts-{service:.16}-{cluster}{one}.json"))
}

/// Caches all of a cluster's hosts, or those that may be `host`, if there is a place for them.
pub fn save(
    client: &ApiClient,
    cluster: &Name,
    host: Option<&str>,
    hosts: &[impl Serialize],
) -> Result<()> {
    if let Some(path) = cache_file(client, cluster, host) {
        let _ = std::fs::create_dir_all(path.with_file_name(""));
        let _ = write_file(&path, &serde_json::to_string(hosts)?, 0o600);
    }
    Ok(())
}

/// Fetches the cluster's hosts, or only those that may be `host`, and caches them. So ssh can still
/// verify a node during an outage, or after the sign-in has expired.
pub fn fetch_or_use_cache(
    client: &ApiClient,
    cluster: &Name,
    host: Option<&str>,
) -> Result<Vec<Host>> {
    let file = |host| cache_file(client, cluster, host);
    let age = file(None).and_then(|all| all.metadata().ok()?.modified().ok()?.elapsed().ok());
    let own = file(host);
    let host = host.filter(|_| age.is_some_and(|age| age < RENEW_ALL_AFTER));
    let dated = |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?, path));
    let saved = [file(None), own].into_iter().flatten().filter_map(dated).max();
    let client = if saved.is_some() { &client.within(SERVICE_TIMEOUT) } else { client };
    let filter = HostFilter {
        cluster: Some(cluster.clone()),
        host: host.map(Into::into),
        ..HostFilter::default()
    };
    let error = match client.list::<Host>(&["hosts"], &filter).map(|hosts| hosts.items) {
        Ok(hosts) => return save(client, cluster, host, &hosts).map(|()| hosts),
        Err(error) => error,
    };
    let is_signed_out = status_of(&error) == Some(401);
    let saved = saved.filter(|_| is_outage(&error) || is_signed_out);
    let saved = saved.and_then(|(_, path)| std::fs::read(path).ok());
    let Some(hosts) = saved.and_then(|saved| serde_json::from_slice(&saved).ok()) else {
        return Err(error);
    };
    warn(format!("using saved host keys: {error:#}"));
    Ok(hosts)
}

impl KnownHostsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        // For a port other than 22, ssh asks about `[HOST]:PORT`. Match on the host alone.
        let wanted = self.host.as_deref().map(|host| {
            let with_port = host.strip_prefix('[').and_then(|rest| rest.split_once("]:"));
            with_port.map_or(host, |(host, _port)| host)
        });
        let hosts = fetch_or_use_cache(session.client()?, &self.cluster, wanted)?;
        let is_wanted =
            |name: &String| wanted.is_none_or(|wanted| name.eq_ignore_ascii_case(wanted));
        for (host, names) in hosts.iter().zip(names(&hosts)) {
            if names.iter().any(is_wanted) {
                host.host_keys.iter().for_each(|key| say(format!("{} {key}", names.join(","))));
            }
        }
        Ok(())
    }
}
