//! `keyvouch drift`: reports what bypasses the service on nodes, and adopts or revokes stray keys.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use keylist::{Fingerprint, Line, Name, Note, Span};
use keyvouch_api::PartialListing;
use keyvouch_api::drift::{DriftFilter, NodeDrift, StrayKey, StrayState};
use keyvouch_api::revocations::{Revoke, Revoked};
use keyvouch_import as import;
use keyvouch_import::{KeyBatch, Settings, Unreadable};

use crate::batch::BatchArgs;
use crate::key_search;
use crate::listing::{InCluster, of_all_clusters};
use crate::output::{count, enum_name, joined, note, or_dash, say, table, warn};
use crate::session::Session;
use crate::time::{now, relative};

/// Show stray keys, which bypass the service on nodes, and grant or revoke them
#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("action").args(["adopt", "revoke"]).requires("cluster")),
    after_help = "\
Examples:
  keyvouch drift prod
  keyvouch drift prod --adopt SHA256:W01lpry4WEGh5wiATPIo0i2eS2l9IOjPpJlsz4NzwtI --node web-1
  keyvouch drift prod --revoke SHA256:W01lpry4WEGh5wiATPIo0i2eS2l9IOjPpJlsz4NzwtI"
)]
pub struct DriftCommand {
    /// [default: all that you may view]
    cluster: Option<Name>,
    /// Only this node
    #[arg(long, requires = "cluster")]
    node: Option<Name>,
    /// Report a node as silent if it has not been heard from for this long [default: 15m]
    #[arg(long, value_name = "DURATION", conflicts_with = "action")]
    silent_after: Option<Span>,
    /// Exit 1 if any node has drift
    #[arg(long, conflicts_with = "action")]
    check: bool,
    /// Grant this stray key, with its account and options, on only the nodes where it works now
    #[arg(long, value_name = "KEY")]
    adopt: Option<String>,
    /// Add these sshd options to the adopted key, such as from="192.0.2.0/24"
    #[arg(long, requires = "adopt")]
    options: Option<String>,
    /// Revoke this stray key in the whole cluster
    #[arg(long, value_name = "KEY")]
    revoke: Option<String>,
    /// Revoke even if the key has grants, or works on nodes other than --node
    #[arg(long, requires = "revoke")]
    force: bool,
    /// The reason, for the audit trail
    #[arg(long, requires = "action")]
    reason: Option<Note>,
    #[command(flatten)]
    batch_args: BatchArgs,
}

