//! Sign-ins of the command line that wait for the provider.

use keylist::{Digest, Fingerprint, Note, Span, Time};
use keyvouch_api::limits::SIGN_ON_TIME;

use crate::db::prelude::*;

row! {
    pub(super) struct OpenRequest {
        pub id: Name,
        pub secret: Digest,
        pub code: Option<Digest>,
        pub port: Option<u32>,
        pub machine: Option<Note>,
        pub address: String,
        pub ttl: Span,
        pub link_key: Option<Fingerprint>,
        pub returned: Option<Digest>,
        pub answer: Option<String>,
        pub created_at: Time,
    }
}

impl Db {
    pub(super) async fn open_request(&mut self, condition: Sql) -> Result<Option<OpenRequest>> {
        self.first(
            sql!("SELECT * FROM sso_requests WHERE created_at > ${self.now - SIGN_ON_TIME} AND")
                .then(condition),
        )
        .await
    }

    /// Counts the open requests: all, and those from this address.
    pub(super) async fn count_requests(&mut self, address: &str) -> Result<(u64, u64)> {
        self.one(sql!(
            "SELECT COUNT(*), COUNT(CASE WHEN address = $address THEN 1 END) FROM sso_requests
             WHERE created_at > ${self.now - SIGN_ON_TIME}"
        ))
        .await
    }

    pub(super) async fn insert_sso_request(&mut self, r: &OpenRequest) -> Result<()> {
        self.run(sql!("DELETE FROM sso_requests WHERE created_at <= ${self.now - SIGN_ON_TIME}"))
            .await?;
        let row = columns! { ; r { id, secret, code, port, machine, address, ttl, link_key, created_at } };
        self.insert("sso_requests", row).await
    }

    /// Returns false if the request has been answered already.
    pub(super) async fn answer_request(
        &mut self,
        id: &Name,
        answer: &str,
        returned: Option<Digest>,
    ) -> Result<bool> {
        let sql = sql!(
            "UPDATE sso_requests SET answer = $answer, returned = $returned WHERE id = $id AND answer IS NULL"
        );
        Ok(self.count_changed(sql).await? == 1)
    }

    pub(super) async fn delete_request(&mut self, id: &Name) -> Result<bool> {
        Ok(self.count_changed(sql!("DELETE FROM sso_requests WHERE id = $id")).await? == 1)
    }
}
