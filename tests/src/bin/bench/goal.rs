//! The product's performance targets. performance.md lists each, measured or not.

use serde::{Deserialize, Serialize};

use crate::figure::Limit::{self, AtLeast, AtMost};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Goal {
    StaticLookup,
    DynamicLookup,
    FlatLookup,
    RefreshingLookup,
    HelperSize,
    HelperMemory,
    AgentMemory,
    Login,
    FrozenFirst,
    FrozenAgain,
    FrozenNext,
    ChangeBytes,
    ChangeWrite,
    Revocation1000,
    Revocation10000,
    UnderLoad,
    NoticeCost,
    SshCost,
    ImportGrowth,
    Suspension,
    ServiceMemory,
    Poll,
}

impl Goal {
    /// The benchmarks that must all finish and measure this goal for it to hold.
    pub fn benchmarks(self) -> &'static [&'static str] {
        use Goal::*;
        match self {
            StaticLookup | DynamicLookup | FlatLookup | RefreshingLookup => &["lookup-warm"],
            HelperSize | HelperMemory => &["lookup-warm"],
            AgentMemory => &["agent"],
            Login => &["login"],
            FrozenFirst | FrozenAgain | FrozenNext => &["lookup-frozen"],
            ChangeBytes | ChangeWrite | ImportGrowth => &["growth"],
            Revocation1000 => &["fleet-sqlite-1000", "fleet-postgres-1000"],
            UnderLoad => &["fleet-load-sqlite", "fleet-load-postgres"],
            Revocation10000 | NoticeCost | SshCost | ServiceMemory => {
                &["fleet-sqlite-10000", "fleet-postgres-10000"]
            }
            Suspension => &["suspension-sqlite", "suspension-postgres"],
            Poll => &["poll"],
        }
    }
}

/// Each goal with its description, its limit and the limit's unit.
#[rustfmt::skip]
pub const GOALS: &[(Goal, &str, Limit, &str)] = &[
    (Goal::StaticLookup, "Warm lookup, 100 to 100,000 keys, over `/bin/true`: static helper", AtMost(1.5), "x"),
    (Goal::DynamicLookup, "The same: dynamically linked helper", AtMost(2.2), "x"),
    (Goal::FlatLookup, "Warm lookup, 100,000 keys over 100", AtMost(1.15), "x"),
    (Goal::RefreshingLookup, "Lookup that refreshes, over `/bin/true`", AtMost(15.0), "x"),
    (Goal::HelperSize, "Size of the helper", AtMost(1.5), "MiB"),
    (Goal::HelperMemory, "Peak RSS of a warm lookup", AtMost(5.0), "MiB"),
    (Goal::AgentMemory, "RSS of an idle agent", AtMost(15.0), "MiB"),
    (Goal::Login, "Whole login at 100,000 keys, over a one-line authorized_keys", AtMost(1.1), "x"),
    (Goal::FrozenFirst, "Frozen service: the one lookup that waits", AtMost(2000.0), "ms"),
    (Goal::FrozenAgain, "Frozen service: further waits while the failure is remembered", AtMost(0.0), ""),
    (Goal::FrozenNext, "Frozen service: the lookups in that time, over a warm one", AtMost(1.15), "x"),
    (Goal::ChangeBytes, "One key changed among 100,000: sent to each node", AtMost(32.0), "KiB"),
    (Goal::ChangeWrite, "One key changed among 100,000: the write, over one among 100", AtMost(3.0), "x"),
    (Goal::Revocation1000, "Revocation to refusal, p99 of 1,000 nodes", AtMost(1000.0), "ms"),
    (Goal::Revocation10000, "Revocation to refusal, p99 of 10,000 nodes", AtMost(1000.0), "ms"),
    (Goal::UnderLoad, "The same beside `keyvouch ssh`, an import and `access`", AtMost(1500.0), "ms"),
    (Goal::NoticeCost, "Service CPU from a revocation to a node's confirmation, over nchan's", AtMost(4.0), "x"),
    (Goal::SshCost, "Service CPU for `keyvouch ssh` among 10,000 nodes, over 100", AtMost(1.5), "x"),
    (Goal::ImportGrowth, "Import of 1,000,000 keys, over 100,000", AtMost(12.0), "x"),
    (Goal::Suspension, "Suspension to a node's confirmation, during a long write", AtMost(1000.0), "ms"),
    (Goal::ServiceMemory, "Memory of the service, 10,000 waiting nodes", AtMost(300.0), "MiB"),
    (Goal::Poll, "No-change polls for a second of CPU, over nginx's 304", AtLeast(0.33), "x"),
];
