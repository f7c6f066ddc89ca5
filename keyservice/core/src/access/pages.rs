//! Who can get in and through which grant, a page at a time.

use std::collections::HashMap;

use keylist::{Note, Selector};
use keyvouch_api::access::Access;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::ssh::ShortGrant;

use super::in_force;
use super::sql::{EffectiveGrantFilter, KeyGrantFilter};
use crate::clusters::lookup::find_cluster;
use crate::db::ROWS;
use crate::nodes;
use crate::prelude::*;

/// How many grants one page scans when filtering by node, however few of them match.
const NODE_SCAN_LIMIT: usize = 500;

/// An [`Access`] for the console. If it comes from a key grant, `note` is that grant's note.
pub struct AccessRow {
    access: Access,
    pub note: Option<Note>,
}

impl std::ops::Deref for AccessRow {
    type Target = Access;

    fn deref(&self) -> &Access {
        &self.access
    }
}

impl AccessRow {
    /// Cuts `all` to one page. The cursor only shows that there is more; it cannot be followed.
    pub fn first_of(all: Vec<Access>) -> Listing<Self> {
        let rows = all.into_iter().map(|access| Self { access, note: None }).collect();
        Listing::cut(rows, ROWS, |_| Cursor::default())
    }
}

pub enum AnyGrant {
    Key(KeyGrant),
    /// A grant to a person, group or bot, with the numbers of people and keys that it covers.
    Team(TeamGrant, (u64, u64)),
    Short(ShortGrant),
}

impl Service {
    /// Returns one console page of who can get in where, with the permissions of [`Self::access`].
    /// `filter.node` needs `cluster`.
    pub async fn access_page(
        &self,
        actor: &Actor,
        cluster: Option<&str>,
        mut filter: EffectiveGrantFilter,
        after: Option<Cursor>,
    ) -> Result<Listing<AccessRow>> {
        let about = filter.person.as_ref().filter(|_| cluster.is_none());
        let (mut db, among) = self.view_access(actor, cluster, about).await?;
        let mut node = None;
        if let (Some(name), Some(cluster)) = (&filter.node, cluster) {
            let cluster = find_cluster(&mut db, cluster).await?;
            let found = nodes::find(&mut db, &cluster, name.as_str()).await?.described();
            (filter.node, node) = (Some(found.name.clone()), Some(found));
        }

        let most = if node.is_some() { NODE_SCAN_LIMIT } else { ROWS };
        let Listing { items: mut grants, mut next } =
            db.effective_grants_after(&among, &filter, (after, most)).await?;
        if let Some(node) = &node {
            grants.retain(|c| Selector::includes(&c.nodes, &node.name, &node.labels));
            if grants.len() > ROWS {
                grants.truncate(ROWS);
                next = grants.last().map(|effective| effective.cursor());
            }
        }
        let notes = db.key_notes(&Vec::from_iter(grants.iter().map(|grant| &grant.id))).await?;
        let notes = HashMap::<_, _>::from_iter(notes);
        let items = in_force(&mut db, node.as_ref(), grants).await?;
        let with_note =
            |access: Access| AccessRow { note: notes.get(&access.grant).cloned(), access };
        Ok(Listing { items, next }.map(with_note))
    }

    pub async fn keys_page(
        &self,
        actor: &Actor,
        cluster: &str,
        choice: KeyGrantFilter,
        after: Option<Cursor>,
    ) -> Result<Listing<KeyGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        Ok(db.key_grants_in(&cluster.name, choice, after).await?)
    }

    pub async fn any_grant(&self, actor: &Actor, cluster: &str, id: &Name) -> Result<AnyGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        if let Some(grant) = db.key_grant(&cluster.name, id.as_str()).await? {
            return Ok(AnyGrant::Key(grant));
        }
        if let Some(grant) = db.team_grant(&cluster.name, id.as_str()).await? {
            return Ok(AnyGrant::Team(grant, db.count_covered(id).await?));
        }
        let short = db.short_grant(&cluster.name, id.as_str()).await?;
        let listed_by = format!("access --cluster {}", cluster.name);
        short.map(AnyGrant::Short).ok_or_else(|| Error::not_found("grant", id.as_str(), &listed_by))
    }
}
