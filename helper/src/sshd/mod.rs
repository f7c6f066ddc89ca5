//! Inspects this machine's sshd and its configuration.

pub mod config;
pub mod listener;
pub mod paths;
pub mod process;
pub mod settings;

mod server;

use std::path::Path;

pub use server::{Sshd, Survey};

use crate::node::Node;
use crate::state::krl;

/// Whether sshd's config names the node's KRL. If it is unreadable, root's last scan is used.
pub fn reads_krl(node: &Node) -> Option<bool> {
    let Ok(directives) = config::read(node.config.sshd_config()) else {
        return crate::drift::saved(&node.state).map(|scan| scan.reads_krl);
    };
    let krl = node.state.path(krl::FILE);
    let names_ours = |d: &config::Directive| d.arguments.iter().any(|a| Path::new(a) == krl);
    let all = || directives.iter().filter(|directive| directive.keyword == "revokedkeys");
    let global = all().find(|directive| directive.condition.is_none());
    // A `Match` block that names another file overrides our KRL for the connections it matches.
    let mut conditional = all().filter(|directive| directive.condition.is_some());
    Some(global.is_some_and(names_ours) && conditional.all(names_ours))
}
