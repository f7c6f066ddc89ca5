//! `keyvouch logins`: lists the SSH logins that nodes have reported.

use anyhow::Result;
use keylist::{Account, Name, PersonName, Time};
use keyvouch_api::logins::{Login, LoginFilter};

use crate::ids::nothing_about;
use crate::key_search;
use crate::output::{Tabular, enum_name, or_dash};
use crate::session::Session;
use crate::time::{parse_since, parse_until, timestamp};

/// List the SSH logins that nodes have reported, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch logins --cluster prod --node web-1 --since 24h
  keyvouch logins --key stolen.pub --open")]
pub struct LoginsCommand {
    #[arg(long)]
    cluster: Option<Name>,
    #[arg(long)]
    node: Option<Name>,
    #[arg(long)]
    person: Option<PersonName>,
    #[arg(long)]
    bot: Option<Name>,
    #[arg(long)]
    account: Option<Account>,
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Only logins since this date or time, or since this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Time>,
    /// Only logins until this date or time, or until this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    until: Option<Time>,
    /// Only logins that have not ended
    #[arg(long)]
    open: bool,
    /// The maximum number of logins to list
    #[arg(long, default_value = "1000")]
    limit: std::num::NonZeroU64,
}

impl LoginsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { cluster, node, person, bot, account, key, since, until, open, limit } = self;
        let fingerprint = key_search::filter(session, key)?;
        let filter = LoginFilter {
            cluster,
            node,
            person,
            bot,
            account,
            fingerprint,
            since,
            until,
            open: Some(open),
            limit: Some(limit.get().try_into().unwrap_or(u32::MAX)),
            after: None,
        };
        let empty = "No such logins. Nodes report them through the PAM session hook.";
        let empty = || nothing_about(session, filter.person.as_ref(), empty);
        session.list_or_else::<Login>(&["logins"], &filter, empty)
    }
}

impl Tabular for Login {
    const HEADER: &[&str] =
        &["STARTED", "ENDED", "CLUSTER", "NODE", "ACCOUNT", "PERSON", "FROM", "GRANT", "KEY"];

    fn row(&self) -> Vec<String> {
        let ended = self.ended_at.map_or("open".into(), timestamp);
        cells![
            timestamp(self.started_at),
            self.cut.map_or(ended.clone(), |cut| format!("{ended} (cut: {})", enum_name(cut))),
            self.cluster,
            self.node,
            self.account,
            self.workload
                .iter()
                .fold(crate::holders::holder(&self.person, &None, &self.bot), |who, job| format!(
                    "{who} ({job})"
                )),
            or_dash(&self.source),
            or_dash(&self.grant),
            self.fingerprint,
        ]
    }
}
