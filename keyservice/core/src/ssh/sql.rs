//! Short grants, and a cluster's settings for ssh.

use std::time::Duration;

use keylist::accounts::PersonId;
use keylist::{Fingerprint, PublicKey, Selector, Time};
use keyvouch_api::revocations::Revocation;
use keyvouch_api::ssh::{Purpose, ShortGrant, SshSettings};

use crate::db::prelude::*;
use crate::logins::uses;

row!(SshSettings { account, jump, jump_account, attach });
row! { ShortGrant {
    id, cluster, node, account, fingerprint, fresh, purpose, privileges, options, expires_at, reason, basis,
    person, bot, workload, request, approved_until, created_at, created_by
} }

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct NewShortGrant {
    #[serde(flatten)]
    pub grant: ShortGrant,
    pub node_id: Name,
    pub nodes: Selector,
    pub public_key: PublicKey,
    pub token: Option<Name>,
    /// Set if the grant is for this person's own account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person_id: Option<PersonId>,
}

row! {
    /// A token that has requested short grants in a cluster, and the permission that it used.
    pub struct TokenBasis {
        pub token: Name,
        pub cluster: Name,
        /// The id of the on-request grant that was used, or `None` if the token's role was.
        pub basis: Option<Name>,
        /// When the last of those short grants ends.
        pub expires_at: Time,
    }
}

/// An SQL condition: everything that allowed the short grant `s` still exists. `still_holds` checks
/// a token's permissions separately, since they depend on who created the token.
const STILL_HAS_ITS_BASIS: &str = "
    EXISTS (SELECT 1 FROM nodes n WHERE n.id = s.node_id AND n.status = 'active')
    AND NOT EXISTS (SELECT 1 FROM bans b WHERE b.fingerprint = s.fingerprint AND b.lifted = 0
        AND COALESCE(b.cluster, s.cluster) = s.cluster)
    AND NOT EXISTS (SELECT 1 FROM people p WHERE p.name = s.person AND p.expires_at < COALESCE(s.approved_until, s.expires_at))
    AND (EXISTS (SELECT 1 FROM requests q WHERE q.id = s.request AND q.state = 'approved')
        OR s.request IS NULL AND (s.basis IS NOT NULL OR s.cluster IN (SELECT name FROM clusters WHERE approvals IS NULL)))
    AND (s.token IS NOT NULL
        OR EXISTS (SELECT 1 FROM people p
            WHERE p.name = s.person AND p.suspended_at IS NULL
            AND (s.by_key IS NULL OR s.by_key IN (SELECT by_key FROM identities i WHERE i.person = p.name)
                OR s.by_key IN (SELECT fingerprint FROM person_keys k WHERE k.person = p.name)) AND (
                s.basis IS NULL AND EXISTS (SELECT 1 FROM held_roles r WHERE r.person = p.name
                    AND r.role <> 'viewer' AND COALESCE(r.cluster, s.cluster) = s.cluster
                    AND COALESCE(r.expires_at >= COALESCE(s.approved_until, s.expires_at), TRUE))
                OR EXISTS (SELECT 1 FROM team_grants g WHERE g.id = s.basis
                    AND (s.purpose = 'jump' OR COALESCE(g.account, p.login) = s.account)
                    AND (g.person = p.name
                        OR g.group_name IN (SELECT group_name FROM members m
                            WHERE m.person = p.name AND COALESCE(m.expires_at >= COALESCE(s.approved_until, s.expires_at), TRUE)))
                    AND (s.fresh = 1
                        OR s.fingerprint IN (SELECT fingerprint FROM person_keys o WHERE o.person = p.name))))))";

const HAS_NO_OPEN_LOGIN: &str = "NOT EXISTS (SELECT 1 FROM logins l
    WHERE l.fingerprint = short_grants.fingerprint AND l.node || '' = short_grants.node_id AND l.ended_at IS NULL)";

impl Db {
    pub(crate) async fn ssh_settings(&mut self, cluster: &Name) -> Result<SshSettings> {
        let sql = sql!("SELECT * FROM ssh_settings WHERE cluster = $cluster");
        Ok(self.first(sql).await?.unwrap_or_default())
    }

    pub(crate) async fn put_ssh_settings(&mut self, cluster: &Name, s: &SshSettings) -> Result<()> {
        self.run(sql!("DELETE FROM ssh_settings WHERE cluster = $cluster")).await?;
        let row = columns! { cluster; s { account, jump, jump_account, attach } };
        self.insert("ssh_settings", row).await
    }

    pub(crate) async fn short_grant(
        &mut self,
        cluster: &Name,
        id: &str,
    ) -> Result<Option<ShortGrant>> {
        self.first(sql!(
            "SELECT * FROM short_grants WHERE id = $id AND cluster = $cluster AND listed = 1 AND revocation IS NULL"
        ))
        .await
    }

    pub(super) async fn live_short_grants(
        &mut self,
        cluster: &Name,
        window: Window,
    ) -> Result<Listing<ShortGrant>> {
        let sql = sql!(
            "SELECT * FROM short_grants WHERE listed = 1 AND cluster = $cluster AND expires_at > $self.now"
        );
        self.listing(sql, window).await
    }

