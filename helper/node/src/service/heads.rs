//! Asks the service for a new head, and verifies it.

use anyhow::Result;
use keylist::Digest;
use keylist::head::{FORMAT, VerifiedHead};
use keylist::notice::SignedNotice;
use keylist::protocol::{Report, SyncReply, SyncRequest};
use keyvouch_lookup::clock::ClockReading;

use super::client::ServiceClient;
use super::download::Download;

/// What a node tells the service when it asks for a head.
pub struct HeadRequest {
    /// A fresh random number, which the head must echo.
    pub nonce: Digest,
    /// The newest head that the node has seen. No older one is accepted.
    pub newest: Option<VerifiedHead>,
    pub notice: Option<SignedNotice>,
    /// The digest of the top page of the list that the node has cached in full.
    pub list: Option<Digest>,
    pub report: Report,
}

impl ServiceClient {
    /// Fetches and verifies a new head. Also returns the request's time and the reply's pages.
    pub async fn head(
        &self,
        node_id: &str,
        HeadRequest { nonce, newest, notice, list, report }: HeadRequest,
    ) -> Result<(VerifiedHead, ClockReading, Download<'_>)> {
        let floor = newest.as_ref().map(VerifiedHead::rank);
        let root_version = self.trust().latest().version;
        let request = &SyncRequest {
            formats: vec![FORMAT],
            nonce,
            root_version,
            last_head: newest.map(|head| head.signed().clone()),
            last_notice: notice,
            have: list,
            report,
        };
        let requested_at = ClockReading::now();
        let attempt = |url| async move {
            let reply: SyncReply = self.post(url, "sync", request, self.request_timeout()).await?;
            let mut trust = self.trust();
            trust.extend(&reply.chain)?;
            Ok((reply.head.verify_fresh(&trust, node_id, request.nonce, floor)?, reply.pages))
        };
        let (head, pages) = self.any(attempt).await?;
        Ok((head, requested_at, Download::new(self, pages)))
    }
}
