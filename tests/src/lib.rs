//! The harness of the end-to-end tests and the benchmarks: the real binaries, `ssh` and `sshd`,
//! each in a scratch directory and on loopback.

mod booted;
pub mod console;
mod key;
mod machine;
mod node;
mod postgres;
mod process;
mod provider;
mod proxy;
mod relay;
mod service;
mod sshd;

pub use booted::Booted;
pub use key::Key;
pub use machine::Machine;
pub use node::Node;
pub use postgres::Postgres;
pub use process::{
    Daemon, Ran, Run, binary, eventually, is_root, node_programs, openssh_or_skip, root_or_skip,
    scratch, skip, user,
};
pub use provider::Provider;
pub use proxy::Proxy;
pub use relay::{Answer, Call, Relay};
pub use service::{Reply, Service, bare_command};
pub use sshd::Sshd;