    /// The short grants that `actor` requested for these keys, and that are still in a list.
    pub(super) async fn own_short_grants(
        &mut self,
        actor: &str,
        keys: &[Fingerprint],
    ) -> Result<Vec<ShortGrant>> {
        let sql = sql!(
            "SELECT * FROM short_grants WHERE listed + 0 = 1 AND revocation IS NULL AND created_by = $actor"
        );
        self.all_in(sql, "fingerprint", keys).await
    }

    /// Whether `actor` has already used this key as a throwaway key for the same purpose.
    pub(super) async fn is_own_fresh_key(
        &mut self,
        actor: &str,
        key: &Fingerprint,
        purpose: Purpose,
    ) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM short_grants WHERE fingerprint = $key AND fresh = 1 AND created_by = $actor
                AND purpose = $purpose"
        ))
        .await
    }

    /// Stores a short grant, or renews the stored grant that has the same id.
    pub(crate) async fn put_short_grant(&mut self, new: &NewShortGrant, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let g = &new.grant;
        let row = columns! { seq, listed: true; new { node_id, nodes, public_key, token, person_id }; g {
            id, cluster, node, account, fingerprint, fresh, purpose, options, expires_at, reason,
            basis, person, bot, privileges, workload, request, approved_until
        } };
        let renew = "ON CONFLICT (id) DO UPDATE
            SET options = excluded.options, expires_at = excluded.expires_at, reason = excluded.reason";
        self.insert_all("short_grants", vec![by.added_to(row)], renew).await?;
        let used = sql!("UPDATE team_grants SET last_used_at = $by.at WHERE id = $g.basis");
        self.run(used).await?;
        let Some(holder) = uses::holder(g.person.as_ref(), g.bot.as_ref(), new.token.as_ref())
        else {
            return Ok(());
        };
        match &g.basis {
            Some(basis) => self.record_grant_use(&g.cluster, basis, &holder, by.at).await,
            None => self.record_role_use(&g.cluster, &holder, by.at).await,
        }
    }

    /// Expires the grants now. Those of probes (test logins) have no connection, so are deleted.
    pub(super) async fn expire_short_grants(&mut self, ids: &[Name]) -> Result<()> {
        self.run_in(sql!("DELETE FROM short_grants WHERE purpose = 'probe'"), "id", ids).await?;
        let expire =
            sql!("UPDATE short_grants SET expires_at = $self.now WHERE expires_at > $self.now");
        self.run_in(expire, "id", ids).await
    }

    pub(super) async fn unlist_short_grant(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("UPDATE short_grants SET listed = 0 WHERE id = $id")).await
    }

    pub(crate) async fn unlist_short_grants_of(
        &mut self,
        key: Fingerprint,
    ) -> Result<Vec<ShortGrant>> {
        let unlist = "UPDATE short_grants SET listed = 0 WHERE listed + 0 = 1";
        self.all(sql!("{unlist} AND revocation IS NULL AND fingerprint = $key RETURNING *")).await
    }

    pub(super) async fn unlist_orphaned_short_grants(&mut self) -> Result<Vec<ShortGrant>> {
        self.all(sql!(
            "UPDATE short_grants SET listed = 0 WHERE id IN (
                SELECT id FROM short_grants s WHERE listed = 1 AND revocation IS NULL AND NOT ({STILL_HAS_ITS_BASIS})
             ) RETURNING *"
        ))
        .await
    }

    /// Ends the short grants under an on-request grant: all, or those that last beyond `after`.
    pub(crate) async fn unlist_short_grants_under(
        &mut self,
        basis: &Name,
        after: Option<Time>,
    ) -> Result<Vec<ShortGrant>> {
        let unlist = sql!(
            "UPDATE short_grants SET listed = 0 WHERE listed = 1 AND revocation IS NULL AND basis = $basis"
        );
        self.all(
            unlist
                .and("COALESCE(approved_until, expires_at) > ?", &after)
                .then(sql!("RETURNING *")),
        )
        .await
    }

    /// The jobs of one trust have the same rights, so one of their tokens stands for all.
    pub(super) async fn token_bases(&mut self) -> Result<Vec<TokenBasis>> {
        self.all(sql!(
            "SELECT MIN(s.token) AS token, s.cluster, s.basis, MAX(COALESCE(s.approved_until, s.expires_at)) AS expires_at
             FROM short_grants s LEFT JOIN tokens t ON t.id = s.token
             WHERE s.listed = 1 AND s.revocation IS NULL AND s.token || '' IS NOT NULL
             GROUP BY COALESCE(t.trust, s.token), s.cluster, s.basis"
        ))
        .await
    }

    pub(super) async fn unlist_short_grants_on(
        &mut self,
        lost: &TokenBasis,
    ) -> Result<Vec<ShortGrant>> {
        let basis = lost.basis.as_ref().map_or("", Name::as_str);
        self.all(sql!(
            "UPDATE short_grants SET listed = 0 WHERE listed + 0 = 1 AND revocation IS NULL
             AND token IN (SELECT CAST($lost.token AS TEXT) UNION SELECT id FROM tokens WHERE trust = (SELECT trust FROM tokens WHERE id = $lost.token))
             AND cluster = $lost.cluster AND COALESCE(basis, '') = $basis RETURNING *"
        )).await
    }

    /// Takes out of the cluster's list, and returns, the short grants that have no open connection
    /// and ended `grace` before their node was last seen. Also deletes the grants that are already
    /// out of the list and ended before `forget_before`.
    pub(super) async fn prune_short_grants(
        &mut self,
        cluster: &Name,
        grace: Duration,
        forget_before: Time,
    ) -> Result<Vec<ShortGrant>> {
        self.run(sql!(
            "DELETE FROM short_grants WHERE listed = 0 AND cluster = $cluster AND expires_at < $forget_before
                AND {HAS_NO_OPEN_LOGIN}
                AND NOT EXISTS (SELECT 1 FROM nodes n WHERE n.id = node_id AND n.status = 'active'
                    AND n.last_seen < short_grants.expires_at + ${grace.as_secs() * 1000})"
        ))
        .await?;
        self.all(sql!(
            "UPDATE short_grants SET listed = 0 WHERE listed = 1 AND cluster = $cluster
                AND COALESCE(revoked_at, expires_at) + ${grace.as_secs() * 1000} < (SELECT CASE WHEN lease < $forget_before THEN lease ELSE last_seen END
                    FROM nodes n WHERE n.id = node_id)
                AND {HAS_NO_OPEN_LOGIN}
             RETURNING *"
        ))
        .await
    }

    /// Ends the short grants, even expired ones, that the revoked person or key requested, except a
    /// bot's. Grants of throwaway keys leave the list, since the caller bans those keys. Any other
    /// grant goes in the list as revoked, unless it left the list, ended over `grace` ago and has
    /// no open connection.
    pub(crate) async fn revoke_short_grants(
        &mut self,
        r: &Revocation,
        grace: Duration,
    ) -> Result<Vec<ShortGrant>> {
        let sql = sql!(
            "UPDATE short_grants SET revocation = $r.id, revoked_at = $self.now, 
                listed = CASE WHEN fresh = 1 AND request IS NULL THEN 0
                    WHEN listed = 1 OR expires_at > ${self.now - grace} OR NOT {HAS_NO_OPEN_LOGIN} THEN 1 ELSE 0 END,
                expires_at = CASE WHEN fresh = 1 AND request IS NULL THEN expires_at ELSE 0 END
             WHERE revocation IS NULL AND bot IS NULL"
        );
        let sql = sql.and("by_person = ?", &r.person).and("by_key = ?", &r.fingerprint);
        let sql = match r.scope() {
            Some(clusters) => sql.and_in("cluster", clusters),
            None => sql,
        };
        self.all(sql.then(sql!("RETURNING *"))).await
    }

    /// Ends short grants without a revocation; `cause` names the column that stands in for one. A
    /// grant that may still have a connection stays in the cluster's list, marked as revoked, so that
    /// the node ends the connection.
    pub(super) async fn mark_short_grants_revoked(
        &mut self,
        cause: &str,
        condition: Sql,
        grace: Duration,
    ) -> Result<Vec<ShortGrant>> {
        let sql = sql!(
            "UPDATE short_grants SET revocation = {cause}, revoked_at = $self.now, listed = 1, expires_at = 0
             WHERE revocation IS NULL AND (listed + 0 = 1 OR expires_at > ${self.now - grace} OR NOT {HAS_NO_OPEN_LOGIN}) AND"
        );
        self.all(sql.then(condition).then(sql!("RETURNING *"))).await
    }

    /// Puts those of these short grants that had an approval back in the list, marked as revoked.
    /// A node could not otherwise tell that their connections must end.
    pub(super) async fn mark_approved_as_revoked(&mut self, ids: &[Name]) -> Result<()> {
        let sql = sql!(
            "UPDATE short_grants SET revocation = request, revoked_at = $self.now, listed = 1, expires_at = 0
             WHERE request IS NOT NULL AND revocation IS NULL"
        );
        self.run_in(sql, "id", ids).await
    }

    /// Detaches throwaway keys' grants from a lifted revocation, so a later one can ban the keys.
    pub(crate) async fn release_fresh_keys(&mut self, lifted: &Name) -> Result<()> {
        let sql = sql!(
            "UPDATE short_grants SET revocation = NULL WHERE revocation = $lifted AND fresh = 1"
        );
        self.run(sql).await
    }

    pub(super) async fn short_grants_revoked_by(
        &mut self,
        revocation: &Name,
    ) -> Result<Vec<ShortGrant>> {
        self.all(sql!("SELECT * FROM short_grants WHERE revocation = $revocation")).await
    }

    /// Records that an operator has confirmed the node's current address.
    pub(crate) async fn vet_address(&mut self, node: &Name) -> Result<()> {
        self.run(sql!("UPDATE nodes SET address_vetted = 1 WHERE id = $node")).await
    }

    pub(super) async fn is_address_vetted(&mut self, node: &Name) -> Result<bool> {
        self.one(sql!("SELECT address_vetted FROM nodes WHERE id = $node")).await
    }
}
