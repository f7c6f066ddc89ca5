//! `keyvouch revoke` bans a key or a person, and `keyvouch revocation` lists and lifts those bans.

use anyhow::{Result, bail, ensure};
use keylist::{Name, Note, PersonName, Span, Time};
use keyvouch_api::revocations::{
    Lift, Receipt, Revocation, RevocationFilter, RevocationKind, Revoke, Revoked,
};
use serde_json::json;

use crate::client::ApiClient;
use crate::ids::id_of;
use crate::output::{Tabular, joined, note, or_dash, say};
use crate::session::Session;
use crate::time::{parse_since, relative};
use crate::{key_search, offboarding, receipt};

/// Ban a key or a person, until an admin lifts the revocation
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch revoke stolen.pub --reason 'laptop stolen' --wait
  keyvouch revoke SHA256:W01lpry4WEGh5wiATPIo0i2eS2l9IOjPpJlsz4NzwtI --cluster prod
  keyvouch revoke --person ann --dry-run
  keyvouch revoke stolen.pub --with-made --since 6h --dry-run")]
pub struct RevokeCommand {
    /// A public key or its file, a fingerprint, a log line with one, or `-` for standard input
    #[arg(value_name = "KEY", required_unless_present = "person")]
    key: Option<String>,
    /// Revoke a person: their present and future keys, and their tokens
    #[arg(long, conflicts_with = "key")]
    person: Option<PersonName>,
    /// Revoke only in this cluster [default: all clusters for an admin or for your own key, else
    /// all those where you may revoke]
    #[arg(long)]
    cluster: Option<Name>,
    /// The reason, for the audit trail
    #[arg(long)]
    reason: Option<Note>,
    /// Revoke a fingerprint that the service has never seen
    #[arg(long)]
    unseen: bool,
    /// Revoke even a CA key, a cluster's last break-glass key, or the last admin's last key
    #[arg(long)]
    force: bool,
    /// After a theft: also undo the grants and other access that the key or the person created
    #[arg(long)]
    with_made: bool,
    /// With --with-made, undo only what was created since this date or time, or since this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_since, requires = "with_made")]
    since: Option<Time>,
    /// Say what would happen, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    waiting: WaitArgs,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// Wait until every node has confirmed and nothing known lets the key in, or else exit 1
    #[arg(long)]
    wait: bool,
    /// How long to wait for nodes to confirm
    #[arg(long, value_name = "DURATION", default_value = "30s", requires = "wait")]
    timeout: Span,
}

/// List revocations, show their receipts, and lift them
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch revocation show r_5f0c8e1a9b3d7246 --wait
  keyvouch revocation lift r_5f0c8e1a9b3d7246 --reason 'revoked by mistake'")]
pub enum RevocationCommand {
    /// List revocations
    List {
        /// Only the revocations that apply in this cluster
        #[arg(long)]
        cluster: Option<Name>,
        #[arg(long, value_name = "KEY")]
        key: Option<String>,
    },
    /// Show which nodes enforce a revocation
    Show {
        id: String,
        #[command(flatten)]
        waiting: WaitArgs,
    },
    /// Lift a revocation, so that its keys can be granted again. Their old grants stay removed
    Lift {
        id: String,
        #[arg(long)]
        reason: Note,
        /// Let a revoked person have new keys, but keep their old keys banned
        #[arg(long)]
        keep_keys: bool,
    },
}

fn route(cluster: &Option<Name>) -> Vec<&str> {
    cluster.iter().flat_map(|name| ["clusters", name.as_str()]).chain(["revocations"]).collect()
}

