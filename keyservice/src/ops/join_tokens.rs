//! Making and withdrawing join tokens.

use keylist::{Digest, Labels, Span, join};
use serde_json::json;

use super::actor::Actor;
use super::terms::lifetime;
use super::{Error, Result, Service, window};
use crate::api::join_tokens::{CreateJoinToken, JoinToken, NewJoinToken};
use crate::api::roles::Role;
use crate::api::{Listing, Paging};
use crate::secret;
use crate::store::Db;
use crate::store::clusters::ClusterRow;

const TTL: Span = Span::from_secs(24 * 3600);

impl Service {
    pub async fn join_tokens(
        &self,
        actor: &Actor,
        cluster: &str,
        paging: Paging,
    ) -> Result<Listing<JoinToken>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        Ok(db.join_tokens(&cluster.name, window(paging.limit, paging.after)?).await?)
    }

    pub async fn join_token(&self, actor: &Actor, cluster: &str, id: &str) -> Result<JoinToken> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        find(&mut db, &cluster, id).await
    }

    pub async fn create_join_token(
        &self,
        actor: &Actor,
        cluster: &str,
        request: CreateJoinToken,
    ) -> Result<NewJoinToken> {
        let (mut write, cluster) = self.begin_in(actor, Role::Operator, cluster).await?;
        let (mut labels, mut uses) =
            (request.labels.filter(|labels| !labels.is_empty()), request.uses);
        if uses == Some(0) {
            return Err(Error::invalid("uses", "must be 1 or more; leave it out for any number"));
        }
        if let Some(name) = &request.replace {
            let node = write.db.active_node(&cluster.name, name.as_str()).await?;
            let node = node.ok_or_else(|| {
                Error::invalid("replace", format!("there is no node {name}; leave it out"))
            })?;
            // Left open, it would let anyone who finds the token take the node's place again.
            uses = uses.or(Some(1));
            labels = labels.or(Some(node.labels));
        }
        let join_token = JoinToken {
            id: secret::id("j"),
            labels: checked(labels.unwrap_or_default())?,
            expires_at: write.origin.at + lifetime("ttl", request.ttl.unwrap_or(TTL))?,
            uses,
            used: 0,
            ephemeral: request.ephemeral.unwrap_or_default(),
            replace: request.replace,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
        };
        let (token, digest) = self.pinned_token();
        write.db.insert_join_token(&cluster.name, &join_token, digest, &write.origin).await?;
        write.commit("join-token.create", Some(&cluster.name), &join_token).await?;
        Ok(NewJoinToken { join_token, token: token.to_string(), urls: self.reach.urls.clone() })
    }

    /// Nodes that enrolled with it stay.
    pub async fn remove_join_token(&self, actor: &Actor, cluster: &str, id: &str) -> Result<()> {
        let (mut write, cluster) = self.begin_in(actor, Role::Operator, cluster).await?;
        let token = find(&mut write.db, &cluster, id).await?;
        write.db.delete_join_token(&token.id).await?;
        write
            .commit("join-token.remove", Some(&cluster.name), &json!({ "id": token.id }))
            .await
            .map(drop)
    }

    /// A new secret with the service's pins, and the digest of the bearer that it is sent as.
    pub(super) fn pinned_token(&self) -> (join::JoinToken, Digest) {
        let (secret, mut pin) = (secret::random(), self.keyring().trust.latest().clone());
        pin.tls.retain(|_| self.reach.own_tls);
        (join::JoinToken { secret, pin }, Digest::of(Digest(secret).to_string()))
    }
}

pub(super) fn checked(labels: Labels) -> Result<Labels> {
    let most = keylist::limits::LABELS;
    if labels.len() > most {
        return Err(Error::invalid("labels", format!("a node can have {most} at most; drop some")));
    }
    Ok(labels)
}

async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<JoinToken> {
    let listed_by = format!("join-token list {}", cluster.name);
    db.join_token(&cluster.name, id)
        .await?
        .ok_or_else(|| Error::not_found("join token with the id", id, &listed_by))
}
