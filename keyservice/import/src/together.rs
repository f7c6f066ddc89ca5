//! The rules by which one file of an import bears on the keys of another.

use std::collections::BTreeSet;

use keylist::{Invalid, Selector};

use crate::collector::{Settings, both};
use crate::found::{Entry, Found, Level, Origin, Removals};
use crate::google::OS_LOGIN;

/// Narrows or drops the grants that are wider than all of the files together allow.
pub fn reconcile(files: &mut [&mut Found], settings: &Settings) {
    let has_os_login = files.iter().any(|file| file.has_os_login);
    let closed = BTreeSet::from_iter(files.iter().flat_map(|file| &file.closed_instances));
    let terms = Vec::from_iter(closed.iter().map(|name| format!("name!={name}"))).join(",");
    let open_instances = (!terms.is_empty()).then(|| terms.parse::<Selector>()).transpose().map_err(|_| {
        Invalid("too many instances block the project's keys for one selector; import the project alone, with --nodes for a label".into())
    });
    let mut first_hosts = None;
    let mut removals = Removals::default();
    files.iter_mut().for_each(|file| removals.take_from(&mut file.remarks.removals));

    for Found { entries, remarks, team_grants, .. } in files.iter_mut().map(|file| &mut **file) {
        let mut dropped = Vec::new();
        let mut index = 0;
        entries.retain_mut(|Entry { line, key, origin }| {
            let removal = removals.of(key.account.as_str(), &key.public_key);
            let objection = match &*origin {
 _ if removal.is_some() => removal.map(|why| (Level::Skipped, why)),
                Origin::GoogleProject | Origin::GoogleInstance if has_os_login => Some((Level::Skipped, OS_LOGIN.into())),
                Origin::GoogleProject => {
                    let nodes = open_instances.clone().and_then(|open| both(key.nodes.take(), open.as_ref()));
                    nodes.map(|nodes| key.nodes = nodes).err().map(|error| (Level::Error, error.0))
                }
                Origin::Hosts(hosts) if !settings.all_nodes => {
                    let first = &*first_hosts.get_or_insert_with(|| hosts.clone());
                    let cause = || format!("by {}, the key is for other hosts than an earlier one, and one --nodes cannot mean both; import them apart", hosts.label);
                    (first != hosts).then(|| (Level::Error, cause()))
                }
                _ => None,
            };
            index += 1;
            let Some((level, cause)) = objection else { return true };
            remarks.add(*line, level, cause);
            dropped.push(index);
            false
        });
        for grant in team_grants {
            grant.after_keys -= dropped.partition_point(|&index| index <= grant.after_keys);
        }
    }
}
