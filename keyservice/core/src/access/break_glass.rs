//! Which break-glass keys work on which nodes.

use std::collections::{HashMap, HashSet};

use crate::grants::rules::outlasts;
use crate::lists::sql::EffectiveGrant;
use crate::nodes::census::{Census, Detail};
use crate::prelude::*;

/// The cluster's break-glass grants that the list admits now, oldest first.
pub(crate) async fn grants(db: &mut Db, cluster: &ClusterRow) -> Result<Vec<EffectiveGrant>> {
    let mut grants = db.break_glass_grants(&cluster.name).await?;
    let keys = Vec::from_iter(grants.iter().map(|grant| grant.fingerprint));
    let banned = db.banned_keys(&cluster.name, &keys).await?.into_iter().map(|ban| ban.0);
    let banned = HashSet::<_>::from_iter(banned);
    grants.retain(|grant| {
        grant.refusal(cluster, db.now).is_none() && !banned.contains(&grant.fingerprint)
    });
    grants.sort_by_key(|grant| (grant.seq, grant.fingerprint));
    Ok(grants)
}

pub(crate) struct Coverage<'a> {
    /// The grants that work on some node. In a cluster with no nodes yet, all may.
    pub working: Vec<&'a EffectiveGrant>,
    /// The number of nodes on which none works.
    pub bare_nodes: u64,
}

/// Where some of the cluster's break-glass `grants` work.
pub(crate) async fn coverage<'a>(
    db: &mut Db,
    cluster: &Name,
    grants: &'a [EffectiveGrant],
) -> Result<Coverage<'a>> {
    let selectors = Vec::from_iter(grants.iter().filter_map(|grant| grant.nodes.as_ref()));
    let classes = Census::take(db, cluster, &selectors, Detail::Sshd).await?.classes;
    let works = |grant: &EffectiveGrant, index: usize| {
        let class = &classes[index];
        let (account, key_type) = (grant.account.as_str(), grant.public_key.algorithm());
        class.matches(grant.nodes.as_ref())
            && class.sshd.refusal(Some(account), Some(key_type)).is_none()
    };
    let works_somewhere =
        |grant: &&_| classes.is_empty() || (0..classes.len()).any(|index| works(grant, index));
    let bare = (0..classes.len()).filter(|index| !grants.iter().any(|grant| works(grant, *index)));
    Ok(Coverage {
        working: grants.iter().filter(works_somewhere).collect(),
        bare_nodes: bare.map(|index| classes[index].count).sum(),
    })
}

/// Each cluster's break-glass grants before a change.
#[derive(Default)]
pub(crate) struct BreakGlass(Vec<(Name, Vec<EffectiveGrant>)>);

impl Write<'_> {
    pub(crate) async fn break_glass(&mut self) -> Result<BreakGlass> {
        let mut found = Vec::new();
        if self.is_guarded_by_caller {
            return Ok(BreakGlass(found));
        }
        for cluster in self.db.all_clusters().await? {
            let grants = grants(&mut self.db, &cluster).await?;
            found.extend((!grants.is_empty()).then_some((cluster.name, grants)));
        }
        Ok(BreakGlass(found))
    }

    /// Returns a warning for each cluster with nodes on which a break-glass key worked `before`, and none does now.
    pub(crate) async fn lost_break_glass(
        &mut self,
        BreakGlass(before): BreakGlass,
    ) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (name, before) in before {
            let cluster = self.cluster(name.as_str()).await?;
            // One that now ends sooner is as good as gone.
            let ends = HashMap::<_, _>::from_iter(
                before.iter().map(|grant| ((grant.fingerprint, &grant.id), grant.expires_at)),
            );
            let mut now = grants(&mut self.db, &cluster).await?;
            now.retain(|grant| {
                ends.get(&(grant.fingerprint, &grant.id))
                    .is_none_or(|end| !outlasts(*end, grant.expires_at))
            });
            let left = HashSet::<_>::from_iter(
                now.iter().map(|grant| (grant.fingerprint, &grant.id, &grant.nodes)),
            );
            let has_ended = |grant: &&EffectiveGrant| {
                !left.contains(&(grant.fingerprint, &grant.id, &grant.nodes))
            };
            if !before.iter().any(|grant| has_ended(&grant)) {
                continue;
            }
            let was = coverage(&mut self.db, &name, &before).await?;
            let is = coverage(&mut self.db, &name, &now).await?;
            let Some(EffectiveGrant { fingerprint, .. }) = was.working.into_iter().find(has_ended)
            else {
                continue;
            };
            match is.bare_nodes.saturating_sub(was.bare_nodes) {
                _ if is.working.is_empty() => warnings.push(format!("{fingerprint} is the last break-glass key of cluster {name}")),
                0 => {}
                count => warnings.push(format!("{fingerprint} is the last break-glass key on {count} of the nodes of cluster {name}")),
            }
        }
        Ok(warnings)
    }
}
