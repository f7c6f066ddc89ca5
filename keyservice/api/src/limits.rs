//! Every limit of the service. Those of the list's format are in [`keylist::limits`].

use std::time::Duration;

/// A request's body, in bytes.
pub const BODY: usize = 1024 * 1024;
/// The body of a batch of keys, in bytes.
pub const BATCH_BODY: usize = 32 * 1024 * 1024;
/// The body of a sign-in, or of an unknown node's sync, which anyone may send, in bytes.
pub const SIGN_IN_BODY: usize = 32 * 1024;
/// Keys registered on one person.
pub const KEYS_PER_PERSON: usize = 32;
/// The body of a request to resume a cluster, which holds an audit export, in bytes.
pub const REPLAY_BODY: usize = 256 * 1024 * 1024;
/// Keys in a batch.
pub const BATCH: usize = 10_000;
/// The body of an import, and a file given to `import`, in bytes.
pub const IMPORT_BODY: usize = 256 * 1024 * 1024;
/// Keys in an import.
pub const IMPORT: usize = 250_000;
/// People in an import.
pub const IMPORT_PEOPLE: usize = 10_000;
/// Lines in an imported file, and values in one entry of LDIF.
pub const IMPORT_LINES: usize = 5_000_000;
pub const IMPORT_ENTRY: usize = 500_000;
/// How many of an import's errors are listed, and how many of its warnings.
pub const IMPORT_ERRORS: usize = 100;
/// How long the service keeps retrying a write that removals of access keep interrupting.
pub const GIVING_WAY: Duration = Duration::from_secs(300);
/// How long an interrupted write pauses before it restarts, so that nodes' confirmations of a
/// revocation are saved first. A large import pauses longer, since it would delay them more.
pub const AFTER_INTERRUPTION: Duration = Duration::from_secs(1);
pub const AFTER_INTERRUPTED_IMPORT: Duration = Duration::from_secs(5);
/// How long urgent writes may interrupt a bulk removal of access, before it becomes urgent too.
pub const BULK_REMOVAL_GIVES_WAY: Duration = Duration::from_secs(30);
/// A removal from a group is urgent (never interrupted) if it names at most this many people.
pub const URGENT_MEMBERS: usize = 10;
/// The length of a chain of tokens in which each token created the next.
pub const TOKEN_CHAIN: usize = 8;
/// Keys in a receipt's `other_keys`: those that still open the revoked person's own account.
pub const OTHER_KEYS: usize = 100;
/// Obstacles in a receipt.
pub const OBSTACLES: usize = 100;
/// How long after a revocation the credential that made it can read the receipt, even if revoked.
pub const FOLLOWING_RECEIPT: Duration = Duration::from_secs(3600);
/// The nesting depth and the number of values in an imported JSON or YAML file.
pub const IMPORT_DEPTH: usize = 48;
pub const IMPORT_VALUES: usize = 5_000_000;
/// A request's line and headers, in bytes.
pub const HEADERS: usize = 16 * 1024;
/// Items in a page of a listing, by default and at most.
pub const DEFAULT_PAGE: u32 = 500;
pub const PAGE: u32 = 1000;

/// The room on SQLite's disk that is kept for changes which take access away, in bytes.
pub const RESERVE: u64 = 4 * 1024 * 1024;

/// Open connections, if the limit on open files allows that many.
pub const CONNECTIONS: u64 = 100_000;
/// The timeout for a TLS handshake, and for the headers of a connection's first request.
pub const HEADER_TIME: Duration = Duration::from_secs(10);
/// How long a connection may then be idle. A load balancer must be the one to close it, or it may
/// send a request just as the service does. Most wait for 60 s, and some for 600 s.
pub const IDLE_TIME: Duration = Duration::from_secs(75);
pub const PROXY_IDLE_TIME: Duration = Duration::from_secs(620);
/// The time allowed to read a body, per 4 MiB of the route's size limit, rounded up.
pub const BODY_TIME: Duration = Duration::from_secs(10);
/// Failed authentications per address per minute.
pub const FAILURES_PER_MINUTE: u32 = 30;

/// The deadline of a call to another service, and the size of its answer in bytes.
pub const CALL_TIME: Duration = Duration::from_secs(10);
pub const CALL_BODY: usize = 1024 * 1024;
/// How long a person has to sign in at the identity provider.
pub const SIGN_ON_TIME: Duration = Duration::from_secs(600);
/// Sign-ins of the command line that wait for the provider: from one address, and in all.
pub const SSO_REQUESTS_PER_ADDRESS: u64 = 100;
pub const SSO_REQUESTS: u64 = 10_000;
/// The time to sign in again that a person gets when an outage or a restore is to blame.
pub const SSO_GRACE: Duration = Duration::from_secs(86_400);
/// How long before the end of their lease a person is warned of it.
pub const LEASE_WARNING: Duration = Duration::from_secs(7 * 86_400);
/// The body of a SCIM request, and what is stored of one user, in bytes.
pub const SCIM_BODY: usize = 8 * 1024 * 1024;
pub const SCIM_USER: usize = 16 * 1024;
/// Operations in one SCIM PATCH of a user.
pub const SCIM_USER_OPERATIONS: usize = 200;

