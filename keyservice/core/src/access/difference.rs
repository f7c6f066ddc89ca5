//! Comparing ways in: what one gives that the others of its holder do not.

use std::collections::{BTreeSet, HashMap};

use keyvouch_api::access::{Access, HeldPrivileges, Via};
use keyvouch_api::effects::{AccessChange, Extent};

use crate::grants::rules::outlasts;
use crate::nodes::census::Census;

/// What `ways` give that `others` do not. With no census, all are known to be for the same one node.
pub(super) fn difference(
    ways: &[Access],
    others: &[Access],
    census: Option<&Census>,
) -> Vec<AccessChange> {
    let mut by_holder = HashMap::<_, Vec<_>>::new();
    others.iter().for_each(|other| by_holder.entry(holder(other)).or_default().push(other));
    let of_way = |way| {
        let same = by_holder.get(&holder(way)).into_iter().flatten().copied();
        beyond(way, &Vec::from_iter(same.filter(|other| is_same_entrance(other, way))), census)
    };
    ways.iter().flat_map(of_way).collect()
}

/// What `way` gives beyond `others`, which have the same holder and entrance. There is one entry for
/// each extent that it has on some node.
pub(super) fn beyond(
    way: &Access,
    others: &[&Access],
    census: Option<&Census>,
) -> Vec<AccessChange> {
    let extent_beside =
        |other: &Access| match [false, true].map(|long| is_as_good(other, way, long)) {
            [_, true] => None,
            [true, false] => Some(Extent::Time),
            [false, false] => Some(Extent::Terms),
        };
    // `None` is no difference, and so comes after every extent.
    let rank = |extent: Option<Extent>| (extent.is_none(), extent);
    let others =
        Vec::from_iter(others.iter().map(|other| (*other, other.selector(), extent_beside(other))));
    let selector = way.selector();
    if others
        .iter()
        .any(|(_, nodes, extent)| extent.is_none() && (nodes.is_none() || *nodes == selector))
    {
        return Vec::new();
    }

    // Nodes that the ways cannot tell apart: how many, and which of the others lead there.
    let those = |leads: &dyn Fn(&Option<keylist::Selector>) -> bool| {
        Vec::from_iter(others.iter().filter(|(_, nodes, _)| leads(nodes)))
    };
    let mut classes = match census {
        None => vec![(1, those(&|_| true))],
        Some(census) => census
            .matching(selector.as_ref())
            .map(|class| (class.count, those(&|nodes| class.matches(nodes.as_ref()))))
            .collect(),
    };
    if classes.is_empty() {
        classes.push((0, those(&|nodes| nodes.is_none() || *nodes == selector)));
    }

    let mut changes = Vec::<AccessChange>::new();
    for (count, here) in classes {
        let least = here.iter().map(|(.., extent)| *extent).max_by_key(|extent| rank(*extent));
        let Some(extent) = least.unwrap_or(Some(Extent::Whole)) else { continue };
        let shorter = here.iter().filter(|(.., extent)| *extent == Some(Extent::Time));
        let from = shorter.filter_map(|(other, ..)| first_end(other, way)).max();
        if let Some(change) = changes.iter_mut().find(|change| change.extent == extent) {
            change.way.nodes_matched += count;
            change.from = change.from.min(from);
            continue;
        }
        let better = others.iter().filter(|(.., other)| rank(*other) > rank(Some(extent)));
        let except = BTreeSet::from_iter(better.filter_map(|(_, nodes, _)| nodes.clone()));
        changes.push(AccessChange {
            way: Access { nodes_matched: count, ..way.clone() },
            extent,
            except_nodes: except.into_iter().filter(|_| census.is_some()).collect(),
            from,
        });
    }
    changes
}

/// When `other`, or one of its privileges, first falls short of `way`.
fn first_end(other: &Access, way: &Access) -> Option<keylist::Time> {
    let of_privilege = |held: &HeldPrivileges| {
        let alike = other.privileges.iter().filter(|other| includes(other, held, false));
        let end =
            alike.map(|other| other.expires_at).collect::<Option<Vec<_>>>()?.into_iter().max();
        end.filter(|_| outlasts(held.expires_at, end))
    };
    let own = other.expires_at.filter(|_| outlasts(way.expires_at, other.expires_at));
    way.privileges.iter().filter_map(of_privilege).chain(own).min()
}

/// Who gets in: a key, or else whoever may request access.
pub(super) fn holder(way: &Access) -> String {
    match way.fingerprint {
        Some(key) => key.to_string(),
        None => format!("{:?} {:?} {:?}", way.person, way.bot, way.token),
    }
}

/// Whether `other` leads into the account that `way` does, in the same manner.
pub(super) fn is_same_entrance(other: &Access, way: &Access) -> bool {
    let manner = |way: &Access| (way.via.is_request(), way.via == Via::Connection);
    manner(other) == manner(way)
        && (other.account.is_none() || other.account == way.account)
        && (other.dormant.is_none() || way.dormant.is_some())
}

/// Whether `other` allows all that `way` does on the nodes that it has: for as long, or else for now.
fn is_as_good(other: &Access, way: &Access, for_as_long: bool) -> bool {
    let is_authority =
        |way: &Access| way.options.as_ref().is_some_and(|options| options.has("cert-authority"));
    (other.options == way.options || (other.options.is_none() && !is_authority(way)))
        && !(for_as_long && outlasts(way.expires_at, other.expires_at))
        && other.max_ttl.is_none_or(|most| way.max_ttl.is_some_and(|own| own <= most))
        && (other.break_glass || !way.break_glass)
        && (way.tasks_only || !other.tasks_only)
        && way
            .privileges
            .iter()
            .all(|held| other.privileges.iter().any(|other| includes(other, held, for_as_long)))
}

fn includes(other: &HeldPrivileges, held: &HeldPrivileges, for_as_long: bool) -> bool {
    other.privileges.include(&held.privileges)
        && (other.nodes.is_none() || other.nodes == held.nodes)
        && !(for_as_long && outlasts(held.expires_at, other.expires_at))
        && (held.on_request || !other.on_request)
}
