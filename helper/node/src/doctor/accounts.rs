//! The check that personal accounts and sudo rules follow the list.

use keylist::head::Position;

use super::report::Findings;
use crate::accounts::status;
use crate::install::edit::SystemRoot;
use crate::install::services::{ACCOUNTS, is_running};
use crate::local_node::LocalNode;

pub fn examine(local: &LocalNode, report: &mut Findings) {
    let installed = local.cache().ok().map(|cache| Position::from(&*cache.head));
    let found =
        local.with_node(|node| Ok(status::read(node).map(|_| status::troubles(node, installed))));
    if local.manages_accounts() && is_running(&SystemRoot("/".into()), ACCOUNTS) == Some(false) {
        let cure = format!("run `systemctl start {ACCOUNTS}`");
        report.problem(
            "accounts",
            "nothing keeps personal accounts and sudo rules up to date",
            &cure,
        );
    }
    match found.ok().flatten() {
        None => {}
        Some(troubles) if troubles.is_empty() => report.ok("accounts", "they follow the list"),
        Some(troubles) => {
            for trouble in troubles {
                report.problem(
                    "accounts",
                    trouble.to_string(),
                    "fix that, and run `keyvouch-helper accounts`",
                );
            }
        }
    }
}