/// How long the service holds a node's long poll open.
pub const WAIT: Duration = Duration::from_secs(60);
/// Requests that one node may have open.
pub const REQUESTS_PER_NODE: usize = 8;
/// Bytes of list pages that a sync reply carries along with the signed head.
pub const PAGES_WITH_HEAD: usize = 256 * 1024;
/// Host keys of one node.
pub const HOST_KEYS: usize = 8;
/// Logins kept for one node; the oldest are deleted first.
pub const LOGINS_PER_NODE: i64 = 50_000;
/// The body of a node's scan, and the stored line of one stray key, in bytes.
pub const SCAN_BODY: usize = 8 * 1024 * 1024;
pub const STRAY_LINE: usize = 8 * 1024;
/// Gaps (what a scan could not read or left out) stored for one node.
pub const SCAN_GAPS: usize = 50;
/// Nodes in one page of the drift listing. Each node comes with all its stray keys.
pub const DRIFT_PAGE: u32 = 100;
/// How long until a node that has not reported is silent, and until its scan is stale.
pub const SILENCE: Duration = Duration::from_secs(15 * 60);
pub const STALE_SCAN: Duration = Duration::from_secs(2 * 86_400);

/// How long a replaced list page is kept, for nodes that are still fetching the older list.
pub const SUPERSEDED_PAGES: Duration = Duration::from_secs(15 * 60);
/// How long an expired grant stays in the cluster's list, so that `explain` can name it.
pub const EXPIRED_GRANTS: Duration = Duration::from_secs(7 * 86_400);
/// How long a cluster's history of changes is kept. Detecting a rollback depends on it.
pub const HISTORY: Duration = Duration::from_secs(90 * 86_400);

/// The most bytes that one grant's sudo commands and unix groups may take.
pub const PRIVILEGES: usize = 4096;

/// Warnings in a response's headers, and the bytes of each. Proxies allow 4 KiB of headers.
pub const WARNINGS: usize = 5;
pub const WARNING: usize = 400;
/// How many ways in a single change compares, to say what access it begins and ends.
pub const COMPARED_WAYS: usize = 2000;
/// A plan's gains, and its losses, that are listed.
pub const PLAN_WAYS: usize = 20_000;
/// The files of a configuration together, and the body of a plan or an apply, in bytes.
pub const CONFIG_BODY: usize = 32 * 1024 * 1024;
/// How often an apply plans again, if other changes keep getting in between.
pub const APPLY_ATTEMPTS: usize = 5;
/// Checks in a configuration.
pub const CHECKS: usize = 1000;

/// Issuers; trusts of one bot and join rules of one cluster; and claims in one of those.
pub const ISSUERS: u64 = 1000;
pub const RULES: usize = 100;
pub const CLAIMS: usize = 20;
/// An issuer's keys or its certificates, in bytes.
pub const ISSUER_KEYS: usize = 64 * 1024;
/// How old an issuer's discovered keys may be before they are fetched again, and before they are dropped.
pub const ISSUER_KEYS_FRESH: Duration = Duration::from_secs(600);
pub const ISSUER_KEYS_KEPT: Duration = Duration::from_secs(3600);

/// The most approvals that a request may need.
pub const APPROVALS: u32 = 10;
/// How long a request to log in waits for a decision.
pub const PENDING_LOGIN: Duration = Duration::from_secs(3600);
/// How long a request for a change waits for a decision, and then for the change.
pub const PENDING_CHANGE: Duration = Duration::from_secs(86_400);
/// How long a change that was denied is refused without a new request.
pub const AFTER_DENIAL: Duration = Duration::from_secs(600);
/// One requester's open requests in a cluster.
pub const OPEN_REQUESTS: usize = 20;
/// The grants and other steps in a change that needs approval. An approver must be able to read them all.
pub const CHANGE_STEPS: usize = 200;

pub const WEBHOOKS: usize = 20;
/// The detail of an audit record in an event, in characters. A larger one is left out.
pub const EVENT_DETAIL: usize = 64 * 1024;
/// How long the events that are no audit records are kept, and how many of them.
pub const OBSERVATION_TIME: Duration = Duration::from_secs(30 * 86_400);
pub const OBSERVATIONS: i64 = 5_000_000;
/// How long a receipt is open before it counts as stalled.
pub const RECEIPT_STALL: Duration = Duration::from_secs(60);
/// How often the audit trail's checkpoint is an event, while the trail grows.
pub const CHECKPOINT_EVERY: Duration = Duration::from_secs(600);
