//! Comparing ways in: what one gives that the others of its holder do not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use keylist::{Selector, Time};
use keyvouch_api::access::{Access, HeldPrivileges, Via};
use keyvouch_api::effects::{AccessChange, Extent};

use super::model::GRANTS;
use crate::grants::rules::{is_for_some_clients, outlasts};
use crate::nodes::census::{Census, NodeClass};

/// What `ways` give that `others` do not. Both are in the model's order, which for one key is sshd's.
/// With no census, all are known to be for the same one node.
pub(super) fn difference(
    ways: &[Access],
    others: &[Access],
    census: Option<&Census>,
) -> Vec<AccessChange> {
    let mut by_holder = HashMap::<_, Vec<_>>::new();
    others.iter().for_each(|other| by_holder.entry(holder(other)).or_default().push(other));
    let mut earlier = HashMap::<_, Vec<_>>::new();
    let mut changes = Vec::new();
    for way in ways {
        let same = by_holder.get(&holder(way)).into_iter().flatten().copied();
        let earlier = earlier.entry(holder(way)).or_default();
        changes.extend(beyond(
            way,
            earlier,
            &Vec::from_iter(same.filter(|other| is_same_entrance(other, way))),
            census,
        ));
        earlier.push(way);
    }
    changes
}

/// Nodes that the ways cannot tell apart: how many they are, and whether a way leads there.
struct Class<'a>(u64, Box<dyn Fn(&Access) -> bool + 'a>);

fn classes<'a>(nodes: Option<&'a Selector>, census: Option<&'a Census>) -> Vec<Class<'a>> {
    let Some(census) = census else { return vec![Class(1, Box::new(|_| true))] };
    let of_census = |class: &'a NodeClass| {
        Class(class.count, Box::new(|way| class.matches(way.selector().as_ref())))
    };
    let mut classes = Vec::from_iter(census.matching(nodes).map(of_census));
    if classes.is_empty() {
        classes.push(Class(
            0,
            Box::new(move |way| way.selector().is_none_or(|own| Some(&own) == nodes)),
        ));
    }
    classes
}

/// What `way` gives beyond `others`, which have the same holder and entrance. `earlier` has the ways
/// of that holder before it, on its own side. There is one entry for each extent that it has on some node.
pub(super) fn beyond(
    way: &Access,
    earlier: &[&Access],
    others: &[&Access],
    census: Option<&Census>,
) -> Vec<AccessChange> {
    let hiding = Vec::from_iter(earlier.iter().copied().filter(|first| shadows(first, way)));
    let for_good = |first: &Access| {
        !outlasts(way.expires_at, first.expires_at) && first.break_glass >= way.break_glass
    };
    let selector = way.selector();
    let mut found = BTreeMap::<_, (Vec<_>, Option<Time>)>::new();
    for class in classes(selector.as_ref(), census) {
        let Class(_, leads_here) = &class;
        let hiding = Vec::from_iter(hiding.iter().filter(|first| leads_here(first)));
        if hiding.iter().any(|first| for_good(first)) {
            continue;
        }
        let here = Vec::from_iter(others.iter().copied().filter(|other| leads_here(other)));
        // A way that sshd passes over makes up only for another that it passes over.
        let counts = |index: &usize| {
            !hiding.is_empty() || !here[..*index].iter().any(|first| shadows(first, here[*index]))
        };
        let rivals = Vec::from_iter((0..here.len()).filter(counts).map(|index| here[index]));
        if rivals.iter().any(|other| is_as_good(other, way, true)) {
            continue;
        }
        let shorter = rivals.iter().filter(|other| is_as_good(other, way, false));
        let from = shorter.filter_map(|other| first_end(other, way)).max();
        let extent = match from {
            Some(_) => Extent::Time,
            None if here.is_empty() => Extent::Whole,
            None => Extent::Terms,
        };
        let (classes, soonest) = found.entry(extent).or_insert((Vec::new(), from));
        classes.push(class);
        *soonest = from.min(*soonest);
    }
    let entry = |(extent, (classes, from)): (Extent, (Vec<Class>, _))| {
        let elsewhere = others
            .iter()
            .chain(&hiding)
            .filter(|other| !classes.iter().any(|Class(_, leads_here)| leads_here(other)));
        let overlaps =
            |nodes: &Selector| selector.as_ref().is_none_or(|own| own.may_overlap(nodes));
        AccessChange {
            way: Access { nodes_matched: classes.iter().map(|class| class.0).sum(), ..way.clone() },
            extent,
            except_nodes: BTreeSet::from_iter(
                elsewhere.filter_map(|other| other.selector()).filter(overlaps),
            )
            .into_iter()
            .collect(),
            from,
        }
    };
    found.into_iter().map(entry).collect()
}

/// Whether sshd, which takes the first line that admits the client, uses `first` and its other options.
fn shadows(first: &Access, way: &Access) -> bool {
    [first, way].iter().all(|way| GRANTS.contains(&way.via))
        && (&first.account, is_authority(first)) == (&way.account, is_authority(way))
        && first.options != way.options
        && !is_for_some_clients(&first.options)
}

fn is_authority(way: &Access) -> bool {
    way.options.as_ref().is_some_and(|options| options.has("cert-authority"))
}

/// When `other`, or one of its privileges, first falls short of `way`.
fn first_end(other: &Access, way: &Access) -> Option<Time> {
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
    (other.options == way.options || (other.options.is_none() && !is_authority(way)))
        && !(for_as_long && outlasts(way.expires_at, other.expires_at))
        && other.max_ttl.is_none_or(|most| way.max_ttl.is_some_and(|own| own <= most))
        && (other.break_glass || !way.break_glass)
        && (way.tasks_only || !other.tasks_only)
        && (other.approvals.is_none()
            || other.approvers == way.approvers && other.approvals <= way.approvals)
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
