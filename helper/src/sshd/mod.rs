//! What this machine's sshd is set to do.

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

/// Whether sshd's configuration names the node's KRL; where it cannot be read from here, what
/// root's last scan found.
pub fn reads_krl(node: &Node) -> Option<bool> {
    let Ok(directives) = config::read(node.config.sshd_config()) else {
        return crate::drift::saved(&node.state).map(|scan| scan.reads_krl);
    };
    let krl = node.state.path(krl::FILE);
    let names_ours = |d: &config::Directive| d.arguments.iter().any(|a| Path::new(a) == krl);
    let all = || directives.iter().filter(|directive| directive.keyword == "revokedkeys");
    let global = all().find(|directive| directive.condition.is_none());
    // A `Match` block that names another file replaces ours for those it matches.
    let mut conditional = all().filter(|directive| directive.condition.is_some());
    Some(global.is_some_and(names_ours) && conditional.all(names_ours))
}
