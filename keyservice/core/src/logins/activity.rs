//! Recent logins, and their count for each day.

use keylist::Time;

use super::activity_sql::{LoginsOf, NodeLogin};
use crate::prelude::*;

const DAY_MS: i64 = 86_400_000;

pub struct Activity {
    pub logins: Listing<NodeLogin>,
    /// The start of each UTC day up to today, with the number of logins on that day.
    pub days: Vec<(Time, u64)>,
}

impl Activity {
    pub const DAYS: i64 = 30;
    /// The daily counts include only this many of the newest logins.
    pub const MOST_COUNTED: usize = 10_000;
}

impl Service {
    pub async fn activity(
        &self,
        actor: &Actor,
        cluster: Option<&str>,
        of: LoginsOf,
        page: (Option<Cursor>, usize),
    ) -> Result<Activity> {
        let (mut db, among) = match &of {
            LoginsOf::Person(name) if cluster.is_none() => {
                let scope = self.scope(actor, None, Some(name.clone()), None).await?;
                let among = scope.cluster_names();
                (scope.db, among)
            }
            _ => self.view_clusters(actor, cluster).await?,
        };
        let today = db.now.unix_ms() / DAY_MS;
        let first = today + 1 - Activity::DAYS;
        let start = |day| Time::from_unix_ms(day * DAY_MS);
        let counts = db.logins_by_day(&among, &of, (start(first), Activity::MOST_COUNTED)).await?;
        let count = |day| counts.iter().find(|count| count.0 == day).map_or(0, |count| count.1);
        Ok(Activity {
            logins: db.newest_logins(&among, &of, page).await?,
            days: (first..=today).map(|day| (start(day), count(day))).collect(),
        })
    }
}
