//! `keyvouch revoke` and `keyvouch revocation`.

use anyhow::{Result, bail};
use keylist::{Fingerprint, Name, Note, PersonName, Span};

use serde_json::{Value, json};

use super::key_file::Named;
use super::output::{Tabular, count, note, or_dash, relative, say};
use super::{Session, key_file, offboarding, receipt};
use crate::api::revocations::{self as api, Lift, Receipt, Revocation, RevocationFilter, Revoked};

/// Ban a key, or a person's keys, for good
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch revoke stolen.pub --reason 'laptop stolen' --wait
  keyvouch revoke SHA256:W01lpry4WEGh5wiATPIo0i2eS2l9IOjPpJlsz4NzwtI --cluster prod
  keyvouch revoke --person ann --dry-run")]
pub struct Revoke {
    /// A SHA256: fingerprint, a public key file, or `-` for standard input
    #[arg(value_name = "FINGERPRINT|FILE", required_unless_present = "person")]
    key: Option<String>,
    /// Revoke all of a person's keys
    #[arg(long, conflicts_with = "key")]
    person: Option<PersonName>,
    /// In this cluster alone [default: in all, which takes an admin]
    #[arg(long)]
    cluster: Option<Name>,
    /// Why, for the record
    #[arg(long)]
    reason: Option<Note>,
    /// Although the service has never seen this fingerprint
    #[arg(long)]
    unseen: bool,
    /// Although it is a CA, a cluster's last break-glass key, or the last admin's
    #[arg(long)]
    force: bool,
    /// Also take back, without asking, all that the person or the key's sign-ins made
    #[arg(long, conflicts_with = "dry_run")]
    with_made: bool,
    /// Say what would happen, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub struct Waiting {
    /// Wait until every node has confirmed; else list the pending ones and exit 1
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "30s", requires = "wait")]
    timeout: Span,
}

/// List revocations, show their receipts, and lift them
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch revocation show r_5f0c8e1a9b3d7246 --wait
  keyvouch revocation lift r_5f0c8e1a9b3d7246 --reason 'revoked by mistake'")]
pub enum Command {
    /// List revocations
    List {
        /// Only those that hold in this cluster
        #[arg(long)]
        cluster: Option<Name>,
        #[arg(long, value_name = "FINGERPRINT")]
        key: Option<Fingerprint>,
    },
    /// Show which nodes enforce a revocation
    Show {
        id: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Let the keys be granted again. Their old grants stay removed
    Lift {
        id: String,
        #[arg(long)]
        reason: Note,
    },
}

pub fn route(cluster: &Option<Name>) -> Vec<&str> {
    cluster.iter().flat_map(|name| ["clusters", name.as_str()]).chain(["revocations"]).collect()
}

impl Revoke {
    pub fn run(self, session: &Session) -> Result<()> {
        let request = self.request()?;
        self.check_seen(session, &request)?;
        let wait = self.waiting.wait.then_some(self.waiting.timeout);
        let outcomes = session.each(wait, |client| {
            let revoked: Revoked = client.post(&route(&self.cluster), &request)?;
            if !session.is_all_contexts() {
                session.in_text(|| describe(&revoked, self.dry_run));
            }
            let receipt =
                wait.map(|timeout| receipt::wait(client, revoked.revocation.id.as_str(), timeout));
            Ok((revoked, receipt.transpose()?))
        })?;

        let (mut replies, mut result) = (Vec::new(), Ok(()));
        for (context, client, (revoked, receipt)) in &outcomes.answers {
            session.in_text(|| {
                if session.is_all_contexts() {
                    say(format!("[{context}]"));
                    describe(revoked, self.dry_run);
                }
                receipt.iter().for_each(receipt::print);
                offboarding::print(revoked);
                if receipt.is_none() && !self.dry_run {
                    note(format!(
                        "See which nodes enforce it: keyvouch revocation show {}",
                        revoked.revocation.id
                    ));
                }
            });
            if !self.dry_run {
                result =
                    result.and(offboarding::offer(client, revoked, self.with_made, self.force));
            }
            result = result.and(receipt.as_ref().map_or(Ok(()), receipt::complete));
            replies
                .push((context.clone(), Outcome { revoked, receipt: receipt.as_ref() }.merged()));
        }
        session.print_each(replies)?;
        outcomes.complete().and(result)
    }

