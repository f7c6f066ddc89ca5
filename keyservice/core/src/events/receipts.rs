//! Telling the stream when a receipt is complete, or has stalled.

use std::collections::HashSet;
use std::time::Duration;

use keyvouch_api::revocations::{Revocation, Standing};
use serde_json::json;

use super::observations::Observed;
use crate::prelude::*;
use crate::revocations::standing::{open_revocations, progress};

/// The values of a revocation's `announced`.
const NOTHING: i64 = 0;
const STALLED: i64 = 1;
const ALL: i64 = 2;

/// How many receipts are looked at in a round, and in every how many rounds the stalled ones are.
const AT_A_TIME: u32 = 50;
const STALLED_EVERY: u64 = 10;

impl Service {
    /// Runs forever.
    pub(crate) async fn watch_receipts(&self) {
        let mut starts = [None, None];
        for round in 1.. {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let announced = if round % STALLED_EVERY == 0 { STALLED } else { NOTHING };
            let start = &mut starts[announced as usize];
            *start = Box::pin(self.announce_receipts(announced, *start)).await.unwrap_or_default();
        }
    }

    /// Looks at one page of the revocations with this `announced`, and returns where the next begins.
    async fn announce_receipts(
        &self,
        announced: i64,
        after: Option<Cursor>,
    ) -> Result<Option<Cursor>> {
        let mut db = self.store.read().await?;
        let unannounced =
            sql!("SELECT id, seq FROM revocations WHERE announced < 2 AND announced = $announced");
        let page: Listing<Name> =
            db.listing(unannounced, Window { limit: AT_A_TIME, after }).await?;
        if page.items.is_empty() {
            return Ok(None);
        }
        let clusters = db.all_clusters().await?;
        let mut open = HashSet::new();
        for cluster in &clusters {
            open.extend(open_revocations(&mut db, cluster).await?.into_iter().map(|(id, _)| id));
        }
        let mut news = Vec::new();
        for id in page.items {
            let Some(revocation) = db.revocation(id.as_str()).await? else { continue };
            let standing = if open.contains(&id) {
                Standing::Open
            } else {
                standing(&mut db, &clusters, &revocation).await?
            };
            let is_late =
                announced == NOTHING && revocation.created_at + limits::RECEIPT_STALL <= db.now;
            match standing {
                Standing::Lifted => news.push((revocation, standing, ALL, None)),
                Standing::Complete => {
                    news.push((revocation, standing, ALL, Some(Observed::ReceiptComplete)))
                }
                _ if is_late => {
                    news.push((revocation, standing, STALLED, Some(Observed::ReceiptStall)))
                }
                _ => {}
            }
        }
        drop(db);
        if news.is_empty() {
            return Ok(page.next);
        }
        let mut db = self.store.write().await?;
        for (
            Revocation { id, kind, person, fingerprint, cluster, created_at, .. },
            standing,
            next,
            observed,
        ) in news
        {
            // Another replica may have been first.
            let is_first = db
                .count_changed(sql!(
                    "UPDATE revocations SET announced = $next WHERE id = $id AND announced < $next"
                ))
                .await?
                > 0;
            if let Some(observed) = observed.filter(|_| is_first) {
                let data = json!({ "id": id, "kind": kind, "person": person, "fingerprint": fingerprint, "cluster": cluster, "created_at": created_at, "standing": standing });
                db.observe(observed, &data).await?;
            }
        }
        db.commit().await?;
        Ok(page.next)
    }
}

async fn standing(
    db: &mut Db,
    clusters: &[ClusterRow],
    revocation: &Revocation,
) -> Result<Standing> {
    if revocation.lifted_at.is_some() {
        return Ok(Standing::Lifted);
    }
    let mut standing = Standing::Complete;
    for cluster in clusters.iter().filter(|cluster| revocation.is_meant_for(&cluster.name)) {
        standing = standing.max(progress(db, cluster, revocation).await?.standing);
    }
    Ok(standing)
}
