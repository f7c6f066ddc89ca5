//! `keyvouch audit`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use keylist::{Name, Note, Time};

use super::Session;
use super::logins::moment;
use super::output::{self, Output, Tabular, count, instant, note, or_dash, say};
use crate::api::Cursor;
use crate::api::audit::{AuditFilter, AuditRecord, Break, Verification, Verify};

/// Read and verify the record of every write and sign-in
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch audit list --actor person:ann --since 7d
  keyvouch audit list --follow -o jsonl >> audit.jsonl
  keyvouch audit verify --checkpoint \"$(cat checkpoint)\"")]
pub enum Command {
    /// List records, oldest first. `-o jsonl` exports them
    List {
        #[arg(long)]
        cluster: Option<Name>,
        /// The start of the actor, such as person:ann or token:
        #[arg(long)]
        actor: Option<Note>,
        /// The start of the action, such as key.add or revocation
        #[arg(long)]
        action: Option<Note>,
        /// Text in the detail, such as a fingerprint, a name or an id
        #[arg(long, value_name = "TEXT")]
        about: Option<Note>,
        /// A time, or a duration before now
        #[arg(long, value_name = "TIME", value_parser = moment)]
        since: Option<Time>,
        /// A time, or a duration before now
        #[arg(long, value_name = "TIME", value_parser = moment)]
        until: Option<Time>,
        /// Only those after this record
        #[arg(long, value_name = "SEQ")]
        after: Option<i64>,
        /// Go on printing new records
        #[arg(short, long)]
        follow: bool,
    },
    /// Check the hash chain, and print a checkpoint to keep elsewhere. Exits 1 if it is broken
    Verify {
        /// An earlier run's checkpoint, which shows whether the trail was cut or rewritten since
        #[arg(long)]
        checkpoint: Option<String>,
    },
}

impl Command {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { cluster, actor, action, about, since, until, after, follow } => {
                let filter = AuditFilter {
                    cluster,
                    actor,
                    action,
                    about,
                    since,
                    until,
                    limit: None,
                    after: after.map(Cursor),
                };
                if follow {
                    self::follow(session, filter)
                } else {
                    session.list::<AuditRecord>(&["audit"], &filter, "No such records.")
                }
            }
            Self::Verify { checkpoint } => {
                let client = session.client()?;
                let request = client.request(reqwest::Method::GET, &["audit", "verify"]);
                let found: Verification = client.send(request.query(&Verify { checkpoint }))?;
                session.print(&found, |found| {
                    if let Some(checkpoint) = &found.checkpoint {
                        note(format!(
                            "The trail of {} is whole. Keep this checkpoint elsewhere:",
                            count(found.records, "record")
                        ));
                        say(checkpoint);
                    }
                })?;
                let Some(Break { seq, cause }) = found.broken else { return Ok(()) };
                bail!("record {seq} is broken: {cause}")
            }
        }
    }
}

/// Runs until interrupted, through the service's outages, and never skips or repeats a record.
fn follow(session: &Session, mut filter: AuditFilter) -> Result<()> {
    let client = session.client()?;
    ensure!(session.output != Output::Csv, "--follow prints lines; use `-o jsonl`");
    let mut has_answered = false;
    loop {
        match client.list::<AuditRecord>(&["audit"], &filter, usize::MAX) {
            Ok(listing) => {
                has_answered = true;
                for record in listing.items {
                    filter.after = Some(Cursor(record.seq));
                    match session.output {
                        Output::Table => say(record.row().join("  ")),
                        _ => output::json_line(&record)?,
                    }
                }
            }
            Err(error) if has_answered && super::client::is_outage(&error) => {
                note(format!("warning: {error:#}"))
            }
            Err(error) => return Err(error),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

impl Tabular for AuditRecord {
    const HEADER: &[&str] = &["SEQ", "TIME", "ACTOR", "FROM", "ACTION", "CLUSTER", "DETAIL"];

    fn row(&self) -> Vec<String> {
        let detail = self.detail.get();
        let detail =
            if detail.chars().count() > 120 { format!("{detail:.117}...") } else { detail.into() };
        cells![
            self.seq,
            instant(self.at),
            self.actor,
            or_dash(&self.address),
            self.action,
            or_dash(&self.cluster),
            detail
        ]
    }
}
