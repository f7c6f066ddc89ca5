//! Personal accounts and sudo rules, which follow the list on a node that has opted in.
//!
//! Each round compares what the list wants (`wanted`) with what the machine has (`system`) and with
//! what is keyvouch's (`ledger`). That gives a `plan` of small `steps`, each of which can be cut off
//! and done again.

pub mod by_hand;
pub mod manager;
pub mod status;
pub mod watch;

mod crontab;
mod ledger;
mod making;
mod plan;
mod processes;
mod steps;
mod sudoers;
mod system;
mod wanted;
