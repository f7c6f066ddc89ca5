//! `keyvouch audit`: lists, verifies and archives the audit trail.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use keylist::{Name, Note, PersonName, Time};
use keyvouch_api::Cursor;
use keyvouch_api::audit::{
    Archive, AuditFilter, AuditRecord, Break, Verification, Verify, resume_export,
};

use crate::client::ApiClient;
use crate::ids::nothing_about;
use crate::output;
use crate::output::{OutputFormat, Tabular, count, ellipsized, note, or_dash, say, warn};
use crate::session::Session;
use crate::time::{parse_since, parse_until, timestamp};

/// Read and verify the audit trail, which records every change and sign-in
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch audit list --actor person:ann --since 7d
  keyvouch audit list --follow -o jsonl >> audit.jsonl
  keyvouch audit verify --checkpoint \"$(cat checkpoint)\"")]
pub enum AuditCommand {
    /// List records, oldest first. `-o jsonl` exports them
    List {
        #[arg(long)]
        cluster: Option<Name>,
        /// Only records whose actor starts with this text, such as token:, or is this person
        #[arg(long)]
        actor: Option<Note>,
        /// Only records whose action starts with this text, such as key.add or revocation
        #[arg(long)]
        action: Option<Note>,
        /// Only records whose detail contains this text, such as a fingerprint, a name or an id
        #[arg(long, value_name = "TEXT")]
        about: Option<Note>,
        /// Only what this person did, and the records that name them
        #[arg(long)]
        person: Option<PersonName>,
        /// Only records since this date or time, or since this long ago
        #[arg(long, value_name = "TIME", value_parser = parse_since)]
        since: Option<Time>,
        /// Only records until this date or time, or until this long ago
        #[arg(long, value_name = "TIME", value_parser = parse_until)]
        until: Option<Time>,
        /// Only records after this sequence number
        #[arg(long, value_name = "SEQ")]
        after: Option<i64>,
        /// Keep printing new records as they are written. If the output is appended to an export,
        /// start where that ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Check the hash chain, and print a checkpoint to keep elsewhere. Exits 1 on a broken chain
    Verify {
        /// A checkpoint from an earlier run, to detect a trail that was cut or rewritten since
        #[arg(long)]
        checkpoint: Option<String>,
    },
    /// Move the oldest records to a new file, as JSON Lines
    Archive {
        file: std::path::PathBuf,
        /// Move the records from before this time, or from more than this long ago
        #[arg(long, value_name = "TIME", value_parser = parse_since)]
        before: Time,
    },
}

impl AuditCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { cluster, actor, action, about, person, since, until, after, follow } => {
                let filter = AuditFilter {
                    cluster,
                    actor,
                    action,
                    about,
                    person,
                    since,
                    until,
                    limit: None,
                    after: after.map(Cursor::from),
                };
                if follow {
                    self::follow(session, filter)
                } else {
                    let empty =
                        || nothing_about(session, filter.person.as_ref(), "No such records.");
                    session.list_or_else::<AuditRecord>(&["audit"], &filter, empty)
                }
            }
            Self::Archive { file, before } => archive(session, &file, before),
            Self::Verify { checkpoint } => {
                let found: Verification =
                    session.client()?.query(&["audit", "verify"], &Verify { checkpoint })?;
                session.print(&found, |found| {
                    if let Some(checkpoint) = &found.checkpoint {
                        let records = count(found.records, "record");
                        note(format!(
                            "The trail of {records} is intact. Keep this checkpoint elsewhere:"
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

/// Writes the records older than `before` to disk, and only then asks the service to delete them.
fn archive(session: &Session, file: &std::path::Path, before: Time) -> Result<()> {
    ensure!(!file.exists(), "{} exists; name a new file", file.display());
    let client = session.client()?;
    let mut text = String::new();
    let mut last = None;
    client.pages(&["audit"], &(), |page: Vec<AuditRecord>| {
        for record in page.iter().take_while(|record| record.at < before) {
            text += &format!("{}\n", serde_json::to_string(record)?);
            last = Some(Archive { seq: record.seq, hash: record.hash.parse()? });
        }
        Ok(page.iter().all(|record| record.at < before))
    })?;
    let Some(last) = last else { return session.done("No record is that old.") };
    keyvouch_data_dir::write_file(file, &text, 0o600)?;
    client.post::<()>(&["audit", "archive"], &last)?;
    session.done(&format!("Moved the records up to {} to {}.", last.seq, file.display()))
}

/// Leaves out the bulk of the records that the service's trail still has, so that a log of years
/// can be sent. In a run of consecutive records, those come first.
pub fn beyond_trail(client: &ApiClient, export: Vec<AuditRecord>) -> Result<Vec<AuditRecord>> {
    const STEP: usize = 100;
    let mut needed = Vec::new();
    for run in export.chunk_by(|record, next| next.seq == record.seq + 1) {
        let (mut known, mut unknown) = (0, run.len());
        while unknown - known > STEP {
            let middle = known.midpoint(unknown);
            *if trail_contains(client, Some(&run[middle]))? { &mut known } else { &mut unknown } =
                middle;
        }
        needed.extend_from_slice(&run[known..]);
    }
    Ok(needed)
}

/// Prints new records until interrupted. Outages are waited out, and no record is lost or repeated.
fn follow(session: &Session, mut filter: AuditFilter) -> Result<()> {
    let client = session.client()?;
    ensure!(session.global.output != OutputFormat::Csv, "--follow prints lines; use `-o jsonl`");
    let mut has_answered = false;
    let mut last = match (filter.after, session.global.output) {
        (None, OutputFormat::Json | OutputFormat::Jsonl) => end_of_output()?,
        _ => None,
    };
    filter.after = filter.after.or(last.as_ref().map(|last| Cursor::from(last.seq)));
    let file = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let was_named = file.metadata().is_ok_and(|file| file.nlink() > 0);
    while !output::has_failed() {
        let is_deleted = file.metadata().is_ok_and(|file| file.is_file() && file.nlink() == 0);
        ensure!(
            !is_deleted || !was_named,
            "the output file was deleted or replaced; start again, to go on where the new one ends"
        );
        let listing = client.list::<AuditRecord>(&["audit"], &filter);
        match listing.and_then(|listing| Ok((listing, trail_contains(client, last.as_ref())?))) {
            Ok((_, false)) => bail!(
                "the trail no longer holds the last record printed, so the database was rolled back; keep this output for `keyvouch cluster resume --replay`, and follow into a new file"
            ),
            Ok((listing, true)) => {
                has_answered = true;
                for record in listing.items {
                    filter.after = Some(Cursor::from(record.seq));
                    match session.global.output {
                        OutputFormat::Table => say(record.row().join("  ")),
                        _ => output::json_line(&record)?,
                    }
                    last = Some(record);
                }
            }
            Err(error) if has_answered && crate::client::is_outage(&error) => warn(error),
            Err(error) => return Err(error),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// The last record of the file to which the standard output is appended, if it is such a file.
fn end_of_output() -> Result<Option<AuditRecord>> {
    let output = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    if !output.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        return Ok(None);
    }
    let last = File::open("/dev/stdout").and_then(|text| resume_export(text, &output));
    ensure!(
        !matches!(last, Ok(None)) || output.metadata()?.len() == 0,
        "the output is not an audit export in UTF-8; follow into a new file"
    );
    let warn = |error: &_| {
        warn(format!("cannot read where the output ends, so records may repeat: {error}"))
    };
    Ok(last.inspect_err(warn).unwrap_or(None))
}

/// Whether the audit trail still has `record`, or has archived it. False means a rollback.
fn trail_contains(client: &ApiClient, record: Option<&AuditRecord>) -> Result<bool> {
    let Some(record) = record else { return Ok(true) };
    let after = Some(Cursor::from(record.seq - 1));
    let filter = AuditFilter { after, limit: Some(1), ..AuditFilter::default() };
    let found = client.list::<AuditRecord>(&["audit"], &filter)?.items.pop();
    Ok(found.is_some_and(|found| found.seq > record.seq || found.hash == record.hash))
}

impl Tabular for AuditRecord {
    const HEADER: &[&str] = &["SEQ", "TIME", "ACTOR", "FROM", "ACTION", "CLUSTER", "DETAIL"];

    fn row(&self) -> Vec<String> {
        cells![
            self.seq,
            timestamp(self.at),
            self.actor,
            or_dash(&self.address),
            self.action,
            or_dash(&self.cluster),
            ellipsized(self.detail.get(), 120)
        ]
    }
}
