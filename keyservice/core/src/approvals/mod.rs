//! Requests that other people must approve: to log in, or for an operator to give standing access.

pub mod deciding;
mod ending;
pub(crate) mod filing;
mod lookup;
pub mod rule;
pub(crate) mod sql;
pub(crate) mod standing;

use keyvouch_api::approvals::{AccessRequest, CreateRequest, RequestFilter, RequestState};

use self::filing::Draft;
use self::lookup::{find, visible};
use crate::prelude::*;
use crate::ssh::rights::Rights;

impl Service {
    /// Lists, newest first, the actor's own requests, those of their groups to decide, and those in
    /// the clusters that they may view.
    pub async fn requests(
        &self,
        actor: &Actor,
        mut filter: RequestFilter,
    ) -> Result<Listing<AccessRequest>> {
        let window = Window::new(filter.limit, filter.after)?;
        let mut db = self.store.read().await?;
        let to_decide = filter.to_decide == Some(true);
        filter.state = filter.state.or(to_decide.then_some(RequestState::Pending));
        let Listing { items: found, next } = visible(&mut db, actor, &filter, None, window).await?;
        let mut items = Vec::new();
        for stored in found {
            if !to_decide || deciding::refusal(&mut db, actor, &stored, true).await?.is_none() {
                items.push(stored.request);
            }
        }
        Ok(Listing { items, next })
    }

    pub async fn request(&self, actor: &Actor, id: &str) -> Result<AccessRequest> {
        Ok(find(&mut self.store.read().await?, actor, id).await?.request)
    }

    /// The request, and what the actor may do with it now.
    pub async fn request_with_choices(
        &self,
        actor: &Actor,
        id: &str,
    ) -> Result<(AccessRequest, Choices)> {
        let mut db = self.store.read().await?;
        let stored = find(&mut db, actor, id).await?;
        let choices = Choices {
            cannot_approve: deciding::refusal(&mut db, actor, &stored, true).await?,
            may_deny: deciding::refusal(&mut db, actor, &stored, false).await?.is_none(),
            may_cancel: stored.request.state.is_open() && deciding::may_cancel(actor, &stored),
        };
        Ok((stored.request, choices))
    }
}

pub struct Choices {
    pub cannot_approve: Option<Error>,
    pub may_deny: bool,
    pub may_cancel: bool,
}

/// Its outcome says whether the request is new.
impl Change for CreateRequest {
    type Outcome = (AccessRequest, bool);

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Self::Outcome> {
        let rights = Rights::load(&mut write.db, &write.actor, Some(&self.cluster)).await?.pop();
        let rights = rights
            .ok_or_else(|| Error::not_found("cluster", self.cluster.as_str(), "cluster list"))?;
        let offer = rights.offer_for(&mut write.db, &self).await?;
        write.file_request(Draft::to_log_in(self, offer)?).await
    }
}
