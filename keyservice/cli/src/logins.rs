//! `keyvouch logins`.

use anyhow::{Context, Result};
use keylist::{Account, Fingerprint, Name, PersonName, Span, Time};
use keyvouch_api::logins::{Login, LoginFilter};

use crate::output::{Tabular, instant, or_dash, word};
use crate::{Session, key_file};

/// List the logins that nodes have confirmed, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch logins --cluster prod --node web-1 --since 24h
  keyvouch logins --key stolen.pub --open")]
pub struct Logins {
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
    #[arg(long, value_name = "FINGERPRINT|FILE")]
    key: Option<String>,
    /// A time, or a duration before now
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Time>,
    /// A time, or a duration before now
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Time>,
    /// Only those that have not ended
    #[arg(long)]
    open: bool,
    /// How many to list at most
    #[arg(long, default_value = "1000")]
    limit: std::num::NonZeroUsize,
}

pub fn parse_time(text: &str) -> Result<Time> {
    let ago = text.parse::<Span>().map(|span| crate::now() - span);
    ago.or_else(|_| text.parse())
        .ok()
        .context("write a duration such as 24h, or a time such as 2030-01-31T18:00:00Z")
}

impl Logins {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { cluster, node, person, bot, account, key, since, until, open, limit } = self;
        let fingerprint: Option<Fingerprint> =
            key.as_deref().map(key_file::fingerprint).transpose()?;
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
            ..LoginFilter::default()
        };
        let empty = "No such logins. Nodes report them through the PAM session hook.";
        session.list_up_to::<Login>(&["logins"], &filter, limit.get(), empty)
    }
}

impl Tabular for Login {
    const HEADER: &[&str] =
        &["STARTED", "ENDED", "CLUSTER", "NODE", "ACCOUNT", "PERSON", "FROM", "GRANT", "KEY"];

    fn row(&self) -> Vec<String> {
        let ended = self.ended_at.map_or("open".into(), instant);
        cells![
            instant(self.started_at),
            self.cut.map_or(ended.clone(), |cut| format!("{ended} (cut: {})", word(cut))),
            self.cluster,
            self.node,
            self.account,
            crate::grants::holder(&self.person, &None, &self.bot),
            or_dash(&self.source),
            or_dash(&self.grant),
            self.fingerprint,
        ]
    }
}
