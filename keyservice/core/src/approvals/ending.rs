//! Ending requests whose time is over, or whose basis is gone. Their short grants then end as orphans.

use keylist::Time;
use keyvouch_api::approvals::{AccessRequest, RequestState};
use keyvouch_api::revocations::Revocation;

use super::sql::StoredRequest;
use crate::prelude::*;
use crate::ssh::sql::TokenBasis;

/// Closes the request if its time is over.
pub(super) fn lapse(request: &mut AccessRequest, now: Time) {
    request.state = match request.state {
        RequestState::Pending if request.expires_at <= now => RequestState::Expired,
        RequestState::Approved if request.expires_at <= now => RequestState::Ended,
        state => state,
    };
}

impl Service {
    /// Records the end of the requests whose time is over. A node ends their connections by its own
    /// clock, but a released helper needs to be told.
    pub async fn end_overdue_requests(&self) -> Result<()> {
        let mut db = self.store.read().await?;
        if db.overdue_requests().await?.is_empty() || !db.halted_clusters().await?.is_empty() {
            return Ok(());
        }
        drop(db);
        let mut write = self.begin(&Actor::named("service", None)).await?;
        for request in write.db.overdue_requests().await? {
            write.end_request(request).await?;
        }
        write.end_orphaned_short_grants().await?;
        write.finish().await
    }
}

impl Write<'_> {
    async fn end_request(&mut self, mut request: AccessRequest) -> Result<()> {
        lapse(&mut request, self.origin.at);
        if request.state.is_open() {
            (request.state, request.expires_at) = (RequestState::Ended, self.origin.at);
        }
        self.db.update_request(&request).await?;
        let cluster = request.cluster.clone();
        self.record_side_effect(Some(&cluster), Event::RequestEnded(request)).await
    }

    pub(crate) async fn end_requests_if(
        &mut self,
        must_end: impl Fn(&StoredRequest) -> bool + Send,
    ) -> Result<()> {
        let mut open = self.db.open_requests(None).await?;
        open.retain(must_end);
        for stored in open {
            self.end_request(stored.request).await?;
        }
        Ok(())
    }

    /// Ends the requests that the revoked person or key has filed or approved.
    pub(crate) async fn end_revoked_requests(&mut self, revocation: &Revocation) -> Result<()> {
        let is_revoked = |person: Option<&_>, key: Option<_>| {
            person.is_some() && person == revocation.person.as_ref()
                || key.is_some() && key == revocation.fingerprint
        };
        self.end_requests_if(|StoredRequest { request, by_person, by_key }| {
            revocation.holds_in(&request.cluster)
                && (request.bot.is_none() && is_revoked(by_person.as_ref(), *by_key)
                    || request
                        .decisions
                        .iter()
                        .any(|made| is_revoked(Some(&made.person), made.key)))
        })
        .await
    }

    /// Ends the requests whose on-request grant, membership, role, person or token is gone.
    pub(crate) async fn end_orphaned_requests(&mut self) -> Result<()> {
        for (request, is_orphan) in self.db.requests_in_doubt().await? {
            let AccessRequest { token, cluster, grant: basis, .. } = request.clone();
            let holds = match token.filter(|_| !is_orphan) {
                Some(token) => {
                    self.still_holds(&TokenBasis {
                        token,
                        cluster,
                        basis,
                        expires_at: self.origin.at,
                    })
                    .await?
                }
                None => false,
            };
            if !holds {
                self.end_request(request).await?;
            }
        }
        Ok(())
    }
}
