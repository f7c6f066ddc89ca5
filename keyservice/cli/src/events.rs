//! `keyvouch events`: prints the stream of events for a log shipper.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use keylist::Time;
use keyvouch_api::events::{EventFilter, EventPage};
use keyvouch_data_dir::write_file;

use crate::client::{is_outage, status_of};
use crate::key_file::read_trimmed;
use crate::output;
use crate::session::Session;
use crate::time::parse_since;

const POLL_EVERY: Duration = Duration::from_millis(500);

/// Print events as JSON Lines, oldest first: audit records, logins, receipts, drift and checkpoints
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch events --follow --cursor-file events.cursor >> events.jsonl
  keyvouch events --since 1h --type login,request")]
pub struct EventsCommand {
    /// Go on printing new events, through any outage
    #[arg(short, long)]
    follow: bool,
    /// Start after the event that has this `cursor` [default: with the oldest]
    #[arg(long, visible_alias = "cursor", value_name = "CURSOR")]
    after: Option<String>,
    /// Keep the cursor in this file, and start from it if it exists
    #[arg(long, value_name = "FILE", conflicts_with = "after")]
    cursor_file: Option<PathBuf>,
    /// Start at this time, or this long ago, unless there is a cursor
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Time>,
    /// A type of event to print, or a family such as `request` [default: all]
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
}

impl EventsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let saved =
            self.cursor_file.as_ref().filter(|file| file.exists()).map(read_trimmed).transpose()?;
        let after = self.after.or(saved).filter(|cursor| !cursor.is_empty());
        let types = Some(self.types.join(",")).filter(|types| !types.is_empty());
        let mut filter =
            EventFilter { since: self.since.filter(|_| after.is_none()), after, types };
        let mut is_failing = false;
        loop {
            let page = match client
                .within(Duration::from_secs(60))
                .query::<EventPage>(&["events"], &filter)
            {
                Err(error) if self.follow && is_outage(&error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        output::warn(format!("{error:#}; this keeps trying"));
                    }
                    std::thread::sleep(POLL_EVERY);
                    continue;
                }
                Err(error)
                    if let (Some(410), Some(file)) = (status_of(&error), &self.cursor_file) =>
                {
                    return Err(error.context(format!("delete {}", file.display())));
                }
                page => page?,
            };
            is_failing = false;
            page.items.iter().try_for_each(output::json_line)?;
            // The cursor moves only past what has been printed, so a crash repeats events and loses none.
            if output::has_failed() {
                return Ok(());
            }
            if let Some(file) = &self.cursor_file {
                write_file(file, &format!("{}\n", page.cursor), 0o600)?;
            }
            filter.after = Some(page.cursor);
            match (page.more, self.follow) {
                (true, _) => {}
                (false, true) => std::thread::sleep(POLL_EVERY),
                (false, false) => return Ok(()),
            }
        }
    }
}
