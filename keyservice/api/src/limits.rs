//! Every limit of the service. Those of the list's format are in [`keylist::limits`].

use std::time::Duration;

/// A request's body, in bytes.
pub const BODY: usize = 1024 * 1024;
/// The body of a batch of keys, in bytes.
pub const BATCH_BODY: usize = 32 * 1024 * 1024;
/// The body of a sign-in, which anyone may send, in bytes.
pub const SIGN_IN_BODY: usize = 32 * 1024;
/// Keys registered on one person.
pub const KEYS_PER_PERSON: usize = 32;
/// The body of a resumption, with its audit export, in bytes.
pub const REPLAY_BODY: usize = 256 * 1024 * 1024;
/// Keys in a batch.
pub const BATCH: usize = 10_000;
/// The body of an import, and a file given to `import`, in bytes.
pub const IMPORT_BODY: usize = 256 * 1024 * 1024;
/// Keys in an import.
pub const IMPORT: usize = 250_000;
/// For how long a write that keeps being interrupted is tried again.
pub const GIVING_WAY: Duration = Duration::from_secs(300);
/// How long an interrupted write waits, so that nodes' confirmations are saved first. A large import
/// waits longer, since it would hold them up for longer.
pub const AFTER_INTERRUPTION: Duration = Duration::from_secs(1);
pub const AFTER_INTERRUPTED_IMPORT: Duration = Duration::from_secs(5);
/// For how long a removal from many at once gives way, before it goes on regardless.
pub const BULK_REMOVAL_GIVES_WAY: Duration = Duration::from_secs(30);
/// People taken out of a group in a write that is never interrupted.
pub const URGENT_MEMBERS: usize = 10;
/// Tokens in a row, each made by the one before.
pub const TOKEN_CHAIN: usize = 8;
/// Keys that a receipt names as still opening a person's own account.
pub const OTHER_KEYS: usize = 100;
/// For how long the credential that made a revocation can read its receipt after it has ended.
pub const FOLLOWING_RECEIPT: Duration = Duration::from_secs(3600);
/// Levels and values in an imported JSON or YAML file.
pub const IMPORT_DEPTH: usize = 48;
pub const IMPORT_VALUES: usize = 5_000_000;
/// A request's line and headers, in bytes.
pub const HEADERS: usize = 16 * 1024;
/// Items in a page of a listing, by default and at most.
pub const DEFAULT_PAGE: u32 = 500;
pub const PAGE: u32 = 1000;

/// Open connections, if the limit on open files allows that many.
pub const CONNECTIONS: u64 = 100_000;
/// For a TLS handshake, for a request's headers, and for an idle connection.
pub const HEADER_TIME: Duration = Duration::from_secs(10);
/// For each started 4 MiB that a route's body may have.
pub const BODY_TIME: Duration = Duration::from_secs(10);
/// Failed authentications of one address in a minute.
pub const FAILURES_PER_MINUTE: u32 = 30;

/// How long a node's wait is held.
pub const WAIT: Duration = Duration::from_secs(60);
/// Requests that one node may have open.
pub const REQUESTS_PER_NODE: usize = 8;
/// Bytes of pages that come along with a head.
pub const PAGES_WITH_HEAD: usize = 256 * 1024;
/// Host keys of one node.
pub const HOST_KEYS: usize = 8;
/// Logins kept for one node; older ones make room.
pub const LOGINS_PER_NODE: i64 = 50_000;
/// The body of a node's scan, and the line of one stray that is kept, in bytes.
pub const SCAN_BODY: usize = 8 * 1024 * 1024;
pub const STRAY_LINE: usize = 8 * 1024;
/// Gaps kept of a node's scan.
pub const SCAN_GAPS: usize = 50;
/// Nodes in a page of drift, each with all its strays.
pub const DRIFT_PAGE: u32 = 100;
/// After how long a node counts as silent, and its scan as stale.
pub const SILENCE: Duration = Duration::from_secs(15 * 60);
pub const STALE_SCAN: Duration = Duration::from_secs(2 * 86_400);

/// How long a superseded page is kept for nodes that are still fetching its list.
pub const SUPERSEDED_PAGES: Duration = Duration::from_secs(15 * 60);
/// How long an expired grant stays listed, so that `explain` can name it.
pub const EXPIRED_GRANTS: Duration = Duration::from_secs(7 * 86_400);
/// How far back a rollback can be proved.
pub const HISTORY: Duration = Duration::from_secs(90 * 86_400);
