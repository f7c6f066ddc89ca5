//! What a lookup costs: warm, refreshing, with the service frozen, and with many at once.

pub mod crowd;
pub mod frozen;
pub mod warm;

use std::path::Path;
use std::process::Command;

use keyvouch_tests::{Key, Node, user};

use crate::measure::printing;

/// The command that sshd would run to look up the `number`th key.
fn lookup(helper: &Path, node: &Node, number: usize) -> Command {
    let mut command = Command::new(helper);
    command.env_clear().arg("--config").arg(node.config());
    command.args(["keys", "--", &user()]).args(Key::numbered(number).split(' '));
    command
}

/// Times a lookup, which must admit the key.
fn admitting(helper: &Path, node: &Node, number: usize) -> f64 {
    printing(&mut lookup(helper, node, number), &Key::numbered(number))
}

/// Times `/bin/true`, the least that any command can cost.
fn floor() -> f64 {
    printing(Command::new("/bin/true").env_clear(), "")
}
