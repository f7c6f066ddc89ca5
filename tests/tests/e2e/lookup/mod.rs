//! The login path: admitting and refusing keys, online and offline.

mod answers;
mod broken_node;
mod cache;
mod clock;
mod crowds;
mod damage;
mod lies;
mod login;
mod outage;
mod removed;
mod settings;
mod two_programs;