impl DriftCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let Some(cluster) = &self.cluster else {
            let drift =
                of_all_clusters::<NodeDrift>(session.client()?, "drift", &self.filter(None, None))?;
            let named = drift.items.iter().map(|InCluster(cluster, drift)| {
                Ok(NodeDrift {
                    node: format!("{}.{cluster}", drift.node).parse()?,
                    ..drift.clone()
                })
            });
            return self.show(session, &drift, &named.collect::<Result<Vec<_>>>()?);
        };
        let key = self.adopt.as_ref().or(self.revoke.as_ref());
        let key = key
            .map(|key| key_search::find(session, key, true))
            .transpose()?
            .map(|key| key.fingerprint);
        let drift = fetch(session, cluster, &self.filter(self.node.clone(), key))?;
        let Some(key) = key else { return self.show(session, &drift, &drift.items) };
        ensure!(
            strays(&drift.items).next().is_some(),
            "{} reported no stray {key}; see `keyvouch drift {cluster}`",
            self.node.as_ref().map_or("the nodes", Name::as_str),
        );
        match self.adopt {
            Some(_) => self.adopt(session, cluster, key, &drift.items),
            None => self.revoke(session, cluster, key),
        }
    }

    fn filter(&self, node: Option<Name>, fingerprint: Option<Fingerprint>) -> DriftFilter {
        DriftFilter { node, fingerprint, silent_after: self.silent_after, ..DriftFilter::default() }
    }

    fn show(
        &self,
        session: &Session,
        reply: &impl serde::Serialize,
        nodes: &[NodeDrift],
    ) -> Result<()> {
        let has_drifted = |node: &&NodeDrift| !node.strays.is_empty() || !findings(node).is_empty();
        let drifted = nodes.iter().filter(has_drifted).count();
        session.print(reply, |_| {
            let rows =
                nodes.iter().flat_map(|n| findings(n).into_iter().map(|f| cells![n.node, f]));
            section(&["NODE", "FINDING"], rows.collect());
            let header = ["NODE", "ACCOUNT", "FINGERPRINT", "STATE", "SOURCE", "COMMENT"];
            section(&header, strays(nodes).map(row).collect());
            say(format!("Drift on {drifted} of {}.", count(nodes.len(), "node")));
            if strays(nodes).any(|(_, stray)| stray.state == StrayState::Live && !stray.granted) {
                let cluster = self.cluster.as_ref().map_or("CLUSTER", Name::as_str);
                note(format!(
                    "Keep or ban a key: keyvouch drift {cluster} --adopt|--revoke FINGERPRINT"
                ));
            }
        })?;
        ensure!(!self.check || drifted == 0, "drift on {}", count(drifted, "node"));
        Ok(())
    }

    fn adopt(
        &self,
        session: &Session,
        cluster: &Name,
        key: Fingerprint,
        nodes: &[NodeDrift],
    ) -> Result<()> {
        let live: Vec<_> = strays(nodes).filter(|(_, stray)| stray.live).collect();
        ensure!(
            !live.is_empty(),
            "{key} is inert, so adopting it would let in a key that is now kept out; if you mean to, use `keyvouch key add`"
        );
        let (reason, options) = (self.reason.clone(), self.options.clone());
        let settings = Settings { reason, options, ..Settings::new(cluster.clone(), now()) };
        let gaps = live.iter().flat_map(|(node, stray)| {
            let gaps = node.scan.iter().flat_map(|scan| &scan.gaps);
            let own = gaps.filter(|gap| gap.starts_with(&format!("{}: ", stray.account)));
            own.map(|gap| format!("{}: {gap}", node.node))
        });
        BTreeSet::from_iter(gaps).iter().for_each(warn);
        let mut batch = KeyBatch::default();
        for (NodeDrift { node, scan, .. }, StrayKey { account, line, source, .. }) in live {
            let gaps = scan.as_ref().map_or(&[][..], |scan| &scan.gaps);
            let source = format!("{node}:{source}");
            match line {
                Some(line) => {
                    batch.add(source, import::read_stray(node, gaps, account, line, &settings))
                }
                None => {
                    let cause = "the line is too long to adopt; use `keyvouch key add`".into();
                    batch.remarks.refuse_file(source, Unreadable { line: 0, cause }, true);
                }
            }
        }
        self.batch_args.import(session, cluster, batch)
    }

    /// Revokes a stray key. Any user can copy someone else's public key into a key file, so without
    /// `--force` this refuses a key that has grants or works on nodes other than `--node`.
    fn revoke(&self, session: &Session, cluster: &Name, key: Fingerprint) -> Result<()> {
        let client = session.client()?;
        let everywhere = fetch(session, cluster, &self.filter(None, Some(key)))?.items;
        let live_on =
            || everywhere.iter().filter(|node| node.strays.iter().any(|stray| stray.live));
        let revoke = |dry_run, force| {
            let request = Revoke {
                fingerprint: Some(key),
                reason: self.reason.clone(),
                dry_run: Some(dry_run),
                force: Some(force),
                ..Revoke::default()
            };
            client.post::<Revoked>(&["clusters", cluster.as_str(), "revocations"], &request)
        };
        if !self.force {
            let others = live_on().filter(|n| self.node.as_ref().is_some_and(|own| *own != n.node));
            let others = others.count();
            ensure!(
                others == 0,
                "a revocation holds in the whole cluster, and {key} is live on {} too; add --force, or delete it on that one node",
                count(others, "other node")
            );
            let grants_matched = revoke(true, true)?.revocation.grants_matched;
            let is_revoked = strays(&everywhere).any(|(_, s)| s.state == StrayState::Revoked);
            ensure!(
                grants_matched == 0 || is_revoked,
                "{key} has {} in {cluster}, which revoking would end; see `keyvouch key list {cluster} --key {key}`, and add --force",
                count(grants_matched, "grant")
            );
        }
        let revoked = revoke(self.batch_args.dry_run, self.force)?;
        session.print(&revoked, |Revoked { revocation, .. }| {
            say(if self.batch_args.dry_run {
                format!("Would revoke {key} in cluster {cluster}.")
            } else {
                format!("Revoked {key} in cluster {cluster} (revocation {}).", revocation.id)
            });
        })?;
        let without_krl: Vec<_> =
            live_on().filter(|node| !reads_krl(node)).map(|n| &n.node).collect();
        if !without_krl.is_empty() {
            warn(format!(
                "sshd does not read the KRL on {}, so the key still works there; delete its line",
                joined(without_krl)
            ));
        }
        Ok(())
    }
}

fn fetch(
    session: &Session,
    cluster: &Name,
    filter: &DriftFilter,
) -> Result<PartialListing<NodeDrift>> {
    session.client()?.list(&["clusters", cluster.as_str(), "drift"], filter)
}

fn strays(nodes: &[NodeDrift]) -> impl Iterator<Item = (&NodeDrift, &StrayKey)> {
    nodes.iter().flat_map(|node| node.strays.iter().map(move |stray| (node, stray)))
}

fn reads_krl(node: &NodeDrift) -> bool {
    node.scan.as_ref().is_some_and(|scan| scan.reads_krl)
}

/// A node's problems, other than its stray keys.
fn findings(node: &NodeDrift) -> Vec<String> {
    let mut findings = Vec::new();
    if node.silent {
        findings.push(format!("silent: last seen {}", relative(node.last_seen)));
    }
    let Some(scan) = &node.scan else {
        findings.push("never scanned; run `keyvouch-helper install` there".into());
        return findings;
    };
    if !scan.wired {
        findings.push("sshd is not wired to the helper; run `keyvouch-helper doctor` there".into());
    }
    if !scan.reads_krl {
        findings.push("sshd does not read the KRL, so a revoked key in a file works".into());
    }
    if scan.stale {
        findings.push(format!("last scanned {}", relative(scan.scanned_at)));
    }
    findings.extend(scan.gaps.iter().map(|gap| format!("scan gap: {gap:.200}")));
    findings
}

fn row((node, stray): (&NodeDrift, &StrayKey)) -> Vec<String> {
    let more = match stray.state {
        StrayState::Revoked if stray.gets_in => ", still works",
        _ if stray.granted => ", granted",
        _ => "",
    };
    let line = stray.line.as_deref().and_then(|line| Line::parse(line).ok());
    cells![
        node.node,
        format!("{:.32}", stray.account),
        or_dash(&stray.fingerprint),
        format!("{}{more}", enum_name(stray.state)),
        format!("{:.100}", stray.source),
        format!("{:.40}", line.map_or("", |line| line.comment)),
    ]
}

fn section(header: &[&str], rows: Vec<Vec<String>>) {
    if !rows.is_empty() {
        table(header, rows);
        say("");
    }
}
