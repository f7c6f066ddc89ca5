//! Every size limit of the format and the node protocol.

/// The longest name of an account, person, cluster or node, in bytes.
pub const NAME: usize = 253;
/// The longest name of an account or group that a node makes or joins, in bytes.
pub const LOCAL_NAME: usize = 32;
/// The most problems with accounts that a node reports.
pub const ACCOUNT_PROBLEMS: usize = 50;
/// The longest reason or note, in bytes.
pub const NOTE: usize = 1024;
/// The longest string of sshd options on a grant, in bytes.
pub const OPTIONS: usize = 4096;
/// The longest node selector, in bytes.
pub const SELECTOR: usize = 1024;
/// The longest key or value of a label, in bytes.
pub const LABEL: usize = 128;
/// The most labels that one node can have.
pub const LABELS: usize = 64;
/// The longest base64 text of a key or certificate, in bytes.
pub const KEY_BASE64: usize = 64 * 1024;

/// A leaf page with more than one key is split when it exceeds this many bytes.
pub const LEAF: u64 = 8 * 1024;
/// The largest record (one key and its grants) in a cluster's list, in bytes.
pub const RECORD: usize = 256 * 1024;
/// The largest page, in bytes: room for the largest record and its framing.
pub const PAGE: usize = RECORD + 64;
/// The most pages that a node asks for in one request.
pub const PAGES_PER_REQUEST: usize = 256;
/// The service stops adding pages to a reply once they total this many bytes.
pub const PAGE_BYTES_PER_REPLY: usize = 1024 * 1024;
/// The most keys in a notice.
pub const NOTICE_KEYS: usize = 200;
/// The most login events that a node sends in one request.
pub const LOGIN_EVENTS: usize = 500;
/// The largest reply that a node accepts from the service, in bytes.
pub const REPLY: usize = 4 * 1024 * 1024;

/// How many of the newest revocations a KRL holds, since sshd's time to read a KRL grows faster than its size.
pub const KRL: usize = 5000;
