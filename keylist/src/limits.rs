//! Every size limit of the format and the node protocol.

/// An account, a person, or the name of a cluster or node, in bytes.
pub const NAME: usize = 253;
/// A reason or a note, in bytes.
pub const NOTE: usize = 1024;
/// A grant's sshd options, in bytes.
pub const OPTIONS: usize = 4096;
/// A node selector, in bytes.
pub const SELECTOR: usize = 1024;
/// A label's key or value, in bytes.
pub const LABEL: usize = 128;
/// Labels on one node.
pub const LABELS: usize = 64;
/// The base64 of a key or a certificate, in bytes.
pub const KEY_BASE64: usize = 64 * 1024;

/// A leaf page with more than one key is split when it exceeds this many bytes.
pub const LEAF: u64 = 8 * 1024;
/// One key's record in a cluster's list, in bytes.
pub const RECORD: usize = 256 * 1024;
/// A page, in bytes: at most one record and its framing.
pub const PAGE: usize = RECORD + 64;
/// Pages asked for in one request.
pub const PAGES_PER_REQUEST: usize = 256;
/// The service stops adding pages to a reply once they total this many bytes.
pub const PAGE_BYTES_PER_REPLY: usize = 1024 * 1024;
/// Login events in one request.
pub const LOGIN_EVENTS: usize = 500;
/// Any reply to a node, in bytes.
pub const REPLY: usize = 4 * 1024 * 1024;

/// Revocations in a KRL. sshd's time to read one grows faster than its size.
pub const KRL: usize = 5000;