    fn request(&self) -> Result<api::Revoke> {
        let mut request = api::Revoke {
            person: self.person.clone(),
            reason: self.reason.clone(),
            force: Some(self.force),
            dry_run: Some(self.dry_run),
            ..api::Revoke::default()
        };
        match self.key.as_deref().map(key_file::named).transpose()? {
            Some(Named::Fingerprint(key)) => request.fingerprint = Some(key),
            Some(Named::Line(line)) => request.public_key = Some(line),
            None => {}
        }
        Ok(request)
    }

    /// A mistyped fingerprint must not look like success.
    fn check_seen(&self, session: &Session, request: &api::Revoke) -> Result<()> {
        let Some(key) = request.fingerprint.filter(|_| !self.unseen) else { return Ok(()) };
        let trial = api::Revoke { dry_run: Some(true), force: Some(true), ..request.clone() };
        let trials =
            session.each(None, |client| client.post::<Revoked>(&route(&self.cluster), &trial))?;
        if !trials.answers.iter().any(|(_, _, trial)| trial.seen) {
            trials.complete()?;
            bail!(
                "the service has never seen {key}, so nothing was revoked; check it, or add --unseen"
            );
        }
        Ok(())
    }
}

struct Outcome<'a> {
    revoked: &'a Revoked,
    receipt: Option<&'a Receipt>,
}

impl Outcome<'_> {
    /// The two replies as one object: they agree in the fields that they share.
    fn merged(&self) -> Value {
        let objects = [json!(self.revoked), json!(self.receipt)].into_iter();
        Value::Object(objects.filter_map(|object| object.as_object().cloned()).flatten().collect())
    }
}

fn describe(Revoked { revocation, created, keys, .. }: &Revoked, is_dry_run: bool) {
    let verb = match (is_dry_run, created) {
        (true, _) => "Would revoke",
        (false, true) => "Revoked",
        (false, false) => "Already revoked:",
    };
    for ban in keys {
        let scope =
            ban.cluster.as_ref().map_or("all clusters".into(), |name| format!("cluster {name}"));
        say(format!("{verb} {} in {scope}.", ban.fingerprint));
    }
    if let Some(person) = &revocation.person {
        let verb = if is_dry_run { "Would take" } else { "Took" };
        say(match &revocation.cluster {
            Some(cluster) => {
                format!("{verb} away any grants and roles of {person} in cluster {cluster}.")
            }
            None => format!(
                "{verb} away any sign-ins, invitations, grants, roles and memberships of {person}."
            ),
        });
    }
    let id = if is_dry_run { String::new() } else { format!(" (revocation {})", revocation.id) };
    say(format!("It matched {}{id}.", count(revocation.grants_matched, "grant")));
}

impl Waiting {
    fn show(&self, session: &Session, id: &str) -> Result<()> {
        let client = session.client()?;
        let found: Receipt = if self.wait {
            receipt::wait(client, id, self.timeout)?
        } else {
            client.get(&["revocations", id])?
        };
        session.print(&found, receipt::print)?;
        if self.wait { receipt::complete(&found) } else { Ok(()) }
    }
}

impl Command {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { cluster, key } => {
                let filter = RevocationFilter { fingerprint: key, ..RevocationFilter::default() };
                session.list::<Revocation>(&route(&cluster), &filter, "No revocations.")
            }
            Self::Show { id, waiting } => waiting.show(session, &id),
            Self::Lift { id, reason } => {
                let lifted =
                    session.client()?.post(&["revocations", &id, "lift"], &Lift { reason })?;
                session.print(&lifted, |_: &Revocation| {
                    say(format!("Lifted revocation {id}. The keys' own grants stay removed; a grant to a person on whom one is still registered holds again."))
                })
            }
        }
    }
}

impl Tabular for Revocation {
    const HEADER: &[&str] = &["ID", "KEY OR PERSON", "CLUSTER", "MADE", "STATE", "REASON"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            self.fingerprint.map_or_else(|| or_dash(&self.person), |key| key.to_string()),
            self.cluster.as_ref().map_or("(all)", Name::as_str),
            relative(Some(self.created_at)),
            if self.lifted_at.is_some() { "lifted" } else { "in force" },
            or_dash(&self.reason),
        ]
    }
}
