//! What a node tells the service about itself, from which the service confirms revocations.

use std::path::Path;

use keylist::head::Position;
use keylist::protocol::Report;
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::throttle::RefreshFailure;

use crate::logins::ability::Ability;
use crate::service::ServiceClient;
use crate::sshd::location::RunningSshd;
use crate::sshd::settings::REVOKED;
use crate::sshd::{config, location};
use crate::state::krl::Condition;
use crate::state::machine::{MachineIds, MachineRecord};
use crate::state::{krl, machine, notice};
use crate::{accounts, drift};

pub fn report(node: &Node, cache: Option<&mut Cache>) -> Report {
    // A clone shares the credential, so it must not confirm revocations.
    let is_clone = MachineRecord::load(&node.state).is_clone(&MachineIds::this());
    let failure = RefreshFailure::last(&node.state).map(|failure| failure.error);
    let errors = [is_clone.then(|| machine::CLONE.into()), node.config.fault.clone(), failure];
    let errors = Vec::from_iter(errors.into_iter().flatten());
    let running = RunningSshd::load(&node.state);
    let directives = sshd_directives(node, &running);
    let Ability { records_logins, ends_connections } = Ability::of(node, directives.as_deref());
    let notice = cache.as_ref().and_then(|cache| notice::in_force(node, cache));
    Report {
        noticed: notice.map(|notice| notice.noticed()),
        records_logins,
        ends_connections,
        accounts: accounts::status::read(node),
        helper_version: Some(keyvouch_lookup::VERSION.into()),
        installed: cache.as_ref().map(|cache| Position::from(&*cache.head)),
        krl_current: !is_clone && krl::condition(&node.state, cache) == Condition::Current,
        krl_read_by_sshd: reads_krl(node, &running, directives.as_deref()),
        error: (!errors.is_empty()).then(|| errors.join("; and ")),
    }
}

/// Tells the service which list is on disk. Errors are ignored, since the next sync reports again.
pub async fn send_report(node: &Node, service: &ServiceClient) {
    let report = report(node, Cache::open(node).ok().as_mut());
    let _ = service.post::<()>(service.url(), "report", &report, node.config.timeout()).await;
}

/// sshd's config, if this user can read it.
fn sshd_directives(node: &Node, running: &RunningSshd) -> Option<Vec<config::Directive>> {
    let path = node.config.sshd_config.as_ref().or(running.config.as_ref()).cloned();
    config::read(&path.unwrap_or_else(|| location::usual("/".as_ref()))).ok()
}

/// Whether sshd's config names the node's KRL. If this user cannot read that config, the answer
/// comes from the last scan, which ran as root.
fn reads_krl(
    node: &Node,
    running: &RunningSshd,
    directives: Option<&[config::Directive]>,
) -> Option<bool> {
    if running.has_other_krl {
        return Some(false);
    }
    let Some(directives) = directives else {
        return drift::saved(&node.state).map(|scan| scan.reads_krl);
    };
    let krl = node.state.path(krl::FILE);
    let names_ours = |d: &config::Directive| d.arguments.iter().any(|a| Path::new(a) == krl);
    let all = || directives.iter().filter(|directive| directive.keyword == REVOKED);
    let global = all().find(|directive| directive.condition.is_none());
    // A `Match` block that names another file overrides our KRL for the connections it matches.
    let mut conditional = all().filter(|directive| directive.condition.is_some());
    Some(global.is_some_and(names_ours) && conditional.all(names_ours))
}
