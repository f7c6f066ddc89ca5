//! `keyvouch revoke` and `keyvouch revocation`.

use anyhow::{Result, ensure};
use keylist::{Fingerprint, Name, Note, PersonName, Span};

use super::client::Client;
use super::key_file::Named;
use super::output::{Tabular, count, note, or_dash, relative, say};
use super::{Session, key_file, receipt};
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
    /// Although it is a CA, or a cluster's last break-glass key
    #[arg(long)]
    force: bool,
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

fn route(cluster: &Option<Name>) -> Vec<&str> {
    cluster.iter().flat_map(|name| ["clusters", name.as_str()]).chain(["revocations"]).collect()
}

impl Revoke {
    pub fn run(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let revoked = self.send(client, &self.request()?)?;
        if !self.waiting.wait {
            return session.print(&revoked, |revoked| {
                describe(revoked, self.dry_run);
                if !self.dry_run {
                    note(format!(
                        "See which nodes enforce it: keyvouch revocation show {}",
                        revoked.revocation.id
                    ));
                }
            });
        }
        session.in_text(|| describe(&revoked, false));
        self.waiting.show(session, revoked.revocation.id.as_str())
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

    fn send(&self, client: &Client, request: &api::Revoke) -> Result<Revoked> {
        if let Some(key) = request.fingerprint.filter(|_| !self.unseen) {
            let trial: Revoked = client.post(
                &route(&self.cluster),
                &api::Revoke { dry_run: Some(true), ..request.clone() },
            )?;
            ensure!(
                trial.seen,
                "the service has never seen {key}, so nothing was revoked; check it, or add --unseen"
            );
        }
        client.post(&route(&self.cluster), request)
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
                    say(format!("Lifted revocation {id}. Its grants stay removed."))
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
