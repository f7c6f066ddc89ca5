//! What the service and the helper must agree on: keys, options, the signed list and the access
//! decision. Nothing here does I/O, reads a clock or draws a random number.

#[macro_use]
mod text;

pub mod accounts;
pub mod bootstrap;
pub mod decision;
pub mod explain;
pub mod head;
pub mod join;
pub mod krl;
pub mod limits;
pub mod list;
pub mod notice;
pub mod protocol;
pub mod scan;
pub mod trust;

mod digest;
mod from_option;
mod key;
mod line;
mod names;
mod options;
mod selector;
mod signed;
mod time;
mod wire;

pub use digest::Digest;
pub use key::{Fingerprint, Offer, PublicKey, key_types};
pub use line::Line;
pub use names::{Account, Name, Note, PersonName};
pub use options::{ExpiryOption, Options, ParsedOption};
pub use selector::{LabelKey, LabelValue, Labels, Selector};
pub use signed::{Signed, Untrusted, VerifyingKey};
pub use text::{Invalid, printable, refuse_private_key};
pub use time::{Span, Time};
