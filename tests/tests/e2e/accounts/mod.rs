//! Personal accounts and sudo, with the real useradd, sshd and sudo.

mod booted;
mod clashes;
mod faults;
mod lifecycle;
mod lists;
pub mod site;
mod sudo;
