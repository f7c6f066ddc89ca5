//! The access review: the ways in by holder, with who gave each and when it was last used.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use keyvouch_api::PartialListing;
use keyvouch_api::access::{Access, AccessFilter, Via};
use keyvouch_api::approvals::AccessRequest;
use keyvouch_api::review::{ReviewFilter, ReviewRow};

use super::review_sql::Provenance;
use super::{Scope, describe_in, model};
use crate::approvals::rule::ApprovalRule;
use crate::logins::uses::holder;
use crate::nodes::census::Detail;
use crate::prelude::*;

impl Service {
    pub async fn review(
        &self,
        actor: &Actor,
        request: ReviewFilter,
    ) -> Result<PartialListing<ReviewRow>> {
        let ReviewFilter { cluster, account, person, limit, after } = request;
        let request = AccessFilter { cluster, account, person, ..AccessFilter::default() };
        let (Scope { mut db, clusters, left_out, .. }, filter) =
            self.search_for(actor, &request).await?;
        let Listing { items, next } =
            model::page(&mut db, &clusters, &filter, Window::new(limit, after)?).await?;

        let (mut ways, mut keys) = (Vec::new(), Vec::new());
        for same in items.chunk_by(|a, b| a.cursor == b.cursor) {
            ways.push(same[0].access.clone());
            keys.push(Vec::from_iter(same.iter().filter_map(|way| way.access.fingerprint)));
        }
        let unrecorded = describe_in(&mut db, &mut ways, Detail::Logins).await?;
        let known = Provenance::load(&mut db, &ways).await?;
        let mut items = Vec::new();
        let mut approvers = HashMap::new();
        for ((way, keys), unrecorded_at) in ways.into_iter().zip(keys).zip(unrecorded) {
            let made = known.made(&way);
            let member = known.membership(&way);
            let holder = holder(way.person.as_ref(), way.bot.as_ref(), way.token.as_ref());
            let last_used_at = match way.via {
                Via::Key => made.and_then(|made| made.last_used_at),
                Via::Person | Via::Group | Via::OnRequest | Via::Role => {
                    known.last_use(&way, holder)
                }
                _ => db.last_login(&way).await?,
            };
            let approver_names =
                match (ApprovalRule::stored(&way.approvers, way.approvals), &way.grant) {
                    (Some(rule), _) => {
                        let people =
                            match approvers.entry((way.cluster.clone(), rule.approvers.clone())) {
                                Entry::Occupied(known) => known.into_mut(),
                                Entry::Vacant(unknown) => {
                                    unknown.insert(rule.people(&mut db, &way.cluster, None).await?)
                                }
                            };
                        people
                            .iter()
                            .filter(|name| Some(*name) != way.person.as_ref())
                            .cloned()
                            .collect()
                    }
                    (None, Some(grant)) if matches!(way.via, Via::Short | Via::Connection) => {
                        let request = db.request_behind(grant).await?;
                        request.iter().flat_map(AccessRequest::approved_by).cloned().collect()
                    }
                    _ => Vec::new(),
                };
            let known_until = last_used_at.or(made.map(|made| made.created_at));
            let is_recorded = unrecorded_at.is_none() || unrecorded_at < known_until;
            let Access {
                cluster,
                account,
                person,
                via,
                group,
                bot,
                role,
                token,
                node,
                source,
                nodes,
                nodes_matched,
                options,
                expires_at,
                break_glass,
                note,
                dormant,
                tasks_only,
                to_root,
                privileges,
                account_problems,
                ..
            } = way;
            items.push(ReviewRow {
                grant: way.grant.or(way.binding),
                approvers: way.approvers,
                approvals: way.approvals,
                approver_names,
                granted_by: made.map(|made| made.created_by.clone()),
                granted_at: made.map(|made| made.created_at),
                reason: made.and_then(|made| made.reason.clone()),
                member_added_by: member.and_then(|member| member.created_by.clone()),
                member_added_at: member.map(|member| member.created_at),
                // The service itself records each request for a short grant.
                use_recorded: is_recorded || via.is_request(),
                person,
                bot,
                token,
                cluster,
                account,
                via,
                group,
                role,
                nodes,
                nodes_matched,
                node,
                source,
                keys,
                note,
                options,
                break_glass,
                expires_at,
                last_used_at,
                dormant,
                tasks_only,
                to_root,
                privileges,
                account_problems,
            });
        }
        Ok(PartialListing { items, next, left_out })
    }
}
