//! Storing and listing the logins that nodes report. Logins change no access, so are not audited.

pub mod activity;
pub mod activity_sql;
pub mod sql;
pub(crate) mod uses;

use std::time::Duration;

use keylist::limits;
use keylist::protocol::LoginsRequest;
use keyvouch_api::PartialListing;
use keyvouch_api::logins::{Login, LoginFilter};

use crate::access::Scope;
use crate::clipping::clipped;
use crate::fleet::{Answers, AuthenticatedNode};
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

impl Service {
    pub async fn logins(
        &self,
        actor: &Actor,
        filter: LoginFilter,
    ) -> Result<PartialListing<Login>> {
        let scope = self
            .scope(actor, filter.cluster.as_ref(), filter.person.clone(), filter.fingerprint)
            .await?;
        let among = scope.cluster_names();
        let Scope { mut db, person, left_out, .. } = scope;
        let window = Window::new(filter.limit, filter.after)?;
        Ok(db
            .logins(&among, &LoginFilter { person, ..filter }, window)
            .await?
            .leaving_out(left_out))
    }

    pub async fn record_logins(
        &self,
        caller: &AuthenticatedNode,
        request: LoginsRequest,
    ) -> Result<()> {
        if request.events.len() > limits::LOGIN_EVENTS {
            return Err(Error::invalid("events", format!("send {} at most", limits::LOGIN_EVENTS)));
        }
        self.fleet.queues.logins.ask((caller.node().clone(), request)).await
    }

    pub(crate) async fn save_logins(&self, sent: Vec<(NodeRow, LoginsRequest)>) -> Answers<()> {
        let mut db = self.store.write().await?;
        let saved = vec![Ok(()); sent.len()];
        for (node, request) in sent {
            save(&mut db, &node, request).await?;
        }
        db.commit().await?;
        Ok(saved)
    }
}

/// The weight of one node's logins, counted against a batch's limit of [`crate::fleet::BATCH`].
pub(crate) fn weight((_, sent): &(NodeRow, LoginsRequest)) -> usize {
    4 + 4 * sent.events.len()
}

async fn save(db: &mut Db, node: &NodeRow, request: LoginsRequest) -> Result<()> {
    let now = db.now;
    for mut event in request.events {
        event.account = clipped(&event.account);
        event.source = event.source.as_deref().map(clipped);
        // A future timestamp would keep the grant from ever looking unused.
        event.started_at = event.started_at.min(now);
        event.ended_at = event.ended_at.map(|at| at.clamp(event.started_at, now));
        let key = event.authority.unwrap_or(event.fingerprint);
        let holder = db.holder(&node.cluster, &key, event.grant.as_ref()).await?;
        db.record_login(node, &event, &holder).await?;
    }
    if let Some(uptime) = request.uptime_ms {
        // Logins from before the node booted have ended. Allow a minute for delay and clock drift.
        let booted = now - Duration::from_millis(uptime.saturating_add(60_000));
        db.end_logins_before(node, booted).await?;
    }
    Ok(db.trim_logins(&node.id, request.dropped).await?)
}
