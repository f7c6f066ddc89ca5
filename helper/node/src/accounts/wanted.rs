//! What the cached list wants of this node's accounts, now.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::Result;
use keylist::accounts::{PersonId, Privileges, UnixGroup};
use keylist::decision::holds;
use keylist::head::Position;
use keylist::list::{AccountPages, AccountRecord, Grant, PersonalAccount, StoredGrant};
use keylist::{Account, Time};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::clock::wall_clock;

use crate::install::access;
use crate::local_node::LocalNode;

/// The node's clock is compared with the service's to this many milliseconds, so that the sudo
/// rules do not change with every reading.
const CLOCK_STEP: i64 = 10_000;

/// A person's record, with its grants parsed. One that this version does not understand is left out.
pub struct ParsedRecord {
    record: AccountRecord,
    grants: Vec<(Grant, Privileges)>,
}

/// An account that should be open.
pub struct WantedAccount<'a> {
    pub person: &'a PersonId,
    pub account: &'a PersonalAccount,
    /// Those that are in force here.
    pub grants: Vec<&'a (Grant, Privileges)>,
}

pub struct Wanted<'a> {
    pub position: Position,
    /// In order of login name.
    pub open: Vec<WantedAccount<'a>>,
    pub stopped: HashSet<&'a PersonId>,
    /// While only break-glass grants hold, the accounts that they name. Expiring one would lock them out.
    pub break_glass: HashSet<Account>,
    /// How long it is until a grant or the list expires.
    pub lasts: Option<Duration>,
    /// How far this machine's clock is ahead of the service's.
    clock_ahead_ms: i64,
}

impl WantedAccount<'_> {
    pub fn groups(&self) -> BTreeSet<&UnixGroup> {
        self.grants.iter().flat_map(|(_, privileges)| &privileges.unix_groups).collect()
    }

    /// Whether someone waits in `keyvouch ssh` for its privileges.
    pub fn is_awaited(&self) -> bool {
        self.grants.iter().any(|(grant, _)| grant.is_marked("short"))
    }
}

impl<'a> Wanted<'a> {
    pub fn read(local: &LocalNode, pages: &'a mut AccountPages<ParsedRecord>) -> Result<Self> {
        let mut cache = local.with_node(Cache::open)?;
        pages.follow(&mut cache.list()?, |record| {
            let stored = record.account.iter().flat_map(|account| &account.grants);
            let grants =
                stored.filter_map(StoredGrant::parse).map(|grant| (grant.privileges(), grant));
            ParsedRecord {
                grants: grants.map(|(privileges, grant)| (grant, privileges)).collect(),
                record,
            }
        })?;
        let is_cut_off = cache.head.situation(cache.age()).admits_only_break_glass();
        let break_glass = if is_cut_off { access::grants(&mut cache)? } else { Vec::new() };
        let at = cache.head.situation(cache.age());
        let ahead = wall_clock().unix_ms() - at.now.unix_ms();
        let mut wanted = Self {
            position: Position::from(&*cache.head),
            open: Vec::new(),
            stopped: HashSet::new(),
            break_glass: break_glass.into_iter().map(|(_, grant)| grant.account).collect(),
            lasts: None,
            clock_ahead_ms: (ahead + CLOCK_STEP / 2).div_euclid(CLOCK_STEP) * CLOCK_STEP,
        };
        for ParsedRecord { record: AccountRecord { person, account }, grants } in pages.iter() {
            let grants =
                Vec::from_iter(grants.iter().filter(|(grant, _)| holds(grant, &at).is_ok()));
            match account {
                None => _ = wanted.stopped.insert(person),
                Some(account) if !grants.is_empty() => {
                    wanted.open.push(WantedAccount { person, account, grants })
                }
                Some(_) => {}
            }
        }
        wanted.open.sort_unstable_by_key(|open| &open.account.login);
        let ends = wanted
            .open
            .iter()
            .flat_map(|open| &open.grants)
            .filter_map(|(grant, _)| grant.expires_at);
        let ends = ends.chain((!at.list_expired).then_some(cache.head.expires_at));
        wanted.lasts = ends.min().and_then(|end| end.since(at.now));
        Ok(wanted)
    }

    /// One of the service's times, by this machine's clock.
    pub fn local_time(&self, time: Time) -> Time {
        Time::from_unix_ms(time.unix_ms().saturating_add(self.clock_ahead_ms))
    }
}
