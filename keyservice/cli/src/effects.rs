//! What the commands that change something share: an expiry, a dry run, and the ways in that begin and end.

use anyhow::Result;
use keylist::{Span, Time};
use keyvouch_api::approvals::approval_remark;
use keyvouch_api::effects::{AccessChange, Changed, Effects};
use serde::Serialize;

use crate::holders::{account, who};
use crate::output::{Tabular, count, joined, note_left_out, or_dash, say, titled_table};
use crate::session::Session;
use crate::time::timestamp;

#[derive(clap::Args)]
#[group(id = "expiry", multiple = false)]
pub struct ExpiryArgs {
    /// End it after this long from now, such as 8h or 2w
    #[arg(long, value_name = "DURATION")]
    pub ttl: Option<Span>,
    /// End it at this time, such as 2030-01-31T18:00:00Z, or as this date begins in UTC
    #[arg(long, value_name = "TIME")]
    pub expires_at: Option<Time>,
    /// Take its expiry away
    #[arg(long)]
    never_expires: bool,
}

impl ExpiryArgs {
    pub fn never_expires(&self) -> Option<bool> {
        self.never_expires.then_some(true)
    }
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct DryRunArgs {
    /// Say what access would begin and end, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl DryRunArgs {
    pub fn field(self) -> Option<bool> {
        self.dry_run.then_some(true)
    }

    /// Prints what `describe` says of the changed thing, and then the change's effects.
    pub fn report<T: Serialize>(
        self,
        session: &Session,
        changed: &Changed<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        session.print(changed, |Changed { item, effects }| {
            say(format!(
                "{}{}",
                if self.dry_run { "Dry run, so nothing has changed. With it: " } else { "" },
                describe(item)
            ));
            effects.iter().for_each(print);
        })
    }
}

pub fn until(expires_at: Option<Time>) -> String {
    expires_at.map_or("with no end".into(), |at| format!("until {}", timestamp(at)))
}

pub const NO_EFFECT: &str = "No way in begins or ends.";

pub fn print(Effects { gains, losses, left_out }: &Effects) {
    for (title, changes) in [("Access that begins:", gains), ("Access that ends:", losses)] {
        titled_table(title, AccessChange::HEADER, changes.iter().map(Tabular::row));
    }
    if gains.is_empty() && losses.is_empty() && left_out.is_none() {
        say(NO_EFFECT);
    }
    note_left_out(left_out.as_ref());
}

impl Tabular for AccessChange {
    const HEADER: &[&str] = &["CLUSTER", "ACCOUNT", "WHO", "NODES", "VIA", "KEY", "TERMS"];

    fn row(&self) -> Vec<String> {
        let way = &self.way;
        let terms = [
            self.qualification(),
            way.expires_at.filter(|_| self.from.is_none()).map(|at| until(Some(at))),
            way.break_glass.then(|| "break-glass".into()),
            way.options.as_ref().map(ToString::to_string),
            way.max_ttl.map(|most| format!("{most} at a time")),
            way.tasks_only.then(|| "tasks only".into()),
            approval_remark(&way.approvers, &way.approvals),
            (!way.privileges.is_empty()).then(|| joined(&way.privileges)),
            way.dormant.as_ref().map(|why| format!("not now: {why}")),
        ];
        cells![
            way.cluster,
            account(&way.account, way.to_root),
            who(&way.person, &way.bot, &way.token),
            format!("{} ({})", self.place(), count(way.nodes_matched, "node")),
            way.kind(),
            or_dash(&way.fingerprint),
            joined(terms.into_iter().flatten()),
        ]
    }
}
