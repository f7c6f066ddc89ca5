//! What a plan's steps do to the ways in, whether that is a large loss, and the plan's digest.

use std::collections::{BTreeSet, HashSet};

use keylist::Digest;
use keyvouch_api::access::Access;
use keyvouch_api::effects::{AccessChange, Extent};
use serde_json::json;

use super::planner::{Planner, remark};
use super::steps::Step;
use crate::access::effects::{self, Comparison, Requesters};
use crate::access::{self, model};
use crate::prelude::*;

/// A loss is large if this many people, bots or keys lose an account in one cluster.
const ALWAYS_LARGE: u64 = 100;
/// It is also large from this many, if they are a third of all who get in there.
const LARGE: u64 = 5;
const KEYS_AT_A_TIME: usize = 500;

/// All of a plan's gains and losses, of which it lists only so many.
#[derive(Default)]
struct Tally {
    digests: Vec<Digest>,
    counts: [usize; 2],
}

impl Planner<'_> {
    /// `before` is the snapshot that the copy was made from.
    pub(super) async fn find_outcome(&mut self, before: &mut Db) -> Result<()> {
        let scopes = Vec::from_iter(self.steps.iter().map(Step::scope));
        let concerned = HashSet::<_>::from_iter(scopes.iter().map(|scope| scope.cluster()));
        let mut tally = Tally::default();
        let mut left_out = BTreeSet::new();
        let mut compared = Vec::new();
        for name in self.write.db.cluster_names().await? {
            let cluster = self.write.cluster(name.as_str()).await?;
            let may_view = self.caller.may(Action::View(Some(name.as_str())));
            if may_view && cluster.halted_at.is_some() {
                left_out.insert(format!("what nodes of {name} hold from before its rollback"));
            }
            if !concerned.contains(&None) && !concerned.contains(&Some(&name)) {
                continue;
            } else if may_view {
                self.compare_cluster(before, &cluster, &mut tally).await?;
                compared.push(cluster);
            } else {
                left_out.insert("clusters that you may not view".to_owned());
            }
        }
        if !compared.is_empty() && access::may_arrive(&mut self.write.db, &compared, &None).await? {
            left_out.insert(access::YET_TO_ARRIVE.into());
        }
        self.shorten();
        for (count, what) in tally.counts.into_iter().zip(["gains", "losses"]) {
            let more = count.saturating_sub(limits::PLAN_WAYS);
            left_out.extend(
                (more > 0).then(|| {
                    format!("{more} more {what}, since a plan lists {}", limits::PLAN_WAYS)
                }),
            );
        }
        self.plan.effects.left_out =
            (!left_out.is_empty()).then(|| Vec::from_iter(left_out).join("; and "));

        tally
            .digests
            .extend(self.plan.changes.iter().map(|change| Digest::of(json!(change).to_string())));
        tally.digests.sort_unstable();
        self.plan.digest = tally
            .digests
            .iter()
            .fold(Digest::of(self.run.source.as_str()), |all, one| all.then(one.0));
        self.add_remarks();
        Ok(())
    }

    fn add_remarks(&mut self) {
        let config = self.config;
        let sizes = [
            config.people.len(),
            config.groups.len(),
            config.bots.len(),
            config.roles.len(),
            config.clusters.len(),
        ];
        let has_objects = sizes != [0; 5] || config.sso.is_some();
        if !has_objects && (config.checks.is_empty() || !self.steps.is_empty()) {
            let harm = format!(
                "the configuration is empty, which removes all that the source `{}` owns",
                self.run.source
            );
            self.plan.needs_force.insert(0, harm);
        }
        let source = &self.run.source;
        for (owner, (count, place)) in &self.unowned {
            let what = if *count == 1 {
                "this".into()
            } else {
                format!("this and {} more in the files", count - 1)
            };
            let text = match owner {
                Some(owner) => format!(
                    "the source `{owner}` owns {what}; if these are its files, add --source {owner}"
                ),
                None => format!(
                    "no source owns {what}, so taking it out of the files will not remove it; with --adopt, `{source}` takes it over"
                ),
            };
            self.plan.warnings.insert(0, remark(place, text));
            if let Some(owner) = owner.as_ref().filter(|_| self.request.source.is_none()) {
                self.plan.needs_force.push(format!(
                    "no --source is given, so nothing that `{owner}` owns would be removed"
                ));
            }
        }
    }

    async fn compare_cluster(
        &mut self,
        before: &mut Db,
        cluster: &ClusterRow,
        tally: &mut Tally,
    ) -> Result<()> {
        let name = &cluster.name;
        let old = before.cluster(name.as_str()).await?;
        let keys = Vec::from_iter(self.keys_concerned(before, old.as_ref(), cluster).await?);
        let filters = Requesters::All
            .filter()
            .into_iter()
            .chain(keys.chunks(KEYS_AT_A_TIME).map(effects::of_keys));
        let made = HashSet::<_>::from_iter(self.run.made.clone());
        let mut comparison = Comparison::default();
        let mut losers = HashSet::new();
        let counted = tally.counts;
        for filter in Vec::from_iter(filters) {
            let was = match &old {
                Some(old) => model::first(before, old, &filter, usize::MAX).await?,
                None => Vec::new(),
            };
            let is = model::first(&mut self.write.db, cluster, &filter, usize::MAX).await?;
            let [mut gains, losses] =
                comparison.compare(&mut self.write.db, name, &filter, [was, is]).await?;
            gains.iter_mut().for_each(|gain| forget_ids(&mut gain.way, &made));
            for (side, changes) in [&gains, &losses].into_iter().enumerate() {
                tally.counts[side] += changes.len();
                tally.digests.extend(changes.iter().map(|change| digest(side, change)));
            }
            losers.extend(losses.iter().filter_map(loser));
            self.plan.effects.gains.extend(gains);
            self.plan.effects.losses.extend(losses);
            if self.plan.effects.gains.len().max(self.plan.effects.losses.len())
                > 2 * limits::PLAN_WAYS
            {
                self.shorten();
            }
        }
        if tally.counts != counted {
            tally.digests.push(before.digest_of_lasting_nodes(name).await?);
        }
        let losers = losers.len() as u64;
        if losers >= LARGE {
            let all = before.count_holders(name).await?.max(losers);
            if losers >= ALWAYS_LARGE || 3 * losers >= all {
                self.plan.needs_force.push(format!("{losers} of the {all} people, bots and keys that get into {name} lose access there"));
            }
        }
        Ok(())
    }

    /// The keys whose ways into the cluster may have changed.
    async fn keys_concerned(
        &mut self,
        before: &mut Db,
        old: Option<&ClusterRow>,
        cluster: &ClusterRow,
    ) -> Result<BTreeSet<keylist::Fingerprint>> {
        let name = &cluster.name;
        let mut keys = BTreeSet::from_iter(self.write.touched_keys(name));
        keys.extend(&self.moved_keys);
        let Write { db, changed_accounts, .. } = &mut self.write;
        if old.is_some_and(|old| old.settings.min_rsa_bits != cluster.settings.min_rsa_bits) {
            keys.extend(db.granted_rsa_keys(name).await?);
        }
        let people = Vec::from_iter(
            [None, Some(name.clone())].iter().filter_map(|of| changed_accounts.get(of)).flatten(),
        );
        for side in [before, db] {
            if side.has_privileges(Some(name)).await? {
                let logins = side.logins_of(&people).await?;
                keys.extend(side.keys_opening(name, &logins).await?);
            }
        }
        Ok(keys)
    }

    fn shorten(&mut self) {
        effects::sort(&mut self.plan.effects);
        self.plan.effects.gains.truncate(limits::PLAN_WAYS);
        self.plan.effects.losses.truncate(limits::PLAN_WAYS);
    }
}

/// What is new has its id only once it is stored.
fn forget_ids(way: &mut Access, made: &HashSet<Name>) {
    way.grant.take_if(|id| made.contains(id));
    way.binding.take_if(|id| made.contains(id));
    for held in way.privileges.iter_mut().filter(|held| made.contains(&held.grant)) {
        held.grant = "new".parse().expect("it is a name");
    }
}

/// Who loses a whole account.
fn loser(AccessChange { way, extent, .. }: &AccessChange) -> Option<String> {
    let names = [
        way.person.as_ref().map(ToString::to_string),
        way.bot.as_ref().map(|bot| format!("bot {bot}")),
        way.fingerprint.map(|key| key.to_string()),
    ];
    names.into_iter().flatten().next().filter(|_| *extent == Extent::Whole)
}

/// It leaves out what changes by itself: the number of nodes, what they report, and short grants.
fn digest(side: usize, change: &AccessChange) -> Digest {
    let mut change = change.clone();
    let Access { nodes_matched, account_problems, privileges, to_root, .. } = &mut change.way;
    privileges.retain(|held| !held.grant.as_str().starts_with("s_"));
    (*nodes_matched, *account_problems, *to_root) = (0, Vec::new(), false);
    Digest::of(json!([side, change]).to_string())
}