impl RevokeCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let request = self.request(session)?;
        self.check_seen(session, &request)?;
        let wait = self.waiting.timeout();
        let outcomes = session.for_each_service(wait, |client| {
            let revoked: Revoked = client.post(&route(&self.cluster), &request)?;
            if !session.global.all_contexts {
                session.if_table(|| self.describe(&revoked));
            }
            let receipt = self.waiting.wait_for_receipt(client, &revoked)?;
            Ok((revoked, receipt))
        })?;

        let mut replies = Vec::new();
        let mut result = Ok(());
        for (context, client, (revoked, receipt)) in &outcomes.answers {
            session.if_table(|| {
                if session.global.all_contexts {
                    say(format!("[{context}]"));
                    self.describe(revoked);
                }
                if self.dry_run {
                    offboarding::print_ways_in(client, revoked);
                }
                offboarding::print_remaining_access(revoked, receipt.as_ref(), self.dry_run);
            });
            result = result.and(self.offer_to_take_back(client, &request, revoked));
            result = result.and(receipt.as_ref().map_or(Ok(()), receipt::ensure_complete));
            replies.push((context.clone(), offboarding::merged(&[json!(revoked), json!(receipt)])));
        }
        session.print_each(replies)?;
        outcomes.ensure_all_succeeded().and(result)
    }

    fn describe(&self, revoked: &Revoked) {
        offboarding::print_changes(revoked, self.dry_run);
        if self.cluster.is_none() && revoked.revocation.scope().is_some() {
            say(format!(
                "That is in all of your clusters where you may revoke it, and no others: {}. An admin can revoke in all.",
                revoked.revocation.scope_in_words()
            ));
        }
    }

    /// Offers to undo the grants and credentials created by sign-ins with the revoked key, which
    /// may be a thief's work. A revoked person's work is not suspect, so gets no such offer.
    fn offer_to_take_back(
        &self,
        client: &ApiClient,
        request: &Revoke,
        revoked: &Revoked,
    ) -> Result<()> {
        let mut refused = revoked.not_taken_back.clone();
        if !self.with_made && !self.dry_run && self.person.is_none() && !revoked.made.is_empty() {
            match offboarding::pick(&revoked.made)? {
                None => note(
                    "To undo what a thief made, run this again with --with-made and --since TIME. If it has signed you out, ask an admin to do that now.",
                ),
                Some(picked) if picked.is_empty() => {}
                only => {
                    let request = Revoke { with_made: Some(true), only, ..request.clone() };
                    let again: Revoked = client.post(&route(&self.cluster), &request)?;
                    for made in &again.taken_back {
                        note(format!("Took back {}.", offboarding::format_made(made)));
                    }
                    refused = again.not_taken_back;
                }
            }
        }
        let names = joined(refused.iter().map(offboarding::format_made));
        ensure!(refused.is_empty(), "you lack the role to take back {names}; ask an admin");
        Ok(())
    }

    fn request(&self, session: &Session) -> Result<Revoke> {
        let mut request = Revoke {
            person: self.person.clone(),
            reason: self.reason.clone(),
            force: Some(self.force),
            dry_run: Some(self.dry_run),
            with_made: self.with_made.then_some(true),
            since: self.since,
            ..Revoke::default()
        };
        if let Some(key) = &self.key {
            (request.fingerprint, request.public_key) =
                key_search::find(session, key, true)?.fields();
        }
        Ok(request)
    }

    /// Refuses a fingerprint that no service has seen, so that a typo does not look like success.
    fn check_seen(&self, session: &Session, request: &Revoke) -> Result<()> {
        let Some(key) = request.fingerprint.filter(|_| !self.unseen) else { return Ok(()) };
        let preview = Revoke {
            dry_run: Some(true),
            force: Some(true),
            with_made: None,
            since: None,
            ..request.clone()
        };
        let previews = session.for_each_service(None, |client| {
            client.post::<Revoked>(&route(&self.cluster), &preview)
        })?;
        if !previews.answers.iter().any(|(_, _, preview)| preview.seen) {
            previews.ensure_all_succeeded()?;
            bail!(
                "the service has never seen {key}, so nothing was revoked; check it, or add --unseen"
            );
        }
        Ok(())
    }
}

impl WaitArgs {
    fn timeout(&self) -> Option<Span> {
        self.wait.then_some(self.timeout)
    }

    pub fn wait_for_receipt(
        &self,
        client: &ApiClient,
        revoked: &Revoked,
    ) -> Result<Option<Receipt>> {
        self.timeout()
            .map(|timeout| receipt::wait(client, revoked.revocation.id.as_str(), timeout))
            .transpose()
    }
}

impl RevocationCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { cluster, key } => {
                let filter = RevocationFilter {
                    fingerprint: key_search::filter(session, key)?,
                    ..RevocationFilter::default()
                };
                session.list::<Revocation>(&route(&cluster), &filter, "No revocations.")
            }
            Self::Show { id, waiting } if waiting.wait => {
                let id = id_of::<Revocation>(session, &["revocations"], id)?;
                let receipt = receipt::wait(session.client()?, &id, waiting.timeout)?;
                session.print(&receipt, receipt::print)?;
                receipt::ensure_complete(&receipt)
            }
            Self::Show { id, .. } => {
                let id = id_of::<Revocation>(session, &["revocations"], id)?;
                session.print(&session.client()?.get(&["revocations", &id])?, receipt::print)
            }
            Self::Lift { id, reason, keep_keys } => {
                let id = id_of::<Revocation>(session, &["revocations"], id)?;
                let request = Lift { reason, keep_keys: keep_keys.then_some(true) };
                let lifted = session.client()?.post(&["revocations", &id, "lift"], &request)?;
                session.print(&lifted, |lifted: &Revocation| {
                    say(match &lifted.person {
                        Some(person) if keep_keys => format!("{person} may have new keys. Revocation {id} still bans the old ones."),
                        _ => format!("Lifted revocation {id}. The keys' own grants stay removed; a grant to a person on whom one is still registered holds again."),
                    });
                    if lifted.kind == RevocationKind::Revocation && lifted.person.is_some() && lifted.scope().is_none() {
                        note("If they are a person of the service, they stay suspended until `keyvouch person resume`. Then register their keys, and give back their groups, grants and roles.");
                    }
                })
            }
        }
    }
}

impl Tabular for Revocation {
    const HEADER: &[&str] = &["ID", "KEY OR PERSON", "CLUSTER", "MADE", "STATE", "REASON"];

    fn row(&self) -> Vec<String> {
        let bans_old_keys_only = self.person.is_some() && !self.binds_person;
        let state = match (self.kind, self.lifted_at) {
            (RevocationKind::Suspension, Some(_)) => "suspension ended",
            (_, Some(_)) => "lifted",
            (RevocationKind::Suspension, None) => "suspended",
            (RevocationKind::Removal, None) => "removed",
            (RevocationKind::Revocation, None) if bans_old_keys_only => "old keys only",
            (RevocationKind::Revocation, None) => "in force",
        };
        let subject = self.fingerprint.map_or_else(|| or_dash(&self.person), |key| key.to_string());
        let scope = self.scope().map_or("(all)".into(), joined);
        cells![self.id, subject, scope, relative(self.created_at), state, or_dash(&self.reason)]
    }
}
