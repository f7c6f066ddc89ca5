//! `keyvouch export`: prints a cluster's grants as JSON or as authorized_keys lines.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::{Context, Result, ensure};
use keylist::{Account, Name, Selector};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::{KeyFilter, KeyGrant};
use keyvouch_api::nodes::Node;
use keyvouch_import::export::Export;

use crate::output::{OutputFormat, count, note, warn};
use crate::session::Session;
use crate::time::{now, timestamp};

/// Print a cluster's grants as JSON for `keyvouch import`, or one account's keys as authorized_keys
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch export prod > prod.json
  keyvouch export prod --account core --node web-1 > authorized_keys")]
pub struct ExportCommand {
    cluster: Name,
    /// Only the grants for this account
    #[arg(long, allow_hyphen_values = true)]
    account: Option<Account>,
    /// Only the grants that apply on this node
    #[arg(long)]
    node: Option<Name>,
    /// The format to print [default: authorized-keys with --account, and else json]
    #[arg(long, value_enum)]
    format: Option<ExportFormat>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormat {
    Json,
    #[value(alias = "authorized_keys")]
    AuthorizedKeys,
}

impl ExportCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let as_lines = self.account.is_some() && session.global.output != OutputFormat::Json;
        let as_lines =
            self.format.map_or(as_lines, |format| format == ExportFormat::AuthorizedKeys);
        ensure!(
            !as_lines || self.account.is_some(),
            "authorized_keys is for one account; give --account"
        );

        let client = session.client()?;
        let cluster = self.cluster.as_str();
        let now = now();
        let filter = KeyFilter { account: self.account, ..KeyFilter::default() };
        let mut grants: Vec<KeyGrant> = client.list(&["clusters", cluster, "keys"], &filter)?.items;
        let listed = grants.len();
        grants.iter_mut().for_each(|grant| grant.expires_at = grant.ends_at());
        grants.retain(|grant| grant.expires_at.is_none_or(|at| at > now));
        if grants.len() < listed {
            note(format!("Left out {}.", count(listed - grants.len(), "expired grant")));
        }
        for KeyGrant { id, refused, .. } in grants.extract_if(.., |grant| grant.refused.is_some()) {
            warn(format!(
                "grant {id} is left out, since nodes refuse it: {}",
                refused.unwrap_or_default()
            ));
        }
        let mut teams: Vec<TeamGrant> = client.list(&["clusters", cluster, "grants"], &())?.items;
        teams.retain(|team| team.expires_at.is_none_or(|at| at > now));
        teams.retain(|team| {
            filter.account.is_none() || team.account.is_none() || team.account == filter.account
        });
        if let Some(name) = &self.node {
            let node: Node = client.get(&["clusters", cluster, "nodes", name.as_str()])?;
            grants.retain(|grant| Selector::includes(&grant.nodes, &node.name, &node.labels));
            teams.retain(|team| Selector::includes(&team.nodes, &node.name, &node.labels));
        }

        let text = if as_lines {
            for TeamGrant { id, .. } in &teams {
                warn(format!(
                    "grant {id} is left out: a line cannot stand for a person or a group; see `keyvouch access`"
                ));
            }
            authorized_keys(&grants, self.node.is_some())?
        } else {
            let export = Export::new(self.cluster, now, grants, teams);
            serde_json::to_string_pretty(&export)? + "\n"
        };
        // Write directly, because `say` ignores a broken pipe and a truncated export must fail.
        let mut stdout = std::io::stdout();
        let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
        written.context("cannot write the export")
    }
}

/// Formats grants as authorized_keys lines, and warns of whatever a line cannot express. A grant is
/// left out if its line would allow more than the grant does.
fn authorized_keys(grants: &[KeyGrant], is_for_a_node: bool) -> Result<String> {
    let mut text = String::new();
    let mut written = Vec::new();
    for grant in grants {
        if let Some(nodes) = grant.nodes.as_ref().filter(|_| !is_for_a_node) {
            warn(format!(
                "grant {} is left out: a line cannot be limited to the nodes {nodes}; give --node",
                grant.id
            ));
            continue;
        }
        let options = grant.options.iter().map(ToString::to_string);
        let expiry = |at| format!("expiry-time=\"{}\"", timestamp(at).replace(['-', 'T', ':'], ""));
        let options = Vec::from_iter(options.chain(grant.expires_at.map(expiry))).join(",");
        let comment = grant.note.as_ref().map_or("", keylist::Note::as_str);
        writeln!(text, "{}", format!("{options} {} {comment}", grant.public_key).trim())?;
        written.push(grant);
    }
    let warn_if_lost = |has: fn(&KeyGrant) -> bool, what: &str| {
        let number = written.iter().filter(|grant| has(grant)).count();
        if number > 0 {
            warn(format!("{}: {what}", count(number, "grant")));
        }
    };
    warn_if_lost(
        |g| g.expires_at.is_some(),
        "sshd before 9.1 cannot read the expiry, and ignores the line",
    );
    warn_if_lost(|g| g.break_glass, "the break-glass flag is not exported");
    warn_if_lost(|g| g.person.is_some(), "the person is not exported");
    warn_if_lost(|g| g.reason.is_some(), "the reason is not exported");
    Ok(text)
}
