//! `keyvouch review`: the ways in by person or bot, for an auditor.

use anyhow::Result;
use keylist::{Account, Name, PersonName};
use keyvouch_api::review::{ReviewFilter, ReviewRow};

use crate::holders::{account, who};
use crate::output;
use crate::output::{OutputFormat, Tabular, count, enum_name, joined, or_dash};
use crate::session::Session;
use crate::time::relative;

/// List each person's and bot's ways in, with who gave each, why, and its last use
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch review --cluster prod -o csv > review.csv
  keyvouch review --account root")]
pub struct ReviewCommand {
    #[arg(long)]
    cluster: Option<Name>,
    #[arg(long)]
    account: Option<Account>,
    #[arg(long)]
    person: Option<PersonName>,
}

impl ReviewCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { cluster, account, person } = self;
        let filter = ReviewFilter { cluster, account, person, ..ReviewFilter::default() };
        if session.global.output != OutputFormat::Csv || session.global.all_contexts {
            return session.list::<ReviewRow>(&["review"], &filter, "There is no such way in.");
        }
        // Other listings sort their columns by name. This one is for reading, as the console's is.
        let review = session.client()?.list::<ReviewRow>(&["review"], &filter)?;
        output::note_left_out(review.left_out.as_ref());
        output::csv(&review.items)
    }
}

impl Tabular for ReviewRow {
    const HEADER: &[&str] = &[
        "WHO",
        "CLUSTER",
        "ACCOUNT",
        "NODES",
        "VIA",
        "GRANTED BY",
        "GRANTED",
        "EXPIRES",
        "LAST USED",
        "REASON",
    ];

    fn row(&self) -> Vec<String> {
        let unowned = self.person.is_none() && self.bot.is_none();
        let key = self.keys.first().filter(|_| unowned).map(ToString::to_string);
        let group = self.group.as_ref().map(|group| format!(" {group}")).unwrap_or_default();
        let remarks = self
            .privileges
            .iter()
            .map(ToString::to_string)
            .chain(self.account_problems.first().cloned());
        let remarks = self
            .tasks_only
            .then(|| "tasks only".into())
            .into_iter()
            .chain(self.approval())
            .chain(remarks);
        cells![
            key.unwrap_or_else(|| who(&self.person, &self.bot, &self.token)),
            self.cluster,
            account(&self.account, self.to_root),
            self.node.as_ref().map_or_else(|| count(self.nodes_matched, "node"), Name::to_string),
            joined([enum_name(self.via) + &group].into_iter().chain(remarks)),
            or_dash(&self.granted_by),
            self.granted_at.map_or("-".into(), relative),
            relative(self.expires_at),
            match (self.use_recorded, self.last_used_at) {
                (true, at) => relative(at),
                (false, None) => "not recorded".into(),
                (false, at) => format!("{} or later", relative(at)),
            },
            format!("{:.40}", or_dash(&self.reason)),
        ]
    }
}
